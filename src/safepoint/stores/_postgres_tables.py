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
from safepoint.stores._database import LoadRequest, Row, check_format, decode, encode
from safepoint.stores._postgres_connection import Client, Server
from safepoint.stores._postgres_lease import Lease
from safepoint.stores._postgres_schema import migrate
from safepoint.stores._protocol import Letter


class _PerThread(threading.local):
    client: Client


class Tables:
    poll_seconds = 60.0
    readers = 3
    can_extend = False

    def __init__(self, server: Server, lease: float) -> None:
        self.lease = round(lease * 1000)
        self._server = server
        self._lease: Lease | None = None
        self._thread = _PerThread()
        self._pool: list[Client] = []
        self._is_set_up = False

    @property
    def holder(self) -> int | None:
        return None if self._lease is None else self._lease.holder

    @contextmanager
    def transaction(
        self, *, write: bool = False, create: bool = False, flush: bool = True
    ) -> Iterator[None]:
        if not hasattr(self._thread, "client"):
            self._thread.client = Client(self._server)
            self._pool.append(self._thread.client)
        try:
            if write:
                self._thread.client.require_primary()
            if not self._is_set_up:
                self._set_up()
            yield
        except psycopg.Error as error:
            if isinstance(error, psycopg.errors.ObjectNotInPrerequisiteState):
                self._is_set_up = False  # a migration may have found its table locked
            raise self._server.explain(error) from error

    def register(self, wake: Callable[[], None], held_keys: Callable[[], list[int]]) -> int:
        while (holder := self.holder) is None:
            self._fetch("SELECT 1")
            self._lease = Lease(
                self._server, self._thread.client, self.lease / 1000, wake, held_keys
            )
            if self.holder is None:
                raise psycopg.OperationalError("it answers more slowly than the lease lasts")
        return holder

    def load(self, requests: Mapping[str, LoadRequest]) -> dict[str, Row]:
        run_ids = list(requests)
        asked = [
            {
                "place": place,
                "hash": _hash(run_id),
                "bodies": request.bodies,
                "token": request.known[0],
                "stamp": request.known[1],
            }
            for place, (run_id, request) in enumerate(requests.items())
        ]
        rows: dict[str, Row] = {}
        for place, now, floor, *run, name, queue, body, token in self._fetch(
            sql.LOAD, requests=json.dumps(asked)
        ):
            run_id = run_ids[place]
            if run_id not in rows:
                rows[run_id] = _row(Row(run_id, floor, now), *run)
            if name is not None:
                rows[run_id].waiting[decode(name)] = Letter(decode(name), queue, body, token)
        for run_id, row in rows.items():
            request = requests[run_id]
            if (row.owner_state.token, row.stamp) == request.known:
                row.waiting = {letter.id: letter for letter in request.letters}
            row.disown(ownership.Tick(row.now))
        self._load_gone(
            [(rows[r], i) for r, request in requests.items() for i in request.letter_ids]
        )
        return rows

    def save(self, rows: Sequence[Row]) -> set[str]:
        stored = sorted((row for row in rows if row.key is not None), key=lambda row: row.key or 0)
        new = {encode(row.run_id): row for row in rows if row.key is None and not row.is_empty()}
        if not (stored or new):
            return set()
        entry_bodies, letter_bodies = bytearray(), bytearray()
        entries, letters = [], []
        for row in stored:
            if row.is_empty():
                continue
            for position, checksum, body in row.new_entries():
                entries.append(
                    dict(
                        run=row.key,
                        position=position,
                        checksum=checksum,
                        **_pack(entry_bodies, body),
                    )
                )
            for name, phase, stamp, queue, token, body in row.changed_letters():
                letter = {"name": name.hex(), "phase": phase, "stamp": stamp, "queue": queue}
                letters.append(dict(letter, run=row.key, token=token, **_pack(letter_bodies, body)))
        new_runs = [
            {"name": name.hex(), "holder": row.holder, "token": row.owner_state.token}
            for name, row in sorted(new.items())
        ]
        me = self.holder
        values = {
            "runs": json.dumps([_swap(row, me) for row in stored], ensure_ascii=False),
            "new_runs": json.dumps(new_runs),
            "entries": json.dumps(entries),
            "letters": json.dumps(letters),
            "entry_bodies": entry_bodies,
            "letter_bodies": letter_bodies,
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
        return self._fetch(sql.ENTRIES, run=key, start=start, end=end)

    def all_rows(self) -> list[Row]:
        rows = [
            _row(Row(decode(name), 0, now), *run) for name, now, *run in self._fetch(sql.ALL_RUNS)
        ]
        for row in rows:
            row.disown(ownership.Tick(row.now))
        return rows

    def save_checkpoint(self, name: bytes, checksum: int, document: bytes) -> None:
        self._fetch(sql.SAVE_CHECKPOINT, name=name, checksum=checksum, body=document)

    def load_checkpoint(self, name: bytes) -> tuple[int, bytes] | None:
        found = self._fetch(sql.LOAD_CHECKPOINT, name=name)
        return found[0] if found else None

    def checkpoints(self) -> list[bytes]:
        return [name for (name,) in self._fetch(sql.CHECKPOINTS)]

    def delete_checkpoint(self, name: bytes) -> bool:
        self._fetch("SELECT 1")  # replaces a broken connection, which the delete itself must not
        return bool(self._thread.client.execute(sql.DELETE_CHECKPOINT, {"name": name}))

    def changed_keys(self) -> set[int] | None:
        return set() if self._lease is None else self._lease.changed_keys()

    def close(self) -> None:
        if self._lease is not None:
            self._lease.end()
        for client in self._pool:
            client.close()

    def _fetch(self, statement: str, **values: Any) -> list[Any]:
        return self._thread.client.execute_retrying(statement, values)

    def _swap_all(self, values: Mapping[str, Any]) -> list[Any]:
        try:
            return self._thread.client.execute(sql.SAVE, values)
        except psycopg.errors.LockNotAvailable:
            if not self._fetch(sql.END_FROZEN, start=sql.SAVE_MARK):
                raise
            return []

    def _set_up(self) -> None:
        client = self._thread.client
        if not self._fetch(sql.IS_MADE):
            client.execute_retrying(sql.CREATE)
        check_format(self._fetch(sql.READ_FORMAT)[0][0], f"the store at {self._server.name}")
        connection = client.connection()
        if not connection.is_read_only:
            migrate(client.execute_retrying, self._server.schema(connection))
            self._is_set_up = True

    def _load_gone(self, posted: list[tuple[Row, str]]) -> None:
        asked = [
            {"place": place, "run": row.key, "hash": _hash(letter_id)}
            for place, (row, letter_id) in enumerate(posted)
        ]
        for place, phase in self._fetch(sql.LOAD_GONE, requests=json.dumps(asked)) if asked else ():
            row, letter_id = posted[place]
            row.gone[letter_id] = inbox.Phase(phase)


def _pack(bodies: bytearray, body: bytes | None) -> dict[str, int]:
    """Add a body to the one parameter that carries them all, and say where it stands."""
    if body is None:
        return {}
    bodies.extend(body)
    return {"start": len(bodies) - len(body) + 1, "size": len(body)}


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
        "until": row.owner_state.expires if same_owner and row.holder is not None else None,
        "next_version": row.version + (row.head() != row.loaded),
        "holder": row.holder,
        "token": row.owner_state.token,
        "stamp": row.stamp,
        "status": row.status,
        "added": len(row.added),
        "updated_at": row.updated_at if row.added else None,
        "void": row.is_empty(),
        "listener": row.holder_to_notify(me),
    }
