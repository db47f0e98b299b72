"""Loads and saves runs in PostgreSQL: one statement reads, and one compares and swaps."""

import json
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from typing import Any

import psycopg
from psycopg import errors

from safepoint._errors import StoreError
from safepoint.machines import inbox, ownership
from safepoint.stores import _postgres_serving as serving
from safepoint.stores import _postgres_sql as sql
from safepoint.stores._database import RowsLocked, Unavailable
from safepoint.stores._encoding import check_format, decode, encode, labels_from
from safepoint.stores._following import FollowRequest, LiveWrite, Update, pieces_of
from safepoint.stores._paging import Label, PageQuery
from safepoint.stores._postgres_connection import Client, Server, is_lost
from safepoint.stores._postgres_lease import Lease
from safepoint.stores._postgres_schema import migrate
from safepoint.stores._protocol import Letter
from safepoint.stores._row import LoadRequest, Row
from safepoint.stores._serving import Labels


class _PerThread(threading.local):
    client: Client


class PostgresDatabase:
    poll_seconds = 60.0
    late_commit_seconds = 3600.0  # well beyond the time for which TCP sends a lost packet again
    readers = 3
    can_extend = False

    def __init__(self, server: Server, lease: float) -> None:
        self.lease = round(lease * 1000)
        self._server = server
        self._lease: Lease | None = None
        self._thread = _PerThread()
        self._pool: list[Client] = []
        self._is_set_up = self._is_upgraded = False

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
            if not self._is_upgraded:  # another process may have done it
                self._look_for_upgrade()
            yield
        except psycopg.Error as error:
            if isinstance(error, errors.ObjectNotInPrerequisiteState):
                self._is_set_up = False  # a migration may have found its table locked
            failure = self._server.explain(error)
            if isinstance(error, errors.LockNotAvailable) and self._is_table_locked():
                failure = Unavailable(f"{failure}; another client has locked a table of the store")
            raise failure from error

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
        for place, now, floor, *run, name, queue, body, token in self._query(
            sql.LOAD, requests=json.dumps(asked)
        ):
            run_id = run_ids[place]
            if run_id not in rows:
                rows[run_id] = _row(Row(run_id, floor, now), *run)
            if name is not None:
                rows[run_id].waiting[decode(name)] = Letter(decode(name), queue, body, token)
        for run_id, row in rows.items():
            requests[run_id].fill_inbox(row)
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
        is_served = any(_is_served(row) for row in rows)
        if is_served and not self._is_upgraded:
            self._upgrade()
            if not self._is_upgraded:
                raise StoreError(
                    f"the store at {self._server.name} has no tables for serving and labels yet: "
                    "as the tables' owner, open it once while no backup has them locked"
                )
        me = self.holder
        keyed = [(row.key, row) for row in stored]
        keyed += ((-number, new[name]) for number, name in enumerate(sorted(new), 1))
        swaps = [_swap(key, row, me, is_served) for key, row in keyed]
        values = {
            "runs": json.dumps(swaps[: len(stored)], ensure_ascii=False),
            "new_runs": json.dumps(swaps[len(stored) :]),
            **_contents([(key, row) for key, row in keyed if not row.is_empty()]),
        }
        only_extends = not any(row.has_new_head() for row in rows)
        statement = sql.SAVE_SERVED if is_served else sql.EXTEND if only_extends else sql.SAVE
        saved = set()
        for key, name, _ in self._swap_all(statement, values, stored):
            saved.add(key)
            if name is not None:
                new[name].key = key
        return {row.run_id for row in (*stored, *new.values()) if row.key not in saved}

    def extend(self, row: Row, key: int, entry: bytes) -> bool:
        return False

    def entries(self, key: int, start: int, end: int) -> list[tuple[int, bytes]]:
        return self._fetch(sql.ENTRIES, run=key, start=start, end=end)

    def all_rows(self) -> list[Row]:
        return [_ticked(decode(name), *run) for name, *run in self._query(sql.ALL_RUNS)]

    def due(self, agent: str, now: int, limit: int) -> list[tuple[int, float, bytes]]:
        return self._query(serving.DUE, agent=encode(agent), now=now, limit=limit)

    def page(self, query: PageQuery) -> list[tuple[Row, Labels]]:
        statement, values = serving.page(query)
        return [
            (_ticked(decode(name), *run), labels_from(json.loads(labels)))
            for name, labels, *run in self._query(statement, **values)
        ]

    def reach(self, query: PageQuery, label: Label) -> float | None:
        values = {"hash": label.hash(), "status": query.status, "time": float(query.before[0])}
        found = self._query(serving.reach(query.status), **values)
        return found[0][0] if found else None

    def labels(self, run_id: str) -> Labels | None:
        found = self._query(serving.LABELS_OF, name=encode(run_id))
        return labels_from(json.loads(found[0][0])) if found else None

    def save_live(self, writes: Sequence[LiveWrite]) -> None:
        if not self._is_upgraded:  # readers then get each reply whole
            return
        dropped = [
            {"run": key, "token": token, "stream": encode(stream).hex()}
            for key, token, _, streams in writes
            for stream in streams
        ]
        pieces = [
            {
                "run": key,
                "token": token,
                "number": number,
                "stream": encode(stream).hex(),
                "start": start,
                "body": encode(text).hex(),
            }
            for key, token, numbered, _ in writes
            for number, (stream, start, text) in numbered
        ]
        values = {"dropped": json.dumps(dropped), "pieces": json.dumps(pieces)}
        self._fetch(serving.SAVE_LIVE, **values, holder=self.holder)

    def follow(self, requests: Sequence[FollowRequest]) -> dict[int, Update]:
        asked = [
            (request.mark.key, request.mark.pulse, *request.last_piece()) for request in requests
        ]
        arrays = (f"{{{json.dumps(column)[1:-1]}}}" for column in zip(*asked, strict=True))
        values = dict(zip(("keys", "pulses", "tokens", "numbers"), arrays, strict=True))
        updates, changed = {}, {}
        for number, pieces in json.loads(self._query(serving.GLANCE, **values)[0][0]):
            request = requests[number - 1]
            if pieces is None:
                changed[number - 1] = request
            else:
                updates[number - 1] = Update(
                    request.mark.pulse, None, (), *pieces_of(pieces, request.mark)
                )
        return updates | self._follow_changed(changed) if changed else updates

    def save_ledger(self, key: int, token: int, body: bytes) -> None:
        if self._is_upgraded:
            self._fetch(serving.SAVE_LEDGER, run=key, token=token, holder=self.holder, body=body)

    def load_ledger(self, run_id: str) -> bytes | None:
        found = self._fetch(serving.LOAD_LEDGER, name=encode(run_id)) if self._is_upgraded else []
        return found[0][0] if found else None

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

    def _query(self, statement: str, /, **values: Any) -> list[Any]:
        """For a query that needs what the upgrade adds."""
        prefix = "" if self._is_upgraded else serving.AS_UPGRADED
        return self._fetch(prefix + statement, **values)

    def _follow_changed(self, requests: Mapping[int, FollowRequest]) -> dict[int, Update]:
        asked = [
            {
                "place": place,
                "hash": _hash(request.run_id),
                "length": request.mark.length if request.content else None,
                **dict(zip(("token", "number"), request.last_piece(), strict=True)),
            }
            for place, request in requests.items()
        ]
        found, updates = self._query(serving.FOLLOW, asks=json.dumps(asked)), {}
        for place, pulse, pieces, checksums, bodies, *run in found:
            run_id, mark, _ = requests[place]
            entries = list(zip(checksums, bodies, strict=True)) if bodies else []
            new_pieces = pieces_of(json.loads(pieces or "[]"), mark)
            updates[place] = Update(pulse, _ticked(run_id, *run), entries, *new_pieces)
        return updates

    def _swap_all(self, statement: str, values: Mapping[str, Any], stored: list[Row]) -> list[Any]:
        try:
            return self._thread.client.execute(statement, values)
        except errors.LockNotAvailable as error:
            if self._fetch(sql.END_FROZEN, start=sql.SAVE_MARK):
                return []
            if self._is_table_locked() or not (locked := self._locked_runs(stored)):
                raise
            failure = RowsLocked(*self._server.explain(error).args)
            failure.run_ids = locked
            raise failure from error

    def _is_table_locked(self) -> bool:
        """Also true if the server cannot say, for then another try is as useless."""
        try:
            return bool(self._thread.client.execute(sql.IS_TABLE_LOCKED))
        except psycopg.Error as error:
            return is_lost(error)

    def _locked_runs(self, rows: list[Row]) -> set[str]:
        free = {key for (key,) in self._fetch(sql.UNLOCKED_RUNS, keys=[row.key for row in rows])}
        return {row.run_id for row in rows if row.key not in free}

    def _set_up(self) -> None:
        client = self._thread.client
        if not self._fetch(sql.IS_MADE):
            client.execute_retrying(sql.CREATE)
        check_format(self._fetch(sql.READ_FORMAT)[0][0], f"the store at {self._server.name}")
        connection = client.connection()
        if not connection.is_read_only:
            migrate(client.execute_retrying, self._server.schema(connection))
            self._upgrade()
            self._is_set_up = True

    def _upgrade(self) -> None:
        """If this role may, and the runs are not locked. All but serving works without."""
        if not self._look_for_upgrade():
            with suppress(errors.LockNotAvailable, errors.InsufficientPrivilege):
                self._thread.client.execute_retrying(serving.UPGRADE)
            self._look_for_upgrade()

    def _look_for_upgrade(self) -> bool:
        if self._fetch(serving.IS_UPGRADED):
            self._is_upgraded = True
        return self._is_upgraded

    def _load_gone(self, posted: list[tuple[Row, str]]) -> None:
        asked = [
            {"place": place, "run": row.key, "hash": _hash(letter_id)}
            for place, (row, letter_id) in enumerate(posted)
        ]
        for place, phase in self._fetch(sql.LOAD_GONE, requests=json.dumps(asked)) if asked else ():
            row, letter_id = posted[place]
            row.gone[letter_id] = inbox.Phase(phase)


