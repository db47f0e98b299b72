"""The two things that the simulator cannot get through the public API."""

from collections.abc import Iterator, Sequence

import safepoint as sp
from safepoint._api.seam import driver_of
from safepoint._engine.ledger import Ledger, load
from safepoint._engine.requests import SAFE_POINTS, pause_request


def request_pause(run: sp.Run, timeout: float | None) -> sp.CancelHandle:
    """Make the request of `run.pause` at this very step, without waiting for it."""
    return driver_of(run).request(pause_request(SAFE_POINTS, timeout), ())


def differences_from_fold(run: sp.Run, entries: Sequence[bytes]) -> list[object]:
    """Where the live state of an ended activation is not the fold of these stored entries."""
    live, folded = _parts(driver_of(run).ledger), _parts(load(entries, run.run_id))
    return [pair for pair in zip(live, folded, strict=False) if pair[0] != pair[1]]


def _parts(ledger: Ledger) -> Iterator[object]:
    """All that a resume would go on from. The state's rows compare by every field."""
    state, transcript = ledger
    yield from (state, transcript.data, transcript.host_state, transcript.plan, transcript.end)
    for history in transcript.histories:
        yield from (history.all_messages(), history.visible, history.instructions, history.model)
        yield sorted(history.spent, key=repr)
