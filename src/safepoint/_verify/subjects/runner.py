"""The runner with two parallel tools, cancels, failures and a crash between any two writes."""

from itertools import combinations_with_replacement
from typing import Any

from safepoint._verify.explorer import LEGALITY, Model
from safepoint._verify.runner import claims, model
from safepoint._verify.runner import state as s
from safepoint._verify.subject import Composition
from safepoint._verify.variants import Variants
from safepoint.machines import _old_turn as turn
from safepoint.machines import call, tree
from safepoint.machines._old_turn import Act, Cause


def build(deep: bool) -> Model:
    policies = [call.Policy(), call.Policy(repeatable=True), call.Policy(valid=False)]
    cancels = [model.IMMEDIATE, model.AFTER_MODEL, model.WITH_DEADLINE, model.PAUSE]
    scenario = model.Scenario(
        "two parallel tools (plain, repeatable, malformed); cancels, failures, crashes, prompts",
        disturbances=4 if deep else 2,
        kinds=[*cancels, s.Crash, s.SaveFails, s.ModelFails, s.Prompt],
        replies=list(combinations_with_replacement(policies, 2)),
        batches=2 if deep else 1,
    )
    return model.RunnerModel("runner", scenario)


variants = Variants()


@variants.add(turn.recovered, breaks=claims.at_most_once)
def resume_restarts_a_started_call(real: Any, state: turn.State, one: call.State) -> Any:
    if one.phase is call.Phase.MARKED:
        return turn.stepped(state, one, call.Withdraw())
    return real(state, one)


@variants.add(call.cast_doubt, breaks=claims.results_are_truthful)
def cancelled_tool_is_called_not_run(real: Any, state: call.State, event: Any) -> Any:
    return state, ()


@variants.add(turn.advance, breaks=claims.mark_is_saved_first)
def tools_start_before_the_save(real: Any, state: turn.State, world: s.World) -> Any:
    world.saved = world.saved or state.marked > 0
    return real(state, world)


@variants.add(turn.activated, breaks=claims.each_call_has_its_result)
def resume_forgets_open_calls(real: Any, state: turn.State) -> Any:
    return turn.State(turn.Tail.INPUT) if state.waiting and state.open == 1 else real(state)


@variants.add(turn.cut_off, breaks=claims.request_ends_on_input)
def partial_reply_gets_no_nudge(real: Any, state: turn.State, kept_text: bool) -> Any:
    return real(state, False)


@variants.add(call.judge, breaks=claims.safe_calls_run)
def repeatable_call_is_given_up(real: Any, state: call.State, policy: call.Policy) -> Any:
    return real(state, policy._replace(repeatable=False))


@variants.add(turn.replayed, breaks=claims.journal_folds_to_the_state)
def fold_skips_withdrawals(real: Any, state: turn.State, one: call.State, event: Any) -> Any:
    return (state, one) if isinstance(event, call.Withdraw) else real(state, one, event)


@variants.add(turn.replayed, breaks=LEGALITY)
def fold_wants_a_record_of_beginning(real: Any, *arguments: Any) -> Any:
    return turn.stepped(*arguments)


@variants.add(turn.launch, breaks=claims.nothing_starts_after_a_failure)
def second_tool_starts_after_a_failed_save(real: Any, state: turn.State, world: s.World) -> Any:
    world.failed = False
    return real(state, world)


@variants.add(turn.launch, breaks=claims.nothing_starts_after_the_interrupt)
def marked_tool_ignores_the_interrupt(real: Any, state: turn.State, world: s.World) -> Any:
    world.control = tree.initial
    return real(state, world)


@variants.add(tree.stops_at, breaks=claims.stops_at_its_safe_point)
def after_model_waits_for_the_tools(real: Any, node: Any, model: bool, tools: bool) -> Any:
    return real(node, tools, tools)


@variants.add(turn.activated, breaks=claims.stops_only_with_cause)
def start_is_a_safe_point(real: Any, state: turn.State) -> Any:
    return real(state)._replace(point=turn.Point.BOUNDARY)


@variants.add(turn.cause, breaks=claims.first_cause_wins)
def cancel_hides_an_error(real: Any, state: turn.State, world: s.World, is_root: bool) -> Any:
    return Cause.CANCEL if world.cancel_asked else real(state, world, is_root)


@variants.add(turn.advance, breaks=claims.ends_with_nothing_under_way)
def stop_leaves_its_marks(real: Any, state: turn.State, world: s.World) -> Any:
    after, act = real(state, world)
    return after, Act.STOP if act is Act.WITHDRAW else act


@variants.add(tree.is_aborted, breaks=claims.deadline_ends_the_run)
def deadline_waits_for_the_safe_point(real: Any, node: tree.Node) -> Any:
    return node.asked.immediate


@variants.add(turn.recovered, breaks=claims.resumes_complete_the_run)
def recovery_stalls_the_run(real: Any, state: turn.State, one: call.State) -> Any:
    return real(state._replace(waiting=0) if one.doubt else state, one)


SUBJECT = Composition("runner", build, variants)
