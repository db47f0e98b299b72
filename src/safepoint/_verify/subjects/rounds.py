"""The runner between rounds: hooks, the limit on rounds, a managed loop and a background child."""

from typing import Any

from safepoint._verify.explorer import Model
from safepoint._verify.runner import claims, model
from safepoint._verify.runner import state as s
from safepoint._verify.subject import Composition
from safepoint._verify.variants import Variants
from safepoint.machines import _old_turn as turn
from safepoint.machines import call
from safepoint.machines._old_turn import Act


def build(deep: bool) -> Model:
    stops = [model.IMMEDIATE, model.PAUSE, s.Crash, s.SaveFails, s.HookVotes]
    more = [model.WITH_DEADLINE, s.Post(s.Kind.CUT), s.ToolAsks] if deep else []
    scenario = model.Scenario(
        "hooks, max_rounds, a loop of 2 rounds, a background child; cancels, failures, crashes",
        disturbances=3 if deep else 2,
        kinds=[
            *stops,
            *more,
            s.CommandArrives,
            s.ChildAsks,
            s.Post(s.Kind.FOLLOW_UP),
        ],
        replies=[(call.Policy(),)],
        batches=2,
        setups=[
            s.Setup(background=True),
            s.Setup(has_hooks=True, max_rounds=1),
            s.Setup(has_hooks=True, hooks_may_wait=True, loop_rounds=2),
        ],
    )
    return model.RunnerModel("rounds", scenario)


variants = Variants()


@variants.add(turn.replied, breaks=claims.hooks_see_every_call)
def hooks_miss_the_reply(real: Any, state: turn.State, calls: int) -> Any:
    return real(state, calls)._replace(poll_owed=False)


@variants.add(turn.advance, breaks=claims.slow_hooks_risk_nothing)
def slow_hook_runs_before_the_save(real: Any, state: turn.State, world: s.World) -> Any:
    world.hooks_may_wait = False
    return real(state, world)


@variants.add(turn.advance, breaks=claims.rounds_stay_within_the_limit)
def one_round_too_many(real: Any, state: turn.State, world: s.World) -> Any:
    world.max_rounds += 1
    return real(state, world)


@variants.add(turn.charged, breaks=claims.each_round_is_charged_once)
def refused_round_is_made(real: Any, state: turn.State, admitted: bool) -> Any:
    return real(state, True)


@variants.add(turn.advance, breaks=claims.commands_apply_between_rounds)
def command_applies_within_a_round(real: Any, state: turn.State, world: s.World) -> Any:
    return (state, Act.APPLY_COMMANDS) if world.commands else real(state, world)


@variants.add(turn.advance, breaks=claims.children_get_their_due)
def cancel_waits_for_a_background_child(real: Any, state: turn.State, world: s.World) -> Any:
    after, act = real(state, world)
    return after, Act.STOP_CHILDREN if act is Act.HURRY_CHILDREN else act


SUBJECT = Composition("rounds", build, variants)
