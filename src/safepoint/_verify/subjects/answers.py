"""The engine with answers that come through a host, while other calls run or as the run stops."""

from typing import Any

from safepoint._engine import (
    answering,
    answers,
    children,
    ending,
    engine,
    inputs,
    opening,
    outside,
    serving,
)
from safepoint._engine.activation import Activation, Agent
from safepoint._engine.commands import Write
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.scenario import order, reply, role
from safepoint._verify.explorer import LEGALITY
from safepoint._verify.subjects.serving import one_of_each, served
from safepoint._verify.variants import Variants
from safepoint.machines import schedule

_ANSWER = e.AnswersThroughHost()
_RESUME_WITH_ANSWER = e.ResumesOtherwise("approvals however late")
_ASKER, _BUSY_ASKER = role(reply("approved")), role(reply("approved", "look"))
_WORKERS = {"worker": _ASKER, "scout": role()}

SCENARIOS = [
    served(_BUSY_ASKER, [_ANSWER], 2, refuses=True),
    served(_BUSY_ASKER, [_ANSWER], refuses=True, edits=[order(8)]),
    one_of_each(role(reply("asking", "look")), [_ANSWER, e.Crashes()], 2),
    one_of_each(_BUSY_ASKER, [_ANSWER, e.SEND], 2),
    one_of_each(_ASKER, [_ANSWER, e.SEND, e.CANCEL], 3, deepens=False),
    one_of_each(_ASKER, [_RESUME_WITH_ANSWER, e.SEND, e.CANCEL], 3, deepens=False),
    served(role(reply("clerk", "look"), children={"clerk": _BUSY_ASKER}), [_ANSWER], refuses=True),
    served(role(reply("approved", "clerk"), children={"clerk": _BUSY_ASKER}), [_ANSWER]),
    served(role(reply("worker"), reply("look"), background={"worker": _ASKER}), [_ANSWER]),
    served(role(reply("worker"), reply("approved"), background={"worker": _BUSY_ASKER}), [_ANSWER]),
    one_of_each(
        role(reply("worker"), background={"worker": _BUSY_ASKER}), [_ANSWER, e.CANCEL_CHILD], 2
    ),
    # The parent goes on, and waits for a child that it has recalled.
    served(
        role(
            reply("worker"),
            reply("approved"),
            reply("wait"),
            background={"worker": role(reply("look"))},
        ),
        [_ANSWER],
    ),
    served(role(reply("worker", "scout"), reply("wait"), background=_WORKERS), [_ANSWER]),
]

variants = Variants()


@variants.add(answers.check_all, breaks=claims.answers.answer_is_taken_once)
def second_answer_is_acknowledged_too(real: Any, run: Any, given: Any) -> Any:
    if not isinstance(run, Activation):
        real(run, given)


@variants.add(serving.is_to_be_closed, breaks=claims.answers.stop_lets_no_answer_pass_a_message)
def stop_reopens_a_question(real: Any, served: Any, has_messages: bool) -> Any:
    return served.phase is not schedule.Phase.STOPPED and real(served, has_messages)


@variants.add(opening.check_order, breaks=claims.outside.bad_resume_is_refused_and_no_other)
def resume_lets_an_answer_pass_a_message(real: Any, *facts: Any) -> Any:
    return None


@variants.add(outside.check_answers, breaks=claims.answers.answer_is_refused_only_with_cause)
def closed_question_is_still_answered(real: Any, state: Any, served: Any, *more: Any) -> Any:
    real(state, schedule.initial, *more)


@variants.add(answering.comes_after_a_message, breaks=claims.answers.answer_does_not_pass_a_message)
def late_approval_runs_while_a_sibling_does(real: Any, run: Activation, sent: Any) -> Any:
    return False


@variants.add(schedule.is_outdated, breaks=claims.answers.answer_does_not_undo_a_send)
def answer_overtakes_a_send(real: Any, state: Any, event: Any) -> Any:
    return real(state, event) and not event.serves


@variants.add(answering.on_answers, breaks=claims.answers.acknowledged_answer_is_saved)
def receipt_comes_without_its_answers(real: Any, run: Activation, sent: Any) -> Any:
    real(run, sent._replace(answers={}))


@variants.add(answering.on_answers, breaks=claims.answers.answer_is_acknowledged_at_once)
def receipt_waits_for_the_next_write(real: Any, run: Activation, sent: Any) -> Any:
    writer, count = run.writer, len(run.commands)
    real(run, sent)
    run.writer, run.queued.awaited = writer, False
    run.commands[count:] = [each for each in run.commands[count:] if not isinstance(each, Write)]


@variants.add(engine.must_defer, breaks=claims.writes.all_is_saved_at_the_end)
def answer_is_taken_after_the_last_write(real: Any, run: Activation, event: Any) -> Any:
    return real(run, event) and not isinstance(event, inputs.Answered)


@variants.add(answers.decode, breaks=claims.policies.edit_is_saved_as_given)
def edit_in_a_letter_is_a_plain_yes(real: Any, answer: Any) -> Any:
    return isinstance(real(answer), inputs.Edited) or real(answer)


@variants.add(answering.free, breaks=claims.answers.answered_call_waits_for_no_sibling)
def answered_call_waits_for_its_batch(real: Any, run: Activation, agent: Agent, slots: Any) -> Any:
    held = agent.held_back
    real(run, agent, slots)
    agent.held_back = held


@variants.add(answering.free, breaks=claims.answers.answered_call_waits_for_no_sibling)
def answered_call_waits_for_recalled_children(
    real: Any, run: Activation, agent: Agent, slots: Any
) -> Any:
    activity = agent.activity
    real(run, agent, slots)
    agent.activity = activity


@variants.add(answering.on_leaving, breaks=claims.answers.answered_call_waits_for_no_sibling)
def leaving_child_misses_its_answer(real: Any, run: Activation, agent: Agent) -> Any:
    return None


@variants.add(answering.on_leaving, breaks=LEGALITY)
def answer_revives_a_cancelled_child(real: Any, run: Activation, agent: Agent) -> Any:
    answering.restart(run, agent)


@variants.add(answering.go_on, breaks=claims.answers.answered_call_runs_before_the_run_suspends)
def stopped_child_misses_its_answer(real: Any, run: Activation, agent: Agent, slot: int) -> Any:
    answering.free(run, agent, frozenset({slot}))


@variants.add(ending.tries_again, breaks=claims.ends.ends_only_with_cause)
def recalled_child_misses_its_answer(real: Any, run: Activation, cause: Any) -> Any:
    run.was_answered = False
    return real(run, cause)


@variants.add(children.rouse_one, breaks=LEGALITY)
def answer_rouses_the_running_children_too(real: Any, run: Any, parent: Agent, child: Agent) -> Any:
    children.rouse(run, parent)


@variants.add(children.rouse_one, breaks=claims.answers.answered_call_waits_for_no_sibling)
def background_child_waits_for_its_parent(real: Any, run: Any, parent: Agent, child: Agent) -> Any:
    bodies, parent.bodies = parent.bodies, {}
    real(run, parent, child)
    parent.bodies = bodies


SUBJECT = composition(
    "answers", "answers while calls run, twice, and as the run suspends", SCENARIOS, variants
)
