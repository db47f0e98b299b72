"""The store protocol on top of a `Database`: all that SQLite and PostgreSQL have in common."""

import atexit
import os
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar, cast

from safepoint._errors import DamagedData, StoreError
from safepoint.machines import ownership
from safepoint.stores._committer import Change, Committer
from safepoint.stores._database import (
    Database,
    NoStore,
    Row,
    Want,
    decode,
    encode,
    read_entries,
    verified,
)
from safepoint.stores._jobs import Job
from safepoint.stores._protocol import Claim, Letter, RunInfo, Snapshot, Watcher, Write, Written
from safepoint.stores._record import ownership_lost, unknown_run

T = TypeVar("T")

_CLOSE_SECONDS = 30
_EXIT_SECONDS = 1
_stores: "weakref.WeakSet[DurableStore]" = weakref.WeakSet()
_inherited: list[Committer] = []


class DurableStore:
    def __init__(self, connect: Callable[[], Database]) -> None:
        self._connect = connect
        self._lock = threading.RLock()  # no job may be queued behind a stop
        self._committer: Committer | None = None
        _stores.add(self)

    async def acquire(
        self, run_id: str, watcher: Watcher, *, create: bool = False
    ) -> tuple[Claim, Snapshot]:
        def grant(row: Row) -> tuple[Claim, Snapshot]:
            database, before = committer.database, row.hold
            claim = row.acquire(create=create, floor=row.floor, lease=database.lease, now=row.now)
            try:
                entries = read_entries(database, row, 0)
            except DamagedData:
                row.hold = before
                raise
            row.holder, row.sealed = committer.holder, True
            return claim, Snapshot(row.info(), entries, row.mail())

        # A lock's grant or release needs no flush: a power cut ends every lock anyway.
        change = Change(run_id, grant, flush=False, watcher=watcher, creates=create)
        with self._lock:
            committer = self._open()
            committer.submit(change)
        try:
            return cast(tuple[Claim, Snapshot], await change.outcome())
        except BaseException:
            committer.abandon(change)
            raise

    async def append(self, claim: Claim, write: Write) -> Written:
        def add(row: Row) -> Written:
            written = row.append(claim, write)
            if written.accepted:
                row.added.append(write.entry)
            return written

        change = Change(claim.run_id, add, size=len(write.entry))
        change.only_extends = not (write.take or write.put) and write.status is None
        return cast(Written, await self._submit(change, claim).outcome())

    async def release(self, claim: Claim) -> None:
        def give_up(row: Row) -> None:
            row.sealed = row.disown(ownership.Release(claim.token))

        # A release that fails is tried again in the background.
        with suppress(StoreError):
            change = Change(claim.run_id, give_up, flush=False, ends=claim)
            await self._submit(change, claim).outcome()

    async def read(self, run_id: str, *, after: int = 0) -> Snapshot:
        def snapshot(committer: Committer) -> Snapshot:
            row = committer.settle(committer.database.load({run_id: Want(bodies=True)})[run_id])
            row.must_exist()
            return Snapshot(row.info(), read_entries(committer.database, row, after), row.mail())

        def confirmed(committer: Committer) -> Snapshot:
            try:
                return snapshot(committer)
            except DamagedData:  # a run that is deleted meanwhile loses its entries too
                return snapshot(committer)

        found = await self._errand(confirmed)
        if found is None:
            raise unknown_run(run_id)
        return found

    async def post(self, run_id: str, letter: Letter) -> bool:
        size = len(letter.body)
        change = Change(run_id, lambda row: row.post(letter), size=size, letter_id=letter.id)
        return bool(await self._submit(change).outcome())

    async def withdraw(self, run_id: str, letter_id: str) -> bool:
        change = Change(run_id, lambda row: row.withdraw(letter_id))
        return bool(await self._submit(change).outcome())

    async def runs(self) -> Sequence[RunInfo]:
        found = await self._errand(lambda c: [c.settle(r).info() for r in c.database.all_rows()])
        return sorted(found or (), key=lambda info: -info.updated_at)

    async def delete(self, claim: Claim) -> None:
        def erase(row: Row) -> None:
            row.must_be_owned_by(claim)
            row.disown(ownership.Release(claim.token))
            row.length, row.sealed = 0, True

        await self._submit(Change(claim.run_id, erase, ends=claim), claim).outcome()

    async def save_checkpoint(self, name: str, document: bytes) -> None:
        await self._errand(
            lambda c: c.database.save_checkpoint(encode(name), zlib.crc32(document), document),
            write=True,
            create=True,
        )

    async def load_checkpoint(self, name: str) -> bytes | None:
        found = await self._errand(lambda c: c.database.load_checkpoint(encode(name)))
        return None if found is None else verified(*found, f"checkpoint {name!r}")

    async def checkpoints(self) -> Sequence[str]:
        return await self._errand(lambda c: sorted(map(decode, c.database.checkpoints()))) or []

    async def delete_checkpoint(self, name: str) -> bool:
        key = encode(name)
        return bool(await self._errand(lambda c: c.database.delete_checkpoint(key), write=True))

    def close(self) -> None:
        """Finish the work in hand, then free threads, connections and claims."""
        thread = self._stop()
        if thread is not None and thread is not threading.current_thread():
            thread.join(_CLOSE_SECONDS)

    def _open(self) -> Committer:
        if self._committer is None:
            self._committer = Committer(self._connect())
            self._finalizer = weakref.finalize(self, self._committer.stop)
            self._finalizer.atexit = False
        return self._committer

    def _stop(self) -> threading.Thread | None:
        with self._lock:
            committer, self._committer = self._committer, None
            if committer is None:
                return None
            self._finalizer.detach()
            committer.stop()
        return committer.thread

    def _submit(self, change: Change, claim: Claim | None = None) -> Change:
        with self._lock:
            if claim is not None and not (self._committer and self._committer.holds(claim)):
                raise ownership_lost(claim.run_id)
            self._open().submit(change)
        return change

    async def _errand(
        self, act: Callable[[Committer], T], *, write: bool = False, create: bool = False
    ) -> T | None:
        """The act's result, or None if there is no store yet."""

        def in_transaction() -> T | None:
            with suppress(NoStore), committer.database.transaction(write=write, create=create):
                return act(committer)
            return None

        job = Job(in_transaction)
        with self._lock:
            committer = self._open()
            committer.errands.submit(job)
        return cast(T | None, await job.outcome())


@atexit.register
def _close_at_exit() -> None:
    deadline = time.monotonic() + _EXIT_SECONDS
    for thread in [store._stop() for store in list(_stores)]:
        if thread is not None:
            thread.join(max(deadline - time.monotonic(), 0))


def _forget_in_child() -> None:
    """A forked child has none of the threads, and must leave its parent's connections alone."""
    for store in list(_stores):
        store._lock = threading.RLock()
        if store._committer is not None:
            _inherited.append(store._committer)
            store._finalizer.detach()
            store._committer = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
