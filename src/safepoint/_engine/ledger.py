"""Reads a stored journal into its two halves: the state, and the transcript."""

from collections.abc import Iterable
from typing import NamedTuple

from safepoint._engine import fold
from safepoint._engine.state import State
from safepoint._errors import DamagedData
from safepoint._journal.codec import records_in
from safepoint._journal.records import Record
from safepoint._journal.transcript import MessageTypes, Transcript
from safepoint.machines import IllegalEvent


class Ledger(NamedTuple):
    state: State
    transcript: Transcript

    def apply(self, record: Record) -> None:
        fold.apply(self.state, record)
        self.transcript.apply(record)


def read(
    records: Iterable[Record],
    what: str,
    types: MessageTypes | None = None,
    before: Ledger | None = None,
) -> Ledger:
    """The ledger of these records, or `DamagedData`. `what` names them in its message.

    `before` is that of the records before them, and is used up.
    """
    ledger = before or Ledger(State(), Transcript(types))
    position = 0
    try:
        for position, record in enumerate(records):
            ledger.apply(record)
            if position == 0 and before is None and record["k"] not in ("run", "restore"):
                raise ValueError("the header is missing")
    except fold.UnknownKind as error:
        raise DamagedData(f"{what} holds {error}; upgrade safepoint") from None
    except (IllegalEvent, LookupError, TypeError, ValueError, AttributeError) as error:
        raise DamagedData(f"{what} is damaged at record {position}: {error!r}") from error
    return ledger


def load(
    entries: Iterable[bytes],
    run_id: str,
    types: MessageTypes | None = None,
    before: Ledger | None = None,
) -> Ledger:
    return read(records_in(entries, run_id), f"run {run_id!r}", types, before)
