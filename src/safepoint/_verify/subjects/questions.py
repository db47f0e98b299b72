"""The engine with approvals, tools that ask, and plan mode."""

from typing import Any

from safepoint._engine import (
    acts,
    answers,
    calls,
    fold,
    recording,
    wording,
)
from safepoint._engine.activation import (
    Activation,
    Agent,
)
from safepoint._engine.acts import Act
from safepoint._engine.rules import PlanRules
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.scenario import (
    Scenario,
    reply,
    role,
    use,
)
from safepoint._verify.variants import Variants
from safepoint.machines import call

_WRONG = [
    "an unknown answer",
    "answers of the wrong kind",
    "approvals however late",
    "answers and a prompt",
]
_PLANNING: list[Any] = [
    reply("pay", "look", "enter_plan"),
    [
        reply(use("set_phase", phase="designing"), use("set_phase", phase="none"), "enter_plan"),
        reply(use("submit_plan", plan=" "), use("submit_plan", plan=1)),
    ],
    reply(use("submit_plan", plan="Pay.")),
    reply("pay"),
]

SCENARIOS = [
    Scenario(
        role(reply("approved", "asking", "pay")),
        [e.IMMEDIATE, e.AFTER_TOOLS, e.CUT, e.Crashes(), e.Prompts()],
    ),
    Scenario(
        role(reply("expiring")), [e.TimePasses(), e.IMMEDIATE, *map(e.ResumesOtherwise, _WRONG)], 2
    ),
    Scenario(role(reply("doubtful"), asks_on_unknown=True), [e.Crashes(), e.Prompts()], 2),
    Scenario(role(*_PLANNING, plan=PlanRules()), [e.Prompts()]),
    Scenario(role(reply("pay"), plan=PlanRules(start=True))),
]

variants = Variants()


@variants.add(calls.policy_for, breaks=claims.calls.starts_only_if_allowed)
def approval_is_not_asked_for(real: Any, *facts: Any, **more: Any) -> Any:
    return real(*facts, **more)._replace(needs_approval=False)


@variants.add(calls.policy_for, breaks=claims.calls.starts_only_if_allowed)
def approved_call_starts_however_late(real: Any, *facts: Any, **more: Any) -> Any:
    return real(*facts, **more)._replace(expired=False)


@variants.add(answers.has_expired, breaks=claims.outside.bad_resume_is_refused_and_no_other)
def late_approval_is_taken(real: Any, run: Activation, question: Any) -> Any:
    return False


@variants.add(fold.APPLY["ask"], breaks=claims.calls.denied_only_with_cause)
def approval_expires_after_the_call_began(real: Any, state: Any, record: Any) -> Any:
    asking = state.conversations[record.get("n", 0)].calls[record["i"]]
    expires = asking.expires
    real(state, record)
    asking.expires = asking.expires or expires


@variants.add(answers.fits, breaks=claims.outside.bad_resume_is_refused_and_no_other)
def text_approves(real: Any, kind: Any, answer: Any) -> Any:
    return True


@variants.add(fold.APPLY["answer"], breaks=claims.calls.answer_reaches_its_question)
def answer_is_not_handed_to_the_tool(real: Any, state: Any, record: Any) -> Any:
    real(state, {name: value for name, value in record.items() if name != "text"})


@variants.add(acts.with_open_calls, breaks=claims.calls.siblings_finish_before_a_question)
def question_stops_its_siblings(real: Any, run: Activation, agent: Agent) -> Any:
    act = real(run, agent)
    if not agent.conversation.open_questions or act not in (Act.SAVE, Act.JUDGE):
        return act
    return Act.WITHDRAW if act is Act.SAVE else Act.STOP


@variants.add(wording.begun, breaks=claims.calls.results_tell_the_truth)
def call_that_asked_is_said_to_have_had_no_effect(real: Any, *facts: Any) -> Any:
    return wording.NOT_RUN


@variants.add(calls.in_order_of_judging, breaks=claims.calls.plan_mode_holds_tools_back)
def calls_are_judged_before_plan_mode_is_entered(real: Any, agent: Agent, waiting: Any) -> Any:
    return waiting


@variants.add(recording.close_calls, breaks=claims.calls.only_a_person_ends_plan_mode)
def prompt_approves_the_plan(real: Any, run: Activation, conversation: Any) -> Any:
    for asking in conversation.open_calls():
        if asking.question is not None and asking.question.kind is call.QuestionKind.PLAN:
            answers.record(run, conversation, asking, asking.question, True)
    real(run, conversation)


SUBJECT = composition(
    "questions",
    "approvals, expiry, questions and plans, with right and wrong answers",
    SCENARIOS,
    variants,
    [claims.calls.cut_with_an_open_question],
)
