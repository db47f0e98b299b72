"""The engine with policies that deny, ask and edit, and with people who deny and edit."""

from dataclasses import replace
from typing import Any

from safepoint._engine import acts, answers, calls, children, guards, policies, repeats, wording
from safepoint._engine.activation import Activation, Agent
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.scenario import (
    INVALID,
    Ruling,
    Scenario,
    order,
    reply,
    role,
    use,
)
from safepoint._verify.variants import Variants

_DENY, _ASK = Ruling(denial="Too much."), Ruling(ask="Sure?")
_TO_8 = {"7": Ruling(arguments=order(8))}
_PAY = {number: use("pay", order=number) for number in (6, 7, 8, 9, INVALID)}
_DOUBT = {number: use("doubtful", order=number) for number in (6, 7, 8, 9)}
_WRONG_ANSWERS = [
    e.ResumesOtherwise(how)
    for how in ("invalid edits", "edits whatever is asked", "denials whatever is asked")
]
_UNWATCHED = role(reply(use("put", order=7)), policy=_TO_8, has_policies=False)

SCENARIOS = [
    Scenario(
        role(
            [reply(_PAY[7]), reply(_PAY[6]), reply(_PAY[9], _PAY[INVALID])],
            policy=_TO_8 | {"6": _ASK, "9": _DENY},
            policies_may_wait=True,
        ),
        [e.IMMEDIATE, e.CUT, e.Crashes(), e.PolicyRaises()],
        edits=[order(9), order(5)],
    ),
    Scenario(role(reply("pay", "alone"), policy={}), [e.AFTER_MODEL, e.Crashes()]),
    Scenario(
        role(
            reply("clerk"),
            reply(_PAY[7]),
            children={
                "clerk": role(
                    [reply(_PAY[7]), reply(_PAY[6])],
                    policy=_TO_8 | {"6": Ruling(arguments=order(9))},
                )
            },
            policy={"9": _DENY},
        ),
        [e.CANCEL_CHILD],
        refuses=False,
    ),
    # An edited call ends unknown, and comes again under either set of arguments.
    Scenario(
        role(reply(_DOUBT[7]), [reply(_DOUBT[n]) for n in (7, 8, 9)], policy=_TO_8),
        budget=0,
        edits=[order(9)],
    ),
    Scenario(
        role(reply(_DOUBT[7]), reply(_DOUBT[7]), policy={"7": _ASK}),
        budget=0,
        edits=[order(8)],
        refuses=False,
    ),
    Scenario(
        role(
            reply(use("timed", order=7)),
            [reply(use("timed", order=n)) for n in (7, 8)],
            reply(use("timed", order=7)),
            policy={"8": _ASK},
        ),
        budget=0,
        edits=[order(7), order(8)],
        refuses=False,
    ),
    Scenario(
        role([reply(tool) for tool in ("approved", "expiring", "doubtful")], asks_on_unknown=True),
        [*_WRONG_ANSWERS, e.TimePasses()],
        2,
        deepens=False,
        edits=[order(8)],
    ),
    Scenario(
        _UNWATCHED,
        [e.Crashes(), e.ResumesOtherwise("with its policy")],
        2,
        variants={"with its policy": replace(_UNWATCHED.rules, has_policies=True)},
    ),
]

variants = Variants()


@variants.add(calls.unvetted, breaks=claims.policies.policies_see_every_call)
def sub_agents_pass_unseen(real: Any, agent: Agent, due: Any) -> Any:
    return real(agent, [call for call in due if call.request.name != "clerk"])


@variants.add(answers.record, breaks=claims.policies.policies_see_every_call)
def persons_edit_passes_unseen(
    real: Any, run: Any, conversation: Any, call: Any, *more: Any
) -> Any:
    real(run, conversation, call, *more)
    call.is_vetted |= bool(call.earlier)


@variants.add(children.enrol, breaks=claims.policies.saved_verdict_is_that_of_all_policies)
def sub_agent_has_the_last_word(real: Any, *facts: Any) -> Any:
    agent = real(*facts)
    agent.policy_owners = agent.policy_owners[::-1]
    return agent


@variants.add(calls.unvetted, breaks=claims.policies.policies_are_asked_once_in_turn)
def policies_see_the_whole_batch_at_once(real: Any, agent: Agent, due: Any) -> Any:
    waiting = [call for call in agent.conversation.calls if call.state.phase == "waiting"]
    return real(agent, waiting)


@variants.add(acts.with_open_calls, breaks=claims.policies.slow_policies_risk_nothing)
def slow_policy_sees_an_unsaved_reply(real: Any, run: Activation, agent: Agent) -> Any:
    agent.policies_may_wait = False
    return real(run, agent)


@variants.add(policies.record, breaks=claims.policies.body_gets_the_last_edit)
def edit_is_not_validated(real: Any, run: Activation, agent: Agent, verdict: Any) -> Any:
    problems = dict(agent.problems)
    real(run, agent, verdict)
    agent.problems = problems


@variants.add(answers.record, breaks=claims.policies.edit_is_saved_as_given)
def edit_is_a_plain_yes(real: Any, *facts: Any) -> Any:
    *others, answer = facts
    real(*others, True if hasattr(answer, "arguments") else answer)


@variants.add(wording.after_an_edit, breaks=claims.policies.model_is_told_of_an_edit)
def edit_is_kept_from_the_model(real: Any, text: str, *more: Any) -> Any:
    return text


@variants.add(calls.is_an_unasked_repeat, breaks=claims.policies.edit_hides_no_repeat)
def edit_approves_any_repeat(real: Any, *facts: Any) -> Any:
    return False


@variants.add(guards.guard_run, breaks=claims.calls.repeat_waits_for_a_person)
def only_the_last_arguments_are_guarded(real: Any, *facts: Any) -> Any:
    real(*facts[:-1], ())


@variants.add(repeats.had, breaks=claims.calls.other_calls_have_their_own_keys)
def replaced_arguments_lend_the_key(real: Any, *facts: Any, **more: Any) -> Any:
    return True


@variants.add(policies.record, breaks=claims.calls.starts_only_if_allowed)
def policys_question_is_not_put(real: Any, run: Activation, agent: Agent, verdict: Any) -> Any:
    call = agent.conversation.calls[verdict.slot]
    real(run, agent, verdict)
    call.policy_asks = None


SUBJECT = composition("policies", "policies, and people who deny or edit", SCENARIOS, variants)
