"""What a scheduler needs to know of a run that has suspended: whether it wakes, and when (D3)."""

from dataclasses import dataclass

from safepoint._api.owning import now
from safepoint._api.remote import glance
from safepoint._engine import alarms, outside, serving
from safepoint._engine.ledger import load
from safepoint._errors import UnknownRun
from safepoint.machines.lifecycle import Status
from safepoint.stores import RunInfo, Store
from safepoint.stores._protocol import whole_journal
from safepoint.stores._serving import schedule_of


@dataclass(frozen=True, kw_only=True)
class Outlook:
    """Temporal's histories hold these, so a field keeps its name, and a new one has a default."""

    only_waits: bool = False
    """It has suspended for a wait, and has no question for a person."""
    may_wake: bool = False
    """It is due, or may become so with no word to the scheduler."""
    seconds: float | None = None
    """Until it is due, or zero if it is. None if no time would wake it."""
    version: str | None = None
    """The rest holds until `has_changed` says so of this."""


async def look(store: Store, run_id: str) -> Outlook:
    try:
        stored = await store.read(run_id)
    except UnknownRun:
        return Outlook()
    info = stored.info
    if (version := _version(info)) is None:  # its owner may leave it waiting again
        return Outlook(may_wake=True)
    if outside.is_still_stopped(schedule_of(info)):
        return Outlook()
    state, wall = load(whole_journal(stored), run_id).state, now().wall
    seconds = None
    if state.is_waiting and serving.is_due(info.status, state, schedule_of(info), wall):
        seconds = 0.0
    elif info.status == Status.SUSPENDED and (wake_time := alarms.wake_time(state)) is not None:
        seconds = (wake_time - wall) / 1000
    return Outlook(
        only_waits=state.is_waiting and bool(state.parked) and not state.questions,
        may_wake=seconds is not None or outside.would_wake(info.status, state),
        seconds=seconds,
        version=version,
    )


async def has_changed(store: Store, run_id: str, version: str | None) -> bool:
    """Whether to `look` again, which reads the journal. An active run is left to its owner."""
    try:
        return _version((await glance(store, run_id)).info) not in (None, version)
    except UnknownRun:
        return True


def _version(info: RunInfo) -> str | None:
    is_active = outside.live_token(info.status, info.owner) is not None
    return None if is_active else f"{info.length} {info.updated_at}"
