"""The engine as other processes see it: cancels through the store, queueing, and takeovers."""

from dataclasses import replace
from typing import Any

from safepoint._engine import (
    commands,
    inbox,
    models,
    opening,
    outside,
    recording,
    serving,
    stopping,
)
from safepoint._engine.activation import (
    Activation,
    Agent,
)
from safepoint._engine.requests import SAFE_POINTS, StopRequest
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.scenario import (
    OTHER_MODEL,
    Scenario,
    reply,
    role,
)
from safepoint._verify.variants import Variants

_ROOT = role(reply("clerk"), children={"clerk": role(reply("pay"))})
_OTHER_AGENTS = {
    "without its tools": replace(_ROOT.rules, tools={}),
    "without its model": replace(_ROOT.rules, models=(OTHER_MODEL,)),
    "nested too deeply": replace(_ROOT.rules, max_depth=0),
}
_WITH_A_WORKER = role(reply("worker"), background={"worker": role(reply("approved"))})
_HANDS_OVER = e.Stops(e.PAUSE.request._replace(hands_over=True))


def _remotely(stop: e.Stops) -> e.Stops:
    return stop._replace(remotely=True)


SCENARIOS = [
    Scenario(
        _ROOT,
        [_remotely(e.Stops(StopRequest(SAFE_POINTS, recursive=True))), _remotely(e.CANCEL_CHILD)],
    ),
    Scenario(
        role(),
        [
            _remotely(e.IMMEDIATE),
            _remotely(e.AFTER_TOOLS),
            _HANDS_OVER,
            e.Crashes(),
            e.Enqueues(),
            e.ResumesOtherwise("as a worker"),
        ],
        2,
    ),
    Scenario(
        _ROOT,
        [e.PAUSE, *map(e.ResumesOtherwise, [*_OTHER_AGENTS, "another model"])],
        2,
        variants=_OTHER_AGENTS,
    ),
    Scenario(
        role(),
        [e.Crashes(), _remotely(e.IMMEDIATE), e.ResumesOtherwise("as a worker")],
        3,
        deepens=False,
    ),
    Scenario(
        role(), [e.Enqueues(), e.ResumesOtherwise("as a worker"), e.ModelFails()], 3, deepens=False
    ),
    # With no tool to call, the run would complete before any safe point.
    Scenario(
        role(reply("look")),
        [_HANDS_OVER, e.AFTER_TOOLS, _remotely(e.WITH_DEADLINE), e.ResumesOtherwise("as a worker")],
        2,
    ),
    # Only a background child is open while its parent has no open call.
    Scenario(
        _WITH_A_WORKER,
        [e.ResumesOtherwise("without its tools")],
        refuses=False,
        variants={"without its tools": replace(_WITH_A_WORKER.rules, tools={})},
    ),
]

variants = Variants()


@variants.add(inbox.read_cancel, breaks=claims.ends.stops_at_its_safe_point)
def remote_cancel_loses_its_recursion(real: Any, run: Activation, letter_id: Any, body: Any) -> Any:
    return real(run, letter_id, body | {"recursive": False})


@variants.add(inbox.read_cancel, breaks=claims.ends.deadline_ends_the_run)
def remote_cancel_loses_its_timeout(real: Any, run: Activation, letter_id: Any, body: Any) -> Any:
    return real(run, letter_id, body | {"timeout": None})


@variants.add(inbox.read_cancel, breaks=claims.messages.spent_requests_leave_the_inbox)
def spent_cancel_stays_in_the_inbox(real: Any, run: Activation, letter_id: Any, body: Any) -> Any:
    requests = real(run, letter_id, body)
    run.commands = [each for each in run.commands if not isinstance(each, commands.DropLetter)]
    return requests


@variants.add(outside.route, breaks=claims.outside.remote_cancel_finds_its_run)
def queued_run_cannot_be_cancelled(real: Any, status: Any, *facts: Any) -> Any:
    return outside.Route.NOBODY if status == "idle" else real(status, *facts)


@variants.add(outside.route, breaks=claims.outside.remote_cancel_finds_its_run)
def lost_run_cannot_be_cancelled(real: Any, *facts: Any) -> Any:
    route = real(*facts)
    return outside.Route.NOBODY if route is outside.Route.END_LOST else route


@variants.add(outside.find_answer, breaks=claims.outside.remote_caller_hears_of_its_own_activation)
def caller_reads_the_next_activation(real: Any, written: Any, token: Any, wanted: Any) -> Any:
    return next(filter(wanted, written), None), False


@variants.add(outside.ends, breaks=claims.outside.remote_caller_hears_of_its_own_activation)
def lost_owners_end_is_an_answer(real: Any, target: Any, record: Any) -> Any:
    return real(target, record | {"reason": ""})


@variants.add(outside.is_finished, breaks=claims.outside.only_a_finished_run_is_forgotten)
def stopped_run_is_forgotten(real: Any, status: Any, has_messages: Any) -> Any:
    return not has_messages


@variants.add(outside.end_lost, breaks=claims.outside.bad_resume_is_refused_and_no_other, fix="V2")
def worker_resumes_a_lost_run_that_was_cancelled(real: Any, state: Any, now: Any) -> Any:
    return []


@variants.add(serving.is_requeued, breaks=claims.outside.only_a_workers_error_is_requeued)
def run_rests_between_two_attempts(real: Any, run: Activation, cause: Any) -> Any:
    return False


@variants.add(opening.queue, breaks=claims.outside.queued_run_is_due)
def queued_run_keeps_its_status(real: Any, state: Any, *more: Any) -> Any:
    return real(state, *more)[0], state.status.value


@variants.add(stopping.request, breaks=claims.outside.stopped_run_is_not_due)
def hand_over_is_a_plain_pause(
    real: Any, run: Activation, agent: Agent, asked: Any, *at: Any
) -> Any:
    real(run, agent, asked._replace(hands_over=False), *at)


@variants.add(models.choose, breaks=claims.outside.bad_resume_is_refused_and_no_other)
def missing_model_gives_way_to_another(
    real: Any, rules: Any, conversation: Any, chosen: Any
) -> Any:
    return 0 if chosen is None else real(rules, conversation, chosen)


@variants.add(models.choose, breaks=claims.outside.run_keeps_its_model)
def chosen_model_is_ignored(real: Any, rules: Any, conversation: Any, chosen: Any) -> Any:
    return real(rules, conversation, None)


@variants.add(opening.check_fit, breaks=claims.outside.bad_resume_is_refused_and_no_other)
def missing_tool_goes_unnoticed(real: Any, run: Activation, rules: Any, conversation: Any) -> Any:
    if conversation.children:
        real(run, rules, conversation)


@variants.add(opening.check_fit, breaks=claims.outside.bad_resume_is_refused_and_no_other)
def missing_sub_agent_is_closed(real: Any, run: Activation, rules: Any, conversation: Any) -> Any:
    for child in list(run.state.open_children(conversation)):
        if child.background and rules.sub_agent(child.name) is None:
            recording.end_child(run, child, "cancelled", "")
    real(run, rules, conversation)


SUBJECT = composition(
    "remote",
    "remote cancels, queued runs, hand-overs and resumes by another agent",
    SCENARIOS,
    variants,
)
