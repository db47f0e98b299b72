"""When a run is due, and what an activation's first and last writes tell its schedule (V1, V2)."""

from safepoint._engine import alarms
from safepoint._engine.activation import Activation, Cause
from safepoint._engine.inputs import Open
from safepoint._engine.state import State
from safepoint._journal.models import NO_MODEL
from safepoint.machines import lifecycle, schedule
from safepoint.machines.lifecycle import Status

_ANY_MESSAGE = -1  # below every stamp


def is_due(status: str, state: State, served: schedule.State, now: int) -> bool:
    """Whether a scheduler may take the run up. `status` is the store's."""
    if served.phase is not schedule.Phase.UNSERVED:
        return schedule.is_due(served, now)
    if status in lifecycle.ACTIVE:  # unless a cancel has ended the lost activation
        return state.status in lifecycle.ACTIVE
    wake_time = alarms.wake_time(state) if status == Status.SUSPENDED else None
    return lifecycle.is_due(Status(status)) or (wake_time is not None and wake_time <= now)


def is_at_rest(status: str, owner: int | None, served: schedule.State, now: int) -> bool:
    """No owner, and not due. Of a run that no host serves, only a queued one counts as due."""
    if served.phase is schedule.Phase.UNSERVED:
        return owner is None and status != Status.IDLE
    return owner is None and not schedule.is_due(served, now)


def is_superseded(served: schedule.State) -> bool:
    """Whether a message has taken the place of the open calls, questions and waits."""
    return served.phase is schedule.Phase.SENT


def is_to_be_closed(served: schedule.State, has_idle_messages: bool) -> bool:
    """Whether a sent message that no live activation has seen will close the open questions.

    A stop or a crash has hidden which came first, so an answer must not pass it.
    """
    is_unsettled = served.phase in (schedule.Phase.DUE, schedule.Phase.STOPPED) and served.sent > 0
    return has_idle_messages and is_unsettled


def has_never_run(state: State) -> bool:
    """True also if a host has only recorded that it could not open the run."""
    root = state.root
    return root.model == NO_MODEL and not (root.prompted or root.replies)


def gives_up(opened: Open, state: State) -> bool:
    """Whether the run has crashed its owners too often. `state` has the last crash recorded."""
    limit = opened.opening.max_attempts
    has_crashed = opened.status in lifecycle.ACTIVE and not is_superseded(opened.schedule)
    return limit is not None and has_crashed and state.crashes >= limit


def resuming(opened: Open) -> schedule.Resume:
    """A scheduler's opening is declined if a stop or a send has come since it looked."""
    return schedule.Resume(opened.schedule.phase if opened.opening.only_if_due else None)


def is_requeued(run: Activation, cause: Cause) -> bool:
    """In the write of its end, so that nobody finds the run at rest between two attempts."""
    return cause is Cause.ERROR and run.requeues


def listed(run: Activation, cause: Cause, end: Status) -> Status:
    """The status for the store. A served run's schedule has the last word on whether it is idle."""
    status = lifecycle.as_listed(end, cause is Cause.PAUSE, run.hands_over)
    return Status.IDLE if is_requeued(run, cause) and not run.was_served else status


def ending(run: Activation, cause: Cause) -> schedule.End:
    if (cause is Cause.PAUSE and run.hands_over) or is_requeued(run, cause):
        return schedule.End(schedule.AT_ONCE)
    if cause in (Cause.QUESTION, Cause.WAIT):
        return schedule.End(alarms.next_time(run.state), after=run.asked_at)
    if cause is Cause.MAX_ROUNDS:
        # A turn that has had all the rounds gives way to a message, or it could go on for ever.
        return schedule.End(after=_ANY_MESSAGE, closes=not run.has_later_turn)
    if cause is Cause.CANCEL and run.lacks_its_messages:  # nobody has stopped it
        return schedule.End(after=_ANY_MESSAGE)
    return schedule.End()