def _is_served(row: Row) -> bool:
    """Whether it sets a schedule or a label."""
    return bool(row.labels) or (row.agent is not None and row.has_new_listing())


def _contents(keyed: Sequence[tuple[int | None, Row]]) -> dict[str, Any]:
    """The entries, letters and labels to save."""
    entry_bodies, letter_bodies = bytearray(), bytearray()
    entries, letters, labels = [], [], []
    for key, row in keyed:
        for position, checksum, entry in row.new_entries():
            place = {"run": key, "position": position, "checksum": checksum}
            entries.append(place | _pack(entry_bodies, entry))
        for name, phase, stamp, queue, token, body in row.changed_letters():
            letter = {"name": name.hex(), "phase": phase, "stamp": stamp, "queue": queue}
            letters.append(dict(letter, run=key, token=token, **_pack(letter_bodies, body)))
        for name, value, hashed in row.new_labels():
            label = {"run": key, "name": name.hex(), "value": value.hex(), "hash": hashed}
            labels.append(dict(label, status=row.status, updated_at=row.updated_at))
    return {
        "entries": json.dumps(entries),
        "letters": json.dumps(letters),
        "labels": json.dumps(labels, ensure_ascii=False),
        "entry_bodies": entry_bodies,
        "letter_bodies": letter_bodies,
    }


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


