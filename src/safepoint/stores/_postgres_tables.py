"""Loads and saves runs in PostgreSQL: one statement reads, and one compares and swaps."""

import json
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from hashlib import sha256
from typing import Any

import psycopg

from safepoint.machines import inbox, ownership
from safepoint.stores import _postgres_sql as sql
from safepoint.stores._database import Row, Want, check_format, decode, encode
from safepoint.stores._postgres_connection import Line, Server
from safepoint.stores._postgres_lease import Lease
from safepoint.stores._protocol import Letter


class _PerThread(threading.local):
    line: Line


class Tables:
    poll_seconds = 60.0
    readers = 3
    can_extend = False

    def __init__(self, server: Server, lease: float) -> None:
        self.lease = round(lease * 1000)
        self._server = server
        self._lease: Lease | None = None
        self._thread = _PerThread()
        self._pool: list[Line] = []
        self._is_made = False

    @property
    def holder(self) -> int | None:
        return None if self._lease is None else self._lease.holder

    @contextmanager
    def transaction(
        self, *, write: bool = False, create: bool = False, flush: bool = True
    ) -> Iterator[None]:
        if not hasattr(self._thread, "line"):
            self._thread.line = Line(self._server)
            self._pool.append(self._thread.line)
        try:
            if not self._is_made:
                self._make()
            yield
        except psycopg.Error as error:
            raise self._server.explain(error) from error

    def enlist(self, wake: Callable[[], None]) -> int:
        while (holder := self.holder) is None:
            self._ask("SELECT 1")
            self._lease = Lease(self._server, self._thread.line, self.lease / 1000, wake)
            if self.holder is None:
                raise psycopg.OperationalError("it answers more slowly than the lease lasts")
        return holder

    def load(self, wants: Mapping[str, Want]) -> dict[str, Row]:
        run_ids = list(wants)
        asked = [
            {
                "place": place,
                "hash": _hash(run_id),
                "bodies": want.bodies,
                "token": want.known[0],
                "stamp": want.known[1],
            }
            for place, (run_id, want) in enumerate(wants.items())
        ]
        rows: dict[str, Row] = {}
        for place, now, floor, *run, name, queue, body, token in self._ask(
            sql.LOAD, wants=json.dumps(asked)
        ):
            run_id = run_ids[place]
            if run_id not in rows:
                rows[run_id] = _row(Row(run_id, floor, now), *run)
            if name is not None:
                rows[run_id].waiting[decode(name)] = Letter(decode(name), queue, body, token)
        for run_id, row in rows.items():
            want = wants[run_id]
            if (row.hold.token, row.stamp) == want.known:
                row.waiting = {letter.id: letter for letter in want.letters}
            row.disown(ownership.Tick(row.now))
        self._load_gone([(rows[r], i) for r, want in wants.items() for i in want.letter_ids])
        return rows

    def save(self, rows: Sequence[Row]) -> set[str]:
        stored = sorted((row for row in rows if row.key is not None), key=lambda row: row.key or 0)
        new = {encode(row.run_id): row for row in rows if row.key is None and not row.is_void()}
        if not (stored or new):
            return set()
        bodies = bytearray()

        def packed(body: bytes | None) -> dict[str, int]:
            if body is None:
                return {}
            bodies.extend(body)
            return {"start": len(bodies) - len(body) + 1, "size": len(body)}

        entries, letters = [], []
        for row in stored:
            if row.is_void():
                continue
            for position, checksum, body in row.new_entries():
                entries.append(
                    dict(run=row.key, position=position, checksum=checksum, **packed(body))
                )
            for name, phase, stamp, queue, token, body in row.changed_letters():
                letter = {"name": name.hex(), "phase": phase, "stamp": stamp, "queue": queue}
                letters.append(dict(letter, run=row.key, token=token, **packed(body)))
        new_runs = [
            {"name": name.hex(), "holder": row.holder, "token": row.hold.token}
            for name, row in sorted(new.items())
        ]
        me = self.holder
        values = {
            "runs": json.dumps([_swap(row, me) for row in stored]),
            "new_runs": json.dumps(new_runs),
            "entries": json.dumps(entries),
            "letters": json.dumps(letters),
            "bodies": bodies,
        }
        saved = set()
        for key, name, _ in self._swap_all(values):
            saved.add(key)
            if name is not None:
                new[name].key = key
        return {row.run_id for row in (*stored, *new.values()) if row.key not in saved}

    def extend(self, row: Row, key: int, entry: bytes) -> bool:
        return False

    def entries(self, key: int, start: int, end: int) -> list[tuple[int, bytes]]:
        return self._ask(sql.ENTRIES, run=key, start=start, end=end)

    def all_rows(self) -> list[Row]:
        rows = [
            _row(Row(decode(name), 0, now), *run) for name, now, *run in self._ask(sql.ALL_RUNS)
        ]
        for row in rows:
            row.disown(ownership.Tick(row.now))
        return rows

    def save_checkpoint(self, name: bytes, checksum: int, document: bytes) -> None:
        self._ask(sql.SAVE_CHECKPOINT, name=name, checksum=checksum, body=document)

    def load_checkpoint(self, name: bytes) -> tuple[int, bytes] | None:
        found = self._ask(sql.LOAD_CHECKPOINT, name=name)
        return found[0] if found else None

    def checkpoints(self) -> list[bytes]:
        return [name for (name,) in self._ask(sql.CHECKPOINTS)]

    def delete_checkpoint(self, name: bytes) -> bool:
        self._ask("SELECT 1")  # replaces a broken connection, which the delete itself must not
        return bool(self._thread.line.once(sql.DELETE_CHECKPOINT, {"name": name}))

    def news(self) -> set[int] | None:
        return set() if self._lease is None else self._lease.news()

    def close(self) -> None:
        if self._lease is not None:
            self._lease.end()
        for line in self._pool:
            line.close()

    def _ask(self, statement: str, **values: Any) -> list[Any]:
        return self._thread.line.ask(statement, values)

    def _swap_all(self, values: Mapping[str, Any]) -> list[Any]:
        try:
            return self._thread.line.once(sql.SAVE, values)
        except psycopg.errors.LockNotAvailable:
            if not self._ask(sql.END_FROZEN, start=sql.SAVE_MARK):
                raise
            return []

    def _make(self) -> None:
        if not self._ask(sql.IS_MADE):
            self._thread.line.ask(sql.CREATE)
        check_format(self._ask(sql.READ_FORMAT)[0][0], f"the store at {self._server.name}")
        self._is_made = True

    def _load_gone(self, posted: list[tuple[Row, str]]) -> None:
        asked = [
            {"place": place, "run": row.key, "hash": _hash(letter_id)}
            for place, (row, letter_id) in enumerate(posted)
        ]
        for place, phase in self._ask(sql.LOAD_GONE, wants=json.dumps(asked)) if asked else ():
            row, letter_id = posted[place]
            row.gone[letter_id] = inbox.Phase(phase)


def _hash(name: str) -> str:
    return sha256(encode(name)).hexdigest()


def _row(
    row: Row,
    key: int | None,
    version: int,
    holder: int | None,
    token: int,
    expires: int,
    *rest: Any,
) -> Row:
    if key is None:
        return row
    row.version = version
    return row.restore(key, holder, ownership.State(ownership.Phase.LEASED, token, expires), *rest)


def _swap(row: Row, me: int | None) -> dict[str, Any]:
    """What a stored run must still be, and what it becomes."""
    same_owner = row.head()[:2] == row.loaded[:2]
    return {
        "key": row.key,
        "version": row.version,
        # A letter does not depend on the length, so a busy owner cannot starve its sender.
        "was_length": None if same_owner and not row.added else row.loaded_length,
        "until": row.hold.expires if same_owner and row.holder is not None else None,
        "next_version": row.version + (row.head() != row.loaded),
        "holder": row.holder,
        "token": row.hold.token,
        "stamp": row.stamp,
        "status": row.status,
        "added": len(row.added),
        "updated_at": row.updated_at if row.added else None,
        "void": row.is_void(),
        "tell": row.holder_to_tell(me),
    }
