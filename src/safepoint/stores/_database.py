"""What the SQLite and PostgreSQL stores ask of their databases: to load rows and to save them.

A run's row names a *holder*: one open store, which shows that it is alive by a single lock or
lease, however many runs it owns.
"""

import zlib
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

from safepoint._errors import DamagedData, StoreError
from safepoint.machines import ownership, schedule
from safepoint.stores._live import Mark
from safepoint.stores._paging import Label, PageQuery
from safepoint.stores._protocol import Letter
from safepoint.stores._record import LetterChange, RunRecord
from safepoint.stores._serving import Labels, Piece

FORMAT = 1
_PIECES = 2**40  # a mark's piece is its claim's token times this, plus its number


class NoStore(Exception):
    """The store has not been made yet, so it holds nothing."""


class Unavailable(StoreError):
    """The database did not answer. Trying again at once is useless, and may repeat a write."""


class RowsLocked(StoreError):
    """Nothing was saved, because another client has kept the rows of these runs locked."""

    run_ids: Container[str] = ()


@dataclass(slots=True)
class LoadRequest:
    """How much of a run's inbox to load with its row."""

    bodies: bool = False
    letter_ids: list[str] = field(default_factory=list)  # about to be posted
    known: tuple[int, int] = (-1, -1)  # at this token and stamp, the waiting letters are these:
    letters: Sequence[Letter] = ()


class Row(RunRecord):
    """A record, with what a database needs to save it."""

    __slots__ = (
        "added",
        "birth",
        "floor",
        "holder",
        "key",
        "loaded",
        "loaded_length",
        "now",
        "sealed",
        "version",
    )
    changes: dict[str, LetterChange]

    def __init__(self, run_id: str, floor: int = 0, now: int = 0) -> None:
        super().__init__(run_id)
        self.changes = {}
        self.floor = floor  # the highest token of any deleted run
        self.now = now
        self.key: int | None = None  # None until it is in the database
        self.holder: int | None = None
        self.version = 0
        self.birth = 0  # tells it from a deleted run that had its key
        self.added: list[bytes] = []
        self.sealed = False  # it is new or its owner has changed: further work awaits a commit
        self.loaded, self.loaded_length = self.head(), self.length

    def restore(self, key: int, holder: int | None, hold: ownership.State, *rest: Any) -> "Row":
        """Fill in a stored run: `rest` is its columns from `stamp` to `scheduled_at`."""
        self.key, self.holder = key, holder
        self.owner_state = hold if holder is not None else ownership.State(token=hold.token)
        self.stamp, self.status, self.length, self.updated_at, agent, phase, wake, sent, at = rest
        if agent is not None:
            self.agent = decode(agent)
            # Otherwise a release that knows no schedules has run it since, and perhaps been
            # stopped. A host then leaves it alone until the next send.
            is_current = at == self.updated_at
            stored = schedule.State(schedule.Phase(phase), wake, sent)
            self.schedule = stored if is_current else schedule.State(schedule.Phase.RESTING)
        self.loaded, self.loaded_length = self.head(), self.length
        return self

    def head(self) -> tuple[int | None, int, int, tuple[str, float, str | None, schedule.State]]:
        """All that a decision rests on, but the length, which only the owner changes."""
        listed = self.status, self.updated_at, self.agent, self.schedule
        return self.holder, self.owner_state.token, self.stamp, listed

    def schedule_columns(self) -> tuple[Any, ...]:
        """Its `agent`, `phase`, `wake`, `sent`, `scheduled_at` and `due`."""
        if self.agent is None:
            return (None,) * 6
        phase, wake, sent = self.schedule
        due = schedule.due_at(self.schedule)
        return encode(self.agent), phase.value, wake, sent, self.updated_at, due

    def disown(self, event: ownership.Release | ownership.Die | ownership.Tick) -> bool:
        ended = super().disown(event)
        if ended:
            self.holder = None
        return ended

    def is_empty(self) -> bool:
        """With no entry and no owner, the row is not kept."""
        return not self.length and self.holder is None

    def is_changed(self) -> bool:
        return bool(self.added) or self.head() != self.loaded or bool(self.labels)

    def holder_to_notify(self, me: int | None) -> int | None:
        """Another store that held the run when it was loaded, and must hear of this change."""
        return self.loaded[0] if self.loaded[0] != me else None

    def new_entries(self) -> list[tuple[int, int, bytes]]:
        """Each as its position, its checksum and its bytes."""
        first = self.length - len(self.added)
        return [(at, zlib.crc32(body), body) for at, body in enumerate(self.added, first)]

    def changed_letters(self) -> list[tuple[Any, ...]]:
        """Each as its id, phase, stamp, queue, token and body."""
        return [
            (
                encode(letter_id),
                phase.value,
                stamp,
                *((letter.queue, letter.token, letter.body) if letter else (None, None, None)),
            )
            for letter_id, (phase, stamp, letter) in self.changes.items()
        ]

    def new_labels(self) -> list[tuple[bytes, bytes, str]]:
        """Each as its name, value and hash."""
        return [
            (encode(name), encode(value), Label(name, value).hash())
            for name, value in self.labels.items()
        ]


class LiveWrite(NamedTuple):
    """The streams of one claim. Those in `dropped` go, and `pieces` has none of theirs."""

    key: int
    token: int
    pieces: list[tuple[int, Piece]]  # numbered within the claim
    dropped: list[str]


class Ask(NamedTuple):
    run_id: str
    mark: Mark
    content: bool

    def last_piece(self) -> tuple[int | None, int | None]:
        """Its token and number. None if no pieces are wanted, as nothing is greater than null."""
        return divmod(self.mark.piece, _PIECES) if self.content else (None, None)