def _ticked(run_id: str, now: int, *run: Any) -> Row:
    row = _row(Row(run_id, 0, now), *run)
    row.disown(ownership.Tick(now))
    return row


def _swap(key: int | None, row: Row, me: int | None, is_served: bool) -> dict[str, Any]:
    """What a stored run must still be, and what it becomes."""
    same_owner = not row.has_new_owner()
    swap: dict[str, Any] = {
        "key": key,
        "version": row.version,
        # A letter does not depend on the length, so a busy owner cannot starve its sender.
        "was_length": None if same_owner and not row.added else row.loaded.length,
        "until": row.owner_state.expires if same_owner and row.holder is not None else None,
        "next_version": row.version + row.has_new_head(),
        "holder": row.holder,
        "token": row.owner_state.token,
        "stamp": row.stamp,
        "status": row.status,
        "added": len(row.added),
        "updated_at": row.updated_at if row.has_new_listing() else None,
        "void": row.is_empty(),
        "listener": row.holder_to_notify(me),
    }
    if row.key is None:
        swap["name"] = encode(row.run_id).hex()
    if is_served and row.agent is not None:
        agent, *columns = row.schedule_columns()
        swap.update(zip(("phase", "wake", "sent", "scheduled_at", "due"), columns, strict=True))
        swap["agent"] = agent.hex()
    return swap
