"""When a host or a worker gives up on a run that it could not open or get any further (V2)."""

from typing import NamedTuple

from safepoint._engine import opening, outside, recording, serving
from safepoint._engine.activation import Recorder
from safepoint._engine.inputs import Now
from safepoint._engine.state import State
from safepoint._errors import DamagedData, StoreError
from safepoint._journal import records
from safepoint._journal.records import Record
from safepoint.machines import schedule
from safepoint.machines.lifecycle import Status


class Dequeue(NamedTuple):
    """What takes a run out of the queue, in this order."""

    stops: bool = False  # its schedule
    fails: bool = False  # its status, if that is still idle


def after_failure(failures: int, error: BaseException, max_attempts: int) -> tuple[int, bool]:
    """A host's failures in a row to open the run, with this one, and whether it now gives up.

    Another host may have what this one lacks, hence the tries. A store's outage is no run's fault.
    """
    if isinstance(error, StoreError) and not isinstance(error, DamagedData):
        return failures, False
    return failures + 1, failures + 1 >= max_attempts


def failure(
    status: str, state: State, served: schedule.State, now: Now, token: int, error: BaseException
) -> list[Record]:
    """The records of an activation that could not be opened. Empty if the run is no longer due."""
    if not serving.is_due(status, state, served, now.wall):
        return []
    run = Recorder(state, now)
    opening.take_over(run, False, "")
    recording.add(run, records.begin(now.wall, token, 0, None))
    recording.add(run, records.failure(now.wall, error))
    return run.queued.records


def dequeue(
    status: str, owner: int | None, served: schedule.State, now: int, is_damaged: bool
) -> Dequeue:
    """After a worker's last attempt. Nothing is added to a damaged journal."""
    if outside.live_token(status, owner) is not None:
        return Dequeue()
    return Dequeue(schedule.is_due(served, now), status == Status.IDLE and not is_damaged)
