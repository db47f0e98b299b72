"""The runner with its inbox: steering, cuts and follow-ups, across cancels and crashes."""

from typing import Any

from safepoint._verify.explorer import Model
from safepoint._verify.runner import claims, model
from safepoint._verify.runner import state as s
from safepoint._verify.subject import Composition, every
from safepoint._verify.variants import Variants
from safepoint.machines import _old_turn as turn
from safepoint.machines import call, inbox
from safepoint.machines._old_turn import Act


def build(deep: bool) -> Model:
    cancels = [model.IMMEDIATE, model.AFTER_MODEL, model.AFTER_TOOLS]
    scenario = model.Scenario(
        "steering (all at once, singly), cuts, follow-ups, withdrawals; cancels, crashes",
        disturbances=3 if deep else 2,
        kinds=[*every(s.Post, s.Kind), s.TakeBack, *cancels, s.Crash],
        replies=[(call.Policy(), call.Policy())],
        setups=[s.Setup(), s.Setup(steers_singly=True)],
    )
    return model.RunnerModel("steering", scenario)


variants = Variants()


@variants.add(inbox.step, breaks=claims.delivered_once_in_order)
def delivered_message_stays_queued(real: Any, state: inbox.State, event: Any) -> Any:
    return (state, ()) if isinstance(event, inbox.Take) else real(state, event)


@variants.add(inbox.step, breaks=claims.completes_with_nothing_left)
def completing_races_with_a_message(real: Any, state: inbox.State, event: Any) -> Any:
    return (state, ()) if isinstance(event, inbox.Complete) else real(state, event)


@variants.add(turn.advance, breaks=claims.steering_comes_first)
def steering_waits_for_the_answer(real: Any, state: turn.State, world: s.World) -> Any:
    world.steering = world.steering and state.tail is turn.Tail.ANSWER
    return real(state, world)


@variants.add(turn.advance, breaks=claims.follow_ups_come_last)
def follow_up_overtakes_steering(real: Any, state: turn.State, world: s.World) -> Any:
    after, act = real(state, world)
    overtakes = act is Act.DELIVER_STEERING and world.follow_ups
    return after, Act.DELIVER_FOLLOW_UPS if overtakes else act


@variants.add(turn.due, breaks=claims.queues_drain_as_set)
def cut_waits_its_turn(real: Any, cutting: list[bool], singly: bool) -> Any:
    return real([False] * len(cutting), singly)


@variants.add(turn.cuts, breaks=claims.cancel_wins_over_a_cut)
def cut_ignores_a_pending_cancel(real: Any, world: s.World) -> Any:
    return world.cutting


@variants.add(turn.cuts, breaks=claims.cut_needs_no_help)
def cut_waits_for_the_round(real: Any, world: s.World) -> Any:
    return False


SUBJECT = Composition("steering", build, variants)
