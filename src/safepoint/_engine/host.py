"""What the host may change in a run that is under way (R2, L5, L9)."""

from safepoint._engine import loops, recording, writes
from safepoint._engine.activation import Activation, Stage
from safepoint._engine.commands import AnswerHost
from safepoint._engine.inputs import (
    DataChanged,
    GrantLoop,
    HostAsked,
    HostChange,
    SetState,
    StopLoop,
)
from safepoint._errors import Refused
from safepoint._journal import records
from safepoint.machines import loop_events, writer


def on_request(run: Activation, asked: HostAsked) -> None:
    if run.stage is Stage.OVER:
        run.commands.append(AnswerHost(asked.ticket, too_late=True))
        return
    try:
        if asked.change is not None:
            change(run, asked.change)
    except (Refused, ValueError, TypeError) as error:
        run.commands.append(AnswerHost(asked.ticket, error))
    else:
        writes.save_for_host(run, asked.ticket)


def change(run: Activation, asked: HostChange) -> None:
    if isinstance(asked, SetState):
        recording.add(run, asked.record)
    elif isinstance(asked, StopLoop):
        loops.stop(run)
    elif isinstance(asked, GrantLoop):
        loops.grant(run, asked)
    else:
        loops.step(run, loop_events.Revoke())
    run.wake(run.root)


def on_data(run: Activation, changed: DataChanged) -> None:
    if can_still_save(run):
        recording.add(run, records.data(changed.changes))


def can_still_save(run: Activation) -> bool:
    """Once the last write has begun, a change would show in the result and be in no store."""
    return run.stage in (Stage.OPENED, Stage.RUNNING) or run.writer.phase is writer.Phase.DUE