class Update(NamedTuple):
    """All as it was at one instant."""

    pulse: Hashable
    row: Row | None  # None if the pulse is the mark's
    entries: Sequence[tuple[int, bytes]]
    pieces: list[Piece]
    last_piece: int


def pieces_of(found: list[list[Any]], mark: Mark) -> tuple[list[Piece], int]:
    """From each piece's token, number, stream, start and body, with the texts in hexadecimal."""
    if not found:
        return [], mark.piece
    found.sort()
    pieces = [Piece(unhex(stream), start, unhex(body)) for _, _, stream, start, body in found]
    return pieces, found[-1][0] * _PIECES + found[-1][1]


class Database(Protocol):
    """The `transaction` block turns the driver's errors into `StoreError`s."""

    lease: int
    """In the unit of `Row.now`. Zero for a lock."""
    poll_seconds: float
    """How often to ask for `changed_keys`, unless the database calls `wake` itself."""
    late_commit_seconds: float
    """For how long after its error a save may still commit."""
    readers: int
    can_extend: bool

    @property
    def holder(self) -> int | None:
        """This store's id, while its lock or lease lasts."""

    def transaction(
        self, *, write: bool = False, create: bool = False, flush: bool = True
    ) -> AbstractContextManager[None]:
        """Surrounds each use of the methods below. Without `create`, may raise `NoStore`."""

    def register(self, wake: Callable[[], None], held_keys: Callable[[], list[int]]) -> int:
        """Take the lock or the lease if need be, and return `holder`.

        Any thread may call `wake` when `changed_keys` has something to say, and `held_keys` to
        learn which runs the store owns.
        """

    def load(self, requests: Mapping[str, LoadRequest]) -> dict[str, Row]:
        """A row for every id, already told of its owner's death or of the time."""

    def save(self, rows: Sequence[Row]) -> set[str]:
        """Save each row whole or not at all. Returns the ids that must be loaded again."""

    def extend(self, row: Row, key: int, entry: bytes) -> bool:
        """Save and flush the row's last entry, if that is all in which the stored row differs.

        False if nothing was saved. No transaction; only if `can_extend`.
        """

    def entries(self, key: int, start: int, end: int) -> list[tuple[int, bytes]]:
        """Each as its checksum and its bytes."""

    def all_rows(self) -> list[Row]:
        """Every run that has an entry, without its letters."""

    def due(self, agent: str, now: int, limit: int) -> list[tuple[int, float, bytes]]:
        """The `due`, `updated_at` and `name` of unowned runs, among them the `limit` oldest."""

    def page(self, query: PageQuery) -> list[tuple[Row, Labels]]:
        """The rows have no letters."""

    def reach(self, query: PageQuery, label: Label) -> float | None:
        """For `PageQuery.rarest_first`."""

    def labels(self, run_id: str) -> Labels | None:
        """None if there is no such run."""

    def save_live(self, writes: Sequence[LiveWrite]) -> None:
        """Those of claims that this store still holds. Safe to repeat."""

    def follow(self, asks: Sequence[Ask]) -> dict[int, Update]:
        """By place in `asks`, for those with another pulse than their mark's, or with pieces."""

    def save_ledger(self, key: int, token: int, body: bytes) -> None:
        """In place of the run's last, if this store still holds that claim."""

    def load_ledger(self, run_id: str) -> bytes | None: ...

    def save_checkpoint(self, name: bytes, checksum: int, document: bytes) -> None: ...

    def load_checkpoint(self, name: bytes) -> tuple[int, bytes] | None: ...

    def checkpoints(self) -> list[bytes]: ...

    def delete_checkpoint(self, name: bytes) -> bool: ...

    def changed_keys(self) -> Iterable[int] | None:
        """The keys of held runs that others have written to; None for all. No transaction."""

    def close(self) -> None:
        """End the lock or lease, and close every connection. No transaction."""


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def unhex(digits: str) -> str:
    return bytes.fromhex(digits).decode("utf-8", "surrogatepass")


def labels_from(pairs: Iterable[Sequence[str]]) -> Labels:
    return {unhex(name): unhex(value) for name, value in sorted(map(tuple, pairs))}


def verified(checksum: int, body: bytes, what: str) -> bytes:
    if not isinstance(body, bytes) or zlib.crc32(body) != checksum:
        raise _wrong_checksum(what)
    return body


def _wrong_checksum(what: str) -> DamagedData:
    return DamagedData(f"{what} is damaged (its checksum is wrong): restore from a backup")


def read_entries(database: Database, row: Row, after: int) -> list[bytes]:
    after = max(after, 0)
    if row.key is None or after >= row.length:
        return []
    found = database.entries(row.key, after, row.length)
    return verified_entries(row.run_id, found, row.length - after)


def verified_entries(run_id: str, found: Sequence[tuple[int, bytes]], count: int) -> list[bytes]:
    what = f"the journal of run {run_id!r}"
    if len(found) != count:
        raise DamagedData(f"{what} is damaged (entries are missing): restore from a backup")
    bodies = list(map(itemgetter(1), found))
    with suppress(TypeError):  # a damaged body may be of any type
        if list(map(zlib.crc32, bodies)) == list(map(itemgetter(0), found)):
            return bodies
    raise _wrong_checksum(what)


def check_format(found: int, where: str) -> None:
    if found > FORMAT:
        raise DamagedData(
            f"{where} has format {found}, which is newer than this safepoint's "
            f"format {FORMAT}: upgrade safepoint"
        )
    if found < 1:
        raise DamagedData(f"{where} is damaged (it names no format): restore from a backup")
