"""Loads and saves runs in SQLite's tables."""

import json
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from safepoint._errors import StoreError
from safepoint.machines import inbox, ownership
from safepoint.stores import _sqlite_serving as serving
from safepoint.stores._database import NoStore
from safepoint.stores._encoding import decode, encode, labels_from
from safepoint.stores._following import FollowRequest, LiveWrite, Update, pieces_of
from safepoint.stores._paging import Label, PageQuery
from safepoint.stores._protocol import Letter
from safepoint.stores._row import LoadRequest, Row
from safepoint.stores._serving import Labels
from safepoint.stores._sqlite_file import SqliteFile
from safepoint.stores._sqlite_format import execute_when_free, is_busy
from safepoint.stores._sqlite_holder import HolderLock, is_alive

_HELD = "holder, token, stamp, length"
_LISTED = "status, updated_at, agent, phase, wake, sent, scheduled_at, due"
_SPAN = 2**32  # an entry's place is its run's key times this, plus its position


class _PerThread(threading.local):
    connection: sqlite3.Connection  # that of the transaction under way
    prefix: str  # what its queries start with


class SqliteDatabase:
    lease = 0
    poll_seconds = 0.01
    late_commit_seconds = 0.0
    readers = 1
    can_extend = True

    def __init__(self, path: str) -> None:
        self.holder: int | None = None
        self._path = path
        self._lock: HolderLock | None = None
        self._thread = _PerThread()
        self._file = SqliteFile(path)
        self._news_seen = 0  # the highest `news` that a poll has found
        self._is_upgraded = False
        self._dead: set[int] = set()  # holders, which never come back

    @contextmanager
    def transaction(
        self, *, write: bool = False, create: bool = False, flush: bool = True
    ) -> Iterator[None]:
        with self._file.use(write=write, create=create) as connection:
            connection.set_flushing(flush)
            sql = self._thread.connection = connection.sql
            was_upgraded = self._is_upgraded  # before the snapshot, which must not be older
            try:
                execute_when_free(sql, "BEGIN IMMEDIATE" if write else "BEGIN")
                if not write:  # the first read takes the snapshot, and may have to wait
                    execute_when_free(sql, "PRAGMA user_version")
                self._thread.prefix = "" if was_upgraded else self._upgrade(sql, write)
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
        found = self._query(
            f"SELECT name, {serving.RUN} FROM runs r WHERE length ORDER BY key DESC"
        )
        return [self._probed(_row(decode(name), *columns), alive) for name, *columns in found]

    def due(self, agent: str, now: int, limit: int) -> list[tuple[int, float, bytes]]:
        alive = json.dumps(list(self._live_holders()))
        return self._query(serving.DUE, agent=encode(agent), now=now, limit=limit, alive=alive)

    def page(self, query: PageQuery) -> list[tuple[Row, Labels]]:
        alive = self._live_holders()
        statement, values = serving.page(query, has_indexes=not self._thread.prefix)
        found = self._query(statement, **values, alive=json.dumps(list(alive)))
        return [
            (self._probed(_row(decode(name), *columns), alive), labels_from(json.loads(labels)))
            for name, labels, *columns in found
        ]

    def reach(self, query: PageQuery, label: Label) -> float | None:
        values = {"hash": label.hash(), "status": query.status, "time": query.before[0]}
        found = self._query(serving.reach(query.status), **values)
        return found[0][0] if found else None

    def labels(self, run_id: str) -> Labels | None:
        found = self._query(serving.LABELS_OF, name=encode(run_id))
        return labels_from(json.loads(found[0][0])) if found else None

    def save_live(self, writes: Sequence[LiveWrite]) -> None:
        dropped = [(key, token, encode(name)) for key, token, _, names in writes for name in names]
        pieces = [
            (key, token, number, encode(stream), start, encode(text))
            for key, token, numbered, _ in writes
            for number, (stream, start, text) in numbered
        ]
        parts = [part for each in serving.DROP_PIECES for part in serving.in_lists(each, dropped)]
        for statement, values in (*parts, *serving.in_lists(serving.ADD_PIECES, pieces)):
            self._all(statement, *values, self.holder)
        if self._all(serving.COUNT_NEW_PIECES)[0][0] > serving.MOST_NEW_PIECES:
            for statement in serving.FILE_NEW_PIECES:
                self._all(statement)

    def follow(self, requests: Sequence[FollowRequest]) -> dict[int, Update]:
        alive = self._live_holders()
        holders = json.dumps(list(alive))
        asked = [
            (
                place,
                request.mark.key or self._key_of(request.run_id),
                request.mark.pulse,
                *request.last_piece(),
            )
            for place, request in enumerate(requests)
        ]
        updates = {}
        for statement, values in serving.in_lists(self._thread.prefix + serving.FOLLOW, asked):
            ((found,),) = self._all(statement, holders, *values)
            for place, pulse, older, newer in json.loads(found):
                request = requests[place]
                row, entries = (
                    (None, []) if pulse == request.mark.pulse else self._followed(request, alive)
                )
                pieces = pieces_of((older or []) + (newer or []), request.mark)
                updates[place] = Update(pulse, row, entries, *pieces)
        return updates

    def save_ledger(self, key: int, token: int, body: bytes) -> None:
        self._all(serving.SAVE_LEDGER, body, key, token, self.holder)

    def load_ledger(self, run_id: str) -> bytes | None:
        found = self._query(serving.LOAD_LEDGER, name=encode(run_id))
        return found[0][0] if found else None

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
        try:
            self._check_lock()
            with self._file.use(write=False, seconds=0) as connection:
                found = connection.sql.execute(
                    "SELECT key, news FROM runs WHERE holder = ? AND news > ? ORDER BY news",
                    (self.holder, self._news_seen),
                ).fetchall()
        except (StoreError, NoStore, OSError):  # the next poll asks again, and a write reports it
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
            lock, self._lock, self.holder = self._lock, None, None
            lock.release()

    def _all(self, statement: str, *values: Any) -> list[Any]:
        return self._thread.connection.execute(statement, values).fetchall()

    def _query(self, statement: str, /, **values: Any) -> list[Any]:
        """For a statement that needs what the upgrade adds."""
        return self._thread.connection.execute(self._thread.prefix + statement, values).fetchall()

    def _upgrade(self, sql: sqlite3.Connection, write: bool) -> str:
        """Only a write changes the file. Returns the prefix for this transaction's queries."""
        if sql.execute(serving.IS_UPGRADED).fetchall():
            self._is_upgraded = True
        elif not write:
            return serving.AS_UPGRADED
        else:
            for statement in serving.UPGRADE:
                sql.execute(statement)
        return ""

    def _key_of(self, run_id: str) -> int | None:
        found = self._all("SELECT key FROM runs WHERE name = ?", encode(run_id))
        return found[0][0] if found else None

    def _followed(
        self, request: FollowRequest, alive: dict[int, bool]
    ) -> tuple[Row, list[tuple[int, bytes]]]:
        statement = f"SELECT birth, {serving.RUN} FROM runs r WHERE name = :name"
        for birth, key, *columns in self._query(statement, name=encode(request.run_id)):
            row = self._probed(_row(request.run_id, key, *columns), alive)
            row.birth = birth
            return row, self.entries(
                key, request.mark.length, row.length
            ) if request.content else []
        return Row(request.run_id), []

    def _load(self, run_id: str, request: LoadRequest, alive: dict[int, bool]) -> Row:
        found = self._query(
            f"SELECT {serving.RUN} FROM runs r WHERE name = :name", name=encode(run_id)
        )
        if not found:
            return Row(run_id, floor=self._all("SELECT floor FROM store")[0][0])
        row = _row(run_id, *found[0])
        if not request.fill_inbox(row):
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
        if row.holder is not None and not self._is_alive(row.holder, alive):
            row.disown(ownership.Die())
        return row

    def _is_alive(self, holder: int, alive: dict[int, bool]) -> bool:
        """`alive` keeps the answers, so that they agree within one transaction."""
        if holder not in alive:
            alive[holder] = holder == self.holder or (
                holder not in self._dead and is_alive(self._path, holder)
            )
            if not alive[holder]:
                self._dead.add(holder)
        return alive[holder]

    def _live_holders(self) -> dict[int, bool]:
        holders = json.loads(self._all(serving.HOLDERS)[0][0])
        return {holder: True for holder in holders if self._is_alive(holder, {})}

    def _save(self, row: Row) -> None:
        connection = self._thread.connection
        held = (row.holder, row.owner_state.token, row.stamp, row.length)
        # An index is written whenever one of its columns is set, even to the same value.
        if row.key is None:
            row.key = connection.execute(
                f"INSERT INTO runs (name, {_HELD}, {_LISTED}) VALUES (?{', ?' * 12})",
                (encode(row.run_id), *held, row.status, row.updated_at, *row.schedule_columns()),
            ).lastrowid
        elif row.has_new_listing():
            connection.execute(
                f"UPDATE runs SET ({_HELD}, {_LISTED}) = (?{', ?' * 11}) WHERE key = ?",
                (*held, row.status, row.updated_at, *row.schedule_columns(), row.key),
            )
        elif row.has_new_head():
            self._all(f"UPDATE runs SET ({_HELD}) = (?, ?, ?, ?) WHERE key = ?", *held, row.key)
        else:
            self._all("UPDATE runs SET length = ? WHERE key = ?", row.length, row.key)
        if row.key is None:
            raise StoreError(f"{self._path} gave no key for run {row.run_id!r}")
        for position, checksum, body in row.new_entries():
            place = row.key * _SPAN + position
            connection.execute("INSERT INTO entries VALUES (?, ?, ?)", (place, checksum, body))
        for label in row.new_labels():
            values = (row.key, *label, row.status, row.updated_at)
            connection.execute("REPLACE INTO labels VALUES (?, ?, ?, ?, ?, ?)", values)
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
