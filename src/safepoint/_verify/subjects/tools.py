"""The engine with parallel tools, under every kind of cancel and a crash at any instant."""

from typing import Any

from safepoint._engine import (
    acts,
    bodies,
    calls,
    engine,
    fold,
    opening,
    stopping,
    writes,
)
from safepoint._engine.activation import (
    Activation,
    Agent,
    Body,
    Cause,
    Stage,
)
from safepoint._engine.acts import Act
from safepoint._engine.requests import Mode, StopRequest
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.scenario import (
    Scenario,
    reply,
    role,
)
from safepoint._verify.variants import Variants
from safepoint.machines import call, tree, turn

_CANCELS = [e.IMMEDIATE, e.AFTER_MODEL, e.WITH_DEADLINE, e.PAUSE]
_TIME_IS_UP = e.Stops(StopRequest(Mode.AFTER_MODEL, timeout=0))

SCENARIOS = [
    Scenario(role(reply("pay", "put")), [*_CANCELS, e.Crashes(), e.ModelFails(), e.Prompts()], 2),
    Scenario(
        role([reply("shielded", "fragile"), reply("pay", "pay")]),
        [e.IMMEDIATE, e.AFTER_TOOLS, _TIME_IS_UP, e.Crashes(), e.ModelFails(how="half way")],
        races=True,
    ),
]

variants = Variants()


@variants.add(writes.is_saved, breaks=claims.writes.mark_is_saved_first)
def tools_start_before_the_save(real: Any, run: Activation, agent: Agent) -> Any:
    return bool(agent.conversation.calls) or real(run, agent)


@variants.add(writes.is_saved, breaks=claims.writes.request_is_saved_and_ends_on_input)
def model_is_called_before_the_save(real: Any, run: Activation, agent: Agent) -> Any:
    return not agent.conversation.calls or real(run, agent)


@variants.add(fold.recover, breaks=claims.calls.at_most_once)
def resume_restarts_a_started_call(real: Any, state: Any) -> Any:
    for each in state.root.calls:
        if each.state.phase is call.Phase.MARKED:
            fold.step_call(state.root, each, call.Withdraw())
    real(state)


@variants.add(calls.policy_for, breaks=claims.calls.safe_calls_are_not_given_up)
def repeatable_call_is_given_up(real: Any, *facts: Any, **more: Any) -> Any:
    return real(*facts, **more)._replace(repeatable=False)


@variants.add(bodies.record_end, breaks=claims.calls.results_tell_the_truth)
def aborted_tool_is_called_failed(
    real: Any, run: Activation, agent: Agent, marked: Any, ended: Any
) -> Any:
    real(run, agent, marked, ended._replace(aborted=False))


@variants.add(bodies.record_end, breaks=claims.calls.finished_call_keeps_its_result)
def abort_discards_a_result(
    real: Any, run: Activation, agent: Agent, marked: Any, ended: Any
) -> Any:
    real(run, agent, marked, ended._replace(text=None) if ended.aborted else ended)


@variants.add(bodies.finish, breaks=claims.ends.error_reaches_as_far_as_it_should)
def lost_change_to_data_is_silent(
    real: Any, run: Activation, agent: Agent, marked: Any, ended: Any, *result: Any
) -> Any:
    real(run, agent, marked, ended._replace(data_error=None), *result)


@variants.add(bodies.leave, breaks=claims.writes.result_does_not_wait_for_its_batch)
def results_are_saved_with_their_batch(real: Any, run: Activation, agent: Agent, slot: Any) -> Any:
    agent.saves_each_result = False
    real(run, agent, slot)


@variants.add(acts.with_open_calls, breaks=claims.calls.marks_that_never_began_are_withdrawn)
def stop_leaves_its_marks(real: Any, run: Activation, agent: Agent) -> Any:
    act = real(run, agent)
    return Act.STOP if act is Act.WITHDRAW else act


@variants.add(acts.may_begin, breaks=claims.ends.nothing_starts_after_the_interrupt)
def offered_tool_ignores_the_interrupt(real: Any, agent: Agent) -> Any:
    return not agent.failed


@variants.add(engine.still_stands, breaks=claims.ends.stops_at_its_safe_point)
def offered_model_call_ignores_a_request(
    real: Any, run: Activation, agent: Agent, offered: Any
) -> Any:
    return tree.is_aborted(agent.control) is False or real(run, agent, offered)


@variants.add(turn.is_after_model, breaks=claims.ends.ends_only_with_cause)
def start_is_a_safe_point(real: Any, state: Any) -> Any:
    return state.point is turn.Point.START or real(state)


@variants.add(acts.cause, breaks=claims.ends.first_cause_wins)
def pause_hides_a_cancel(real: Any, agent: Agent) -> Any:
    cause = real(agent)
    return Cause.PAUSE if cause is Cause.CANCEL else cause


@variants.add(calls.begin_tool, breaks=claims.ends.interrupt_aborts_all_work_beneath)
def shield_is_aborted_too(real: Any, run: Activation, offer: Any) -> Any:
    agent = run.agents[offer.agent]
    return bodies.begin(run, agent, agent.conversation.calls[offer.slot], Body.RUNNING)


@variants.add(stopping.halt, breaks=claims.ends.work_is_aborted_only_with_cause)
def error_aborts_the_tools(real: Any, run: Activation, agent: Agent) -> Any:
    stopping.abort_work(run, agent)
    real(run, agent)


@variants.add(stopping.set_deadline, breaks=claims.ends.deadline_ends_the_run)
def deadline_never_sets_its_timer(real: Any, run: Activation, agent: Agent) -> Any:
    return None


@variants.add(stopping.clear_deadline, breaks=claims.ends.leaves_nobody_waiting)
def deadline_outlives_the_run(real: Any, run: Activation, agent: Agent) -> Any:
    return None


@variants.add(engine.is_free, breaks=claims.ends.lets_go_with_nothing_under_way)
def interrupt_waits_for_no_tool(real: Any, run: Activation, agent: Agent) -> Any:
    if run.stage is Stage.RUNNING and tree.is_aborted(agent.control):
        return True
    return real(run, agent)


@variants.add(engine.add_callback, breaks=claims.ends.callbacks_run_on_the_interrupt)
def callback_is_forgotten(real: Any, run: Activation, event: Any) -> Any:
    return None


@variants.add(opening.take_over, breaks=claims.outside.lost_owner_is_recorded_first)
def takeover_leaves_no_record(real: Any, run: Activation, is_new: Any, salt: Any) -> Any:
    before = len(run.queued.records)
    real(run, is_new, salt)
    del run.queued.records[before + is_new :]


SUBJECT = composition(
    "tools", "parallel tools under cancels, errors, crashes and prompts", SCENARIOS, variants
)
