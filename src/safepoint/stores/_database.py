"""What the SQLite and PostgreSQL stores ask of their databases: to load rows and to save them.

A run's row names a *holder*: one open store, which shows that it is alive by a single lock or
lease, however many runs it owns.
"""

import os
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from safepoint._errors import StoreError
from safepoint.stores._encoding import verified_entries
from safepoint.stores._following import FollowRequest, LiveWrite, Update
from safepoint.stores._paging import Label, PageQuery
from safepoint.stores._row import LoadRequest, Row
from safepoint.stores._serving import Labels


class NoStore(Exception):
    """The store has not been made yet, so it holds nothing."""


class Unavailable(StoreError):
    """The database did not answer. Trying again at once is useless, and may repeat a write."""


class RowsLocked(StoreError):
    """Nothing was saved, because another client has kept the rows of these runs locked."""

    run_ids: Container[str] = ()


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

    def follow(self, requests: Sequence[FollowRequest]) -> dict[int, Update]:
        """By place in `requests`, for those with pieces, or a pulse other than their mark's."""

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


def new_holder_id() -> int:
    """Random, and within a database's signed 64-bit integer."""
    return int.from_bytes(os.urandom(8)) >> 1


def read_entries(database: Database, row: Row, after: int) -> list[bytes]:
    after = max(after, 0)
    if row.key is None or after >= row.length:
        return []
    found = database.entries(row.key, after, row.length)
    return verified_entries(row.run_id, found, row.length - after)
