"""`Checkpoint`: a run as one JSON document (K2, K5, K7). spec/checkpoint.md gives the format.

It holds the run's records and its waiting messages, and nothing derived from them. So the ledger's
fold checks it, and no part of a run's state can be left out.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from safepoint._api.results import Question, loop_snapshot, open_questions, result_of
from safepoint._api.waiting import WaitingMessage, as_message, waiting_in
from safepoint._engine.ledger import FORMAT, Ledger, MessageTypes, fold, records_in
from safepoint._errors import DamagedData, Refused
from safepoint._journal import codec, portable
from safepoint._messages import Message, Usage
from safepoint._runtime.conversation import Record, total_usage
from safepoint._runtime.draft import Draft
from safepoint.machines import IllegalEvent, inbox
from safepoint.stores._protocol import Snapshot

if TYPE_CHECKING:
    from pydantic import BaseModel

TYPE = "safepoint.checkpoint"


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

    @classmethod
    def _of(cls, snapshot: Snapshot, types: MessageTypes) -> Self:
        run_id = snapshot.info.run_id
        records = lives_of(records_in(snapshot.entries, run_id))[-1]
        self = cls._make(run_id, records, waiting_in(snapshot.inbox), types)
        self._ledger = fold(records, f"run {run_id!r}", types)
        return self

    def _parts(self) -> tuple[list[Record], list[Record]]:
        """A fresh copy of the records and the waiting messages."""
        records, waiting = codec.decode(self._content, "the checkpoint")
        return records, waiting

    @cached_property
    def _ledger(self) -> Ledger:
        return fold(self._parts()[0], "the checkpoint", self._types)

    @property
    def run_id(self) -> str:
        """Of the run that it was taken from."""
        return self._run_id

    @property
    def instructions(self) -> str | None:
        return self._ledger.root.instructions

    @property
    def provider(self) -> str:
        """Of the root's model. Empty if the model names none."""
        return self._ledger.root.model.provider

    @property
    def model(self) -> str:
        """The name of the root's model. Empty if the run is queued, and has never begun."""
        return self._ledger.root.model.name

    @property
    def messages(self) -> list[Message]:
        return self._ledger.root.history()

    @property
    def waiting(self) -> list[WaitingMessage]:
        """The messages of both queues, oldest first."""
        return [as_message(one, self._types) for one in self._parts()[1]]

    @property
    def data(self) -> dict[str, Any]:
        """A copy of the host's JSON."""
        copy: dict[str, Any] = codec.decode(codec.encode(self._ledger.data), "data")
        return copy

    @property
    def usage(self) -> Usage:
        return total_usage(self._ledger.root.subtree_spent())

    @property
    def questions(self) -> list[Question]:
        return open_questions(self._ledger)

    @property
    def loop(self) -> dict[str, Any] | None:
        """The managed loop's snapshot, if one has started."""
        return loop_snapshot(self._ledger)

    def to_json(self) -> str:
        """The document. It is ASCII, and at most 128 MiB."""
        records, waiting = self._parts()
        head = portable.escape({"type": TYPE, "version": FORMAT, "run_id": self._run_id})
        body = portable.escape({"records": records, "waiting": waiting})
        text = portable.dumps(head | {"digest": portable.digest(head | body)} | body)
        if len(text) > portable.MAX_BYTES:
            raise Refused(
                f"this checkpoint is larger than {portable.MAX_BYTES >> 20} MiB as JSON; "
                "pass the Checkpoint itself to restore or fork"
            )
        return text

    @classmethod
    def from_json(
        cls, document: str | bytes, *, message_types: "Iterable[type[BaseModel]]" = ()
    ) -> Self:
        """Read a document, or raise `DamagedData` with the cause."""
        if not isinstance(document, str | bytes):
            raise TypeError(f"a document must be str or bytes, not {type(document).__name__}")
        try:
            content = _verified(portable.loads(document))
            types = {kind.__name__: kind for kind in message_types}
            self = cls._make(content["run_id"], content["records"], content["waiting"], types)
            _check_meaning(content)
        except ValueError as error:
            raise DamagedData(f"the checkpoint cannot be read: {error}; export it again") from None
        return self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Checkpoint):
            return NotImplemented
        return (self._run_id, self._parts()) == (other._run_id, other._parts())

    def __hash__(self) -> int:
        return hash(self._run_id)

    def __repr__(self) -> str:
        return f"<Checkpoint of run {self._run_id!r}, {len(self.messages)} messages>"


def lives_of(records: Iterable[Record]) -> list[list[Record]]:
    """A journal, cut at each "restore". The last part alone makes the run's state."""
    lives: list[list[Record]] = [[]]
    for record in records:
        if record.get("k") == "restore":
            lives.append([])
        else:
            lives[-1].append(record)
    return [life for life in lives if life] or [[]]


def _verified(escaped: Any) -> Record:
    from safepoint._journal import shapes as records

    if not isinstance(escaped, dict) or escaped.get("type") != TYPE:
        raise ValueError(f'it is not a checkpoint, whose "type" is "{TYPE}"')
    version = escaped.get("version")
    if type(version) is int and version > FORMAT:
        raise DamagedData(
            f"the checkpoint has version {version!s:.20}, and this safepoint reads version "
            f"{FORMAT}; upgrade safepoint"
        )
    content: Record = portable.unescape(escaped)
    if escaped.pop("digest", None) != portable.digest(escaped):
        raise ValueError("it was edited or damaged, for its digest does not match")
    records.check("checkpoint", content)
    return content


def _check_meaning(content: Record) -> None:
    """What neither the records' shapes nor their fold would notice."""
    from safepoint._api.state import state_of

    draft = Draft(content["records"], content["waiting"], {})
    ledger = draft.ledger
    kinds = [record["k"] for record in content["records"]]
    if "restore" in kinds or kinds.count("run") != 1:
        raise ValueError("its records are not those of one run")
    if not content["run_id"].strip():
        raise ValueError("its run_id is blank")
    waiting = content["waiting"]
    if len({one["id"] for one in waiting}) != len(waiting):
        raise ValueError("two waiting messages have one id")
    if len(waiting) > inbox.MAX_WAITING or any(
        len(codec.encode(one["body"])) > inbox.MAX_BYTES for one in waiting
    ):
        raise ValueError("its waiting messages are past an inbox's limits")
    try:
        result_of(ledger, "")
        state_of(ledger, "", has_owner=False)
        draft.seal_as_fork()  # closes all that is open, which a run's real records always allow
    except (IllegalEvent, LookupError, OverflowError, ValueError) as error:
        raise ValueError(f"its records do not fit together ({error!r:.80})") from None
