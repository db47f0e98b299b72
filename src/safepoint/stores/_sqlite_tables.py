"""Loads and saves runs in SQLite's tables."""

import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from safepoint._errors import StoreError
from safepoint.machines import inbox, ownership
from safepoint.stores._database import LoadRequest, NoStore, Row, decode, encode
from safepoint.stores._protocol import Letter
from safepoint.stores._sqlite_file import SqliteFile
from safepoint.stores._sqlite_format import execute_when_free, is_busy
from safepoint.stores._sqlite_holder import HolderLock, is_alive

_RUN_COLUMNS = "key, holder, token, stamp, status, length, updated_at"
_SPAN = 2**32  # an entry's place is its run's key times this, plus its position


class _PerThread(threading.local):
    connection: sqlite3.Connection  # that of the transaction under way


class Tables:
    lease = 0
    poll_seconds = 0.01
    readers = 1
    can_extend = True

    def __init__(self, path: str) -> None:
        self.holder: int | None = None
        self._path = path
        self._lock: HolderLock | None = None
        self._thread = _PerThread()
        self._file = SqliteFile(path)
        self._news_seen = 0

    @contextmanager
    def transaction(
        self, *, write: bool = False, create: bool = False, flush: bool = True
    ) -> Iterator[None]:
        with self._file.use(write=write, create=create) as connection:
            connection.set_flushing(flush)
            sql = self._thread.connection = connection.sql
            try:
                execute_when_free(sql, "BEGIN IMMEDIATE" if write else "BEGIN")
                if not write:  # the first read takes the snapshot, and may have to wait
                    execute_when_free(sql, "PRAGMA user_version")
                yield
                sql.execute("COMMIT")
            finally:
                if sql.in_transaction:
                    sql.execute("ROLLBACK")

    def register(self, wake: Callable[[], None], held_keys: Callable[[], list[int]]) -> int:
        self._check_lock()
        if self._lock is None:
            self._lock = HolderLock(self._path)
            self.holder = self._lock.holder
        return self._lock.holder

    def load(self, requests: Mapping[str, LoadRequest]) -> dict[str, Row]:
        alive: dict[int, bool] = {}
        return {run_id: self._load(run_id, request, alive) for run_id, request in requests.items()}

    def save(self, rows: Sequence[Row]) -> set[str]:
        for row in rows:
            if row.is_empty():
                self._erase(row)
            else:
                self._save(row)
        return set()

    def extend(self, row: Row, key: int, entry: bytes) -> bool:
        position = row.length - 1
        guard = (key, self.holder, row.owner_state.token, row.stamp, position)
        with self._file.use(write=True) as connection:
            connection.set_flushing(True)
            before = connection.sql.total_changes
            try:
                connection.sql.execute(
                    "INSERT INTO next_entry VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                    (*guard, key * _SPAN + position, zlib.crc32(entry), entry),
                )
            except sqlite3.OperationalError as error:
                if not is_busy(error):
                    raise
            return connection.sql.total_changes != before

    def entries(self, key: int, start: int, end: int) -> list[tuple[int, bytes]]:
        return self._all(
            "SELECT checksum, body FROM entries WHERE place >= ? AND place < ? ORDER BY place",
            key * _SPAN + start,
            key * _SPAN + end,
        )

    def all_rows(self) -> list[Row]:
        alive: dict[int, bool] = {}
        found = self._all(f"SELECT name, {_RUN_COLUMNS} FROM runs WHERE length ORDER BY key DESC")
        return [self._probed(_row(decode(name), *columns), alive) for name, *columns in found]

    def save_checkpoint(self, name: bytes, checksum: int, document: bytes) -> None:
        self._all("REPLACE INTO checkpoints VALUES (?, ?, ?)", name, checksum, document)

    def load_checkpoint(self, name: bytes) -> tuple[int, bytes] | None:
        found = self._all("SELECT checksum, body FROM checkpoints WHERE name = ?", name)
        return found[0] if found else None

    def checkpoints(self) -> list[bytes]:
        return [name for (name,) in self._all("SELECT name FROM checkpoints")]

    def delete_checkpoint(self, name: bytes) -> bool:
        statement = "DELETE FROM checkpoints WHERE name = ?"
        return self._thread.connection.execute(statement, (name,)).rowcount > 0

    def changed_keys(self) -> list[int]:
        self._check_lock()
        try:
            with self._file.use(write=False, seconds=0) as connection:
                found = connection.sql.execute(
                    "SELECT key, news FROM runs WHERE holder = ? AND news > ? ORDER BY news",
                    (self.holder, self._news_seen),
                ).fetchall()
        except (StoreError, NoStore):  # the next poll asks again, and the next write reports it
            return []
        if found:
            self._news_seen = found[-1][1]
        return [key for key, _ in found]

    def close(self) -> None:
        if self._lock is not None:
            self._lock.release()
        self._file.close()

    def _check_lock(self) -> None:
        if self._lock is not None and self._lock.is_removed():
            self._lock.release()
            self._lock = self.holder = None

    def _all(self, statement: str, *values: Any) -> list[Any]:
        return self._thread.connection.execute(statement, values).fetchall()

    def _load(self, run_id: str, request: LoadRequest, alive: dict[int, bool]) -> Row:
        found = self._all(f"SELECT {_RUN_COLUMNS} FROM runs WHERE name = ?", encode(run_id))
        if not found:
            return Row(run_id, floor=self._all("SELECT floor FROM store")[0][0])
        row = _row(run_id, *found[0])
        if (row.owner_state.token, row.stamp) == request.known:
            row.waiting = {letter.id: letter for letter in request.letters}
        else:
            for name, queue, body, token in self._all(
                f"SELECT name, queue, {'body' if request.bodies else 'NULL'}, token FROM letters "
                "WHERE run = ? AND phase = 'waiting' ORDER BY stamp",
                row.key,
            ):
                row.waiting[decode(name)] = Letter(decode(name), queue, body or b"", token)
        for letter_id in request.letter_ids:
            for (phase,) in self._all(
                "SELECT phase FROM letters WHERE run = ? AND name = ? AND phase != 'waiting'",
                row.key,
                encode(letter_id),
            ):
                row.gone[letter_id] = inbox.Phase(phase)
        return self._probed(row, alive)

    def _probed(self, row: Row, alive: dict[int, bool]) -> Row:
        holder = row.holder
        if holder is not None and holder != self.holder:
            if holder not in alive:
                alive[holder] = is_alive(self._path, holder)
            if not alive[holder]:
                row.disown(ownership.Die())
        return row

    def _save(self, row: Row) -> None:
        connection = self._thread.connection
        if row.key is None:
            row.key = connection.execute(
                "INSERT INTO runs (name, holder, token, stamp, status, length, updated_at) "
                "VALUES (?, ?, ?, ?, ?, ?, ?)",
                (encode(row.run_id), *row.head(), row.length, row.updated_at),
            ).lastrowid
        elif row.head() != row.loaded:
            connection.execute(
                "UPDATE runs SET holder = ?, token = ?, stamp = ?, status = ?, length = ?, "
                "updated_at = ? WHERE key = ?",
                (*row.head(), row.length, row.updated_at, row.key),
            )
        else:  # leaves the index's page clean
            connection.execute(
                "UPDATE runs SET length = ?, updated_at = ? WHERE key = ?",
                (row.length, row.updated_at, row.key),
            )
        if row.key is None:
            raise StoreError(f"{self._path} gave no key for run {row.run_id!r}")
        for position, checksum, body in row.new_entries():
            place = row.key * _SPAN + position
            connection.execute("INSERT INTO entries VALUES (?, ?, ?)", (place, checksum, body))
        if row.changes:
            letters = [(row.key, *letter) for letter in row.changed_letters()]
            connection.executemany("REPLACE INTO letters VALUES (?, ?, ?, ?, ?, ?, ?)", letters)
            if row.holder_to_notify(self.holder) is not None:
                self._all("UPDATE store SET news = news + 1")
                self._all("UPDATE runs SET news = (SELECT news FROM store) WHERE key = ?", row.key)

    def _erase(self, row: Row) -> None:
        if row.key is not None:
            first = row.key * _SPAN
            self._all("DELETE FROM entries WHERE place >= ? AND place < ?", first, first + _SPAN)
            self._all("DELETE FROM letters WHERE run = ?", row.key)
            self._all("DELETE FROM runs WHERE key = ?", row.key)
            self._all("UPDATE store SET floor = max(floor, ?)", row.owner_state.token)


def _row(run_id: str, key: int, holder: int | None, token: int, *rest: Any) -> Row:
    return Row(run_id).restore(key, holder, ownership.State(ownership.Phase.LOCKED, token), *rest)
