"""The engine with steering, cuts and follow-ups that come and go at any instant."""

from typing import Any

from safepoint._engine import (
    acts,
    ending,
    inbox,
    recording,
    stopping,
    writes,
)
from safepoint._engine.activation import (
    Activation,
    Agent,
    Cause,
)
from safepoint._engine.acts import Act
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.scenario import (
    Scenario,
    reply,
    role,
)
from safepoint._verify.variants import Variants

_SINGLY = frozenset({"steer", "follow_up"})
_ODD = [e.Sends("steer", body=body) for body in ("custom", "damaged", "seen before")]

SCENARIOS = [
    Scenario(
        role(reply("pay")),
        [
            e.STEER,
            e.CUT,
            e.FOLLOW_UP,
            e.Withdraws(heard_late=True),
            e.AFTER_TOOLS,
            e.ModelFails(),
            e.Crashes(),
        ],
        2,
    ),
    Scenario(role(singly=_SINGLY), [e.STEER, e.CUT], 3),
    Scenario(role(), [e.FOLLOW_UP, e.Sends("steer", heard_late=True), e.PAUSE, *_ODD], 2),
]

variants = Variants()


@variants.add(inbox.deliver, breaks=claims.messages.messages_are_delivered_once_in_order)
def messages_behind_a_cut_are_dropped(real: Any, run: Activation, root: Agent, queue: Any) -> Any:
    real(run, root, queue)
    if run.cutting and run.queued.proposal is not None:
        run.queued.proposal = run.queued.proposal._replace(take=tuple(run.queues[queue]))


@variants.add(inbox.deliver, breaks=claims.messages.messages_are_delivered_once_in_order)
def message_from_another_store_comes_again(
    real: Any, run: Activation, root: Agent, queue: Any
) -> Any:
    delivered, run.state.delivered = run.state.delivered, set()
    real(run, root, queue)
    run.state.delivered = delivered


@variants.add(writes.requeue, breaks=claims.writes.all_is_saved_at_the_end)
def withdrawn_message_is_delivered(real: Any, run: Activation) -> Any:
    proposal = run.sent and run.sent.proposal
    for record in proposal.records if proposal and proposal.take else ():
        recording.apply(run, record)
    real(run)


@variants.add(
    ending.save_end, breaks=claims.messages.messages_are_delivered_once_in_order, fix="K3"
)
def pause_drains_the_queues(real: Any, run: Activation) -> Any:
    real(run)
    if run.queued.proposal is not None and run.cause is Cause.PAUSE:
        run.queued.proposal = run.queued.proposal._replace(take=tuple(run.letters))


@variants.add(inbox.due, breaks=claims.messages.queues_drain_as_set)
def single_queue_drains_at_once(real: Any, cutting: Any, singly: Any) -> Any:
    return real(cutting, False)


@variants.add(acts.between_rounds, breaks=claims.messages.follow_ups_come_last)
def follow_up_is_taken_as_steering(real: Any, run: Activation, agent: Agent) -> Any:
    act = real(run, agent)
    return Act.DELIVER_FOLLOW_UPS if act is Act.CALL_MODEL and "follow_up" in run.queues else act


@variants.add(acts.takes_steering, breaks=claims.messages.steering_comes_first)
def steering_waits_for_an_answer(real: Any, run: Activation, root: Agent) -> Any:
    return False


@variants.add(stopping.cut, breaks=claims.messages.cut_needs_no_help)
def cut_waits_for_the_round(real: Any, run: Activation, root: Agent) -> Any:
    return None


@variants.add(stopping.cut, breaks=claims.ends.work_is_aborted_only_with_cause)
def cut_wins_over_a_cancel(real: Any, run: Activation, root: Agent) -> Any:
    stopping.abort_work(run, root)
    real(run, root)


SUBJECT = composition(
    "steering",
    "steering, cuts, follow-ups and withdrawals, heard early or late",
    SCENARIOS,
    variants,
    [claims.ends.failure_with_steering_waiting],
)
