"""`Checkpoint`: a run as one JSON document (K2, K5, K7). spec/checkpoint.md gives the format.

It holds the run's records and its waiting messages, and nothing derived from them. So the fold
checks it, and no part of a run's state can be left out.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

from pydantic import BaseModel

from safepoint._api.messages import WaitingMessage, as_message
from safepoint._api.results import Question, loop_snapshot, open_questions, result_of
from safepoint._api.state import state_of
from safepoint._engine import ledger, restoring, rewinding
from safepoint._engine.inputs import Now
from safepoint._engine.ledger import Ledger
from safepoint._errors import DamagedData
from safepoint._journal import codec
from safepoint._journal.data import copy_stored
from safepoint._journal.document import read_document, write_document
from safepoint._journal.letters import messages_in
from safepoint._journal.models import total_usage
from safepoint._journal.records import Record
from safepoint._journal.transcript import MessageTypes
from safepoint._messages import Message, Usage
from safepoint.machines import IllegalEvent
from safepoint.stores import Snapshot
from safepoint.stores._protocol import whole_journal


class Checkpoint:
    """All that resuming a run needs. It never changes.

    Get one from `pause`, `checkpoint` or `from_json`. `Runs` saves, restores and forks it.
    """

    _run_id: str
    _content: bytes  # encoded, so that nothing which is handed out can alter it
    _types: MessageTypes

    def __init__(self) -> None:
        raise TypeError("get a Checkpoint from pause(), checkpoint() or Checkpoint.from_json()")

    @classmethod
    def _make(
        cls, run_id: str, records: list[Record], waiting: list[Record], types: MessageTypes
    ) -> Self:
        self = cls.__new__(cls)
        self._run_id, self._content, self._types = run_id, codec.encode([records, waiting]), types
        return self

    def _parts(self) -> tuple[list[Record], list[Record]]:
        """A fresh copy of the records and the waiting messages."""
        records, waiting = codec.decode(self._content, "the checkpoint")
        return records, waiting

    @cached_property
    def _ledger(self) -> Ledger:
        return ledger.read(self._parts()[0], "the checkpoint", self._types)

    @property
    def run_id(self) -> str:
        """Of the run that it was taken from."""
        return self._run_id

    @property
    def instructions(self) -> str | None:
        return self._ledger.transcript.root.instructions

    @property
    def provider(self) -> str:
        """Of the root's model. Empty if the model names none."""
        return self._ledger.state.root.model.provider

    @property
    def model(self) -> str:
        """The name of the root's model. Empty if the run is queued, and has never begun."""
        return self._ledger.state.root.model.name

    @property
    def messages(self) -> list[Message]:
        return self._ledger.transcript.root.all_messages()

    @property
    def waiting(self) -> list[WaitingMessage]:
        """The messages of both queues, oldest first."""
        return [as_message(each, self._types) for each in self._parts()[1]]

    @property
    def data(self) -> dict[str, Any]:
        """A copy of the host's JSON."""
        copy: dict[str, Any] = copy_stored(self._ledger.transcript.data)
        return copy

    @property
    def usage(self) -> Usage:
        return total_usage(self._ledger.transcript.root.spent)

    @property
    def questions(self) -> list[Question]:
        return open_questions(self._ledger.state)

    @property
    def loop(self) -> dict[str, Any] | None:
        """The managed loop's snapshot, if one has started."""
        return loop_snapshot(self._ledger.state)

    def to_json(self) -> str:
        """The document. It is ASCII, and at most 128 MiB."""
        return write_document(self._run_id, *self._parts())

    @classmethod
    def from_json(
        cls, document: str | bytes, *, message_types: Iterable[type[BaseModel]] = ()
    ) -> Self:
        """Read a document, or raise `DamagedData` with the cause."""
        if not isinstance(document, str | bytes):
            raise TypeError(f"a document must be str or bytes, not {type(document).__name__}")
        try:
            content = read_document(document)
            types = {kind.__name__: kind for kind in message_types}
            self = cls._make(content["run_id"], content["records"], content["waiting"], types)
            _check_meaning(content["records"])
        except ValueError as error:
            raise DamagedData(f"the checkpoint cannot be read: {error}; export it again") from None
        return self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Checkpoint):
            return NotImplemented
        return (self.run_id, self._parts()) == (other.run_id, contents_of(other))

    def __hash__(self) -> int:
        return hash(self._run_id)

    def __repr__(self) -> str:
        return f"<Checkpoint of run {self._run_id!r}, {len(self.messages)} messages>"


def checkpoint_of(stored: Snapshot, types: MessageTypes, before: int | None = None) -> Checkpoint:
    run_id = stored.info.run_id
    records = restoring.lives_of(codec.records_in(whole_journal(stored), run_id))[-1]
    if before is not None:
        records = rewinding.before(records, before, run_id)
    folded = ledger.read(records, f"run {run_id!r}", types)
    checkpoint = Checkpoint._make(run_id, records, messages_in(stored.inbox.letters), types)
    vars(checkpoint)["_ledger"] = folded  # fills the cache
    return checkpoint


def contents_of(checkpoint: Checkpoint) -> tuple[list[Record], list[Record]]:
    """A fresh copy of its records and its waiting messages."""
    return checkpoint._parts()  # noqa: SLF001


def _check_meaning(records: list[Record]) -> None:
    """What neither the records' shapes nor their fold would notice."""
    draft = restoring.Draft(records, Now(0, 0), "")
    try:
        result_of(draft.checkpoint, "")
        state_of(draft.checkpoint, "", has_owner=False)
        restoring.fork(draft)  # closes all that is open, which a run's real records always allow
    except (IllegalEvent, LookupError, OverflowError, ValueError) as error:
        raise ValueError(f"its records do not fit together ({error!r:.80})") from None
