"""The store protocol on top of a `Database`: all that SQLite and PostgreSQL have in common."""

import atexit
import os
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import TypeVar, cast

import anyio

from safepoint._errors import DamagedData, StoreError
from safepoint.machines import ownership
from safepoint.stores._committer import Change, Committer
from safepoint.stores._database import Database, NoStore, read_entries
from safepoint.stores._encoding import decode, encode, verified
from safepoint.stores._jobs import Job
from safepoint.stores._ledger_codec import code_digest
from safepoint.stores._live import Mark
from safepoint.stores._paging import page_query
from safepoint.stores._poller import Follower
from safepoint.stores._protocol import Claim, Letter, RunInfo, Snapshot, Watcher, Write, Written
from safepoint.stores._record import oldest_due, ownership_lost, unknown_run
from safepoint.stores._row import LoadRequest, Row
from safepoint.stores._serving import Labels, Listed, LiveSource, Progress, Sending

T = TypeVar("T")

_CLOSE_SECONDS = 30
_EXIT_SECONDS = 1
_handles: "weakref.WeakSet[_CommitterHandle]" = weakref.WeakSet()
_threads: "weakref.WeakSet[threading.Thread]" = weakref.WeakSet()  # also of stores that are gone
_inherited: list[Committer] = []  # kept, so that a forked child finalizes none of its parent's


class _CommitterHandle:
    """Starts a store's committer at its first use, and stops it when the store is gone."""

    def __init__(self, connect: Callable[[], Database]) -> None:
        self._connect = connect
        self.lock = threading.RLock()  # held to submit, so that no job is queued behind a stop
        self.committer: Committer | None = None
        _handles.add(self)

    def start(self) -> Committer:
        if self.committer is None:
            self.committer = Committer(self._connect())
            self._finalizer = weakref.finalize(self, self.committer.stop)
            self._finalizer.atexit = False
            _threads.add(self.committer.thread)
        return self.committer

    def stop(self) -> threading.Thread | None:
        """The thread to wait for, if there is one."""
        with self.lock:
            committer, self.committer = self.committer, None
            if committer is None:
                return None
            self._finalizer.detach()
            committer.stop()
        return committer.thread

    def forget(self) -> None:
        """A forked child has none of the threads, and must leave its parent's connections alone."""
        self.lock = threading.RLock()
        if self.committer is not None:
            _inherited.append(self.committer)
            self._finalizer.detach()
            self.committer = None


class DurableStore:
    def __init__(self, connect: Callable[[], Database]) -> None:
        code_digest()
        self._handle = _CommitterHandle(connect)
        self._cancelled_appends: set[str] = set()  # the runs with a write that nobody waits for

    async def acquire(
        self, run_id: str, watcher: Watcher, *, create: bool = False
    ) -> tuple[Claim, Snapshot]:
        return await self._acquire_after(run_id, watcher, create, 0)

    async def _acquire_after(
        self, run_id: str, watcher: Watcher, create: bool, after: int
    ) -> tuple[Claim, Snapshot]:
        def grant(row: Row) -> tuple[Claim, Snapshot]:
            database, before = committer.database, row.owner_state
            claim = row.acquire(create=create, floor=row.floor, lease=database.lease, now=row.now)
            try:
                entries = read_entries(database, row, after)
            except DamagedData:
                row.owner_state = before
                raise
            row.holder, row.sealed = committer.holder, True
            return claim, Snapshot(row.info(), entries, row.as_inbox())

        # A lock's grant or release needs no flush: a power cut ends every lock anyway.
        change = Change(run_id, grant, flush=False, watcher=watcher, creates=create)
        with self._handle.lock:
            committer = self._handle.start()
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
        try:
            return cast(Written, await self._submit(change, claim).outcome())
        except anyio.get_cancelled_exc_class():
            self._cancelled_appends.add(claim.run_id)
            raise

    async def release(self, claim: Claim) -> None:
        def give_up(row: Row) -> None:
            row.sealed = row.disown(ownership.Release(claim.token))

        # A release that fails is tried again in the background.
        with suppress(StoreError):
            change = Change(claim.run_id, give_up, flush=False, ends=claim, is_release=True)
            await self._submit(change, claim).outcome()
        self._cancelled_appends.discard(claim.run_id)

    async def read(self, run_id: str, *, after: int = 0) -> Snapshot:
        def snapshot(committer: Committer) -> Snapshot:
            rows = committer.database.load({run_id: LoadRequest(bodies=True)})
            row = committer.apply_releases(rows[run_id])
            row.must_exist()
            return Snapshot(
                row.info(), read_entries(committer.database, row, after), row.as_inbox()
            )

        def confirmed(committer: Committer) -> Snapshot:
            try:
                return snapshot(committer)
            except DamagedData:  # a run that is deleted meanwhile loses its entries too
                return snapshot(committer)

        if run_id in self._cancelled_appends:  # its owner reads to learn whether that write landed
            await self._submit(Change(run_id, lambda row: None, flush=False)).outcome()
        found = await self._query(confirmed)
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
        found = await self._query(
            lambda c: [c.apply_releases(r).info() for r in c.database.all_rows()]
        )
        return sorted(found or (), key=lambda info: -info.updated_at)

    async def delete(self, claim: Claim) -> None:
        await self._delete(claim, None)

    async def save_checkpoint(self, name: str, document: bytes) -> None:
        await self._query(
            lambda c: c.database.save_checkpoint(encode(name), zlib.crc32(document), document),
            write=True,
            create=True,
        )

    async def load_checkpoint(self, name: str) -> bytes | None:
        found = await self._query(lambda c: c.database.load_checkpoint(encode(name)))
        return None if found is None else verified(*found, f"checkpoint {name!r}")

    async def checkpoints(self) -> Sequence[str]:
        return await self._query(lambda c: sorted(map(decode, c.database.checkpoints()))) or []

    async def delete_checkpoint(self, name: str) -> bool:
        key = encode(name)
        return bool(await self._query(lambda c: c.database.delete_checkpoint(key), write=True))

    async def _send_letter(self, run_id: str, sending: Sending) -> bool:
        def send(row: Row) -> bool:
            length = row.length
            has_receiver = row.send(sending, floor=max(row.floor, row.owner_state.token))
            if row.length > length:
                row.added.append(sending.header)
                row.sealed = True
            return has_receiver

        letter = sending.letter
        change = Change(run_id, send, size=len(letter.body), letter_id=letter.id, creates=True)
        return bool(await self._submit(change).outcome())

    async def _stop_run(self, run_id: str, letter: Letter, *, pauses: bool) -> bool:
        change = Change(run_id, lambda row: row.stop(letter, pauses=pauses), letter_id=letter.id)
        return bool(await self._submit(change).outcome())

    async def _due_runs(self, agent: str, now: int, limit: int) -> Sequence[str]:
        found = await self._query(lambda c: c.database.due(agent, now, limit))
        return oldest_due(((due, at, decode(name)) for due, at, name in found or ()), limit)

    async def _page_of_runs(
        self,
        labels: Labels,
        status: str | None,
        limit: int | None,
        before: tuple[float, str] | None,
    ) -> Sequence[Listed]:
        query = page_query(labels, status, limit, before)

        def page(committer: Committer) -> list[Listed]:
            found = committer.database.page(query.rarest_first(committer.database.reach))
            return [Listed(committer.apply_releases(row).info(), its) for row, its in found]

        return await self._query(page) or []

    async def _labels_of(self, run_id: str) -> Labels:
        found = await self._query(lambda c: c.database.labels(run_id))
        if found is None:
            raise unknown_run(run_id)
        return found

    async def _delete_unchanged(self, claim: Claim, stamp: int) -> bool:
        return await self._delete(claim, stamp)

    def _share_live(self, claim: Claim, source: LiveSource) -> None:
        if (committer := self._handle.committer) is not None:
            committer.share(claim, source)

    async def _follow_run(
        self, run_id: str, mark: Hashable | None, *, content: bool = True
    ) -> Progress:
        follower = Follower(run_id, cast(Mark, mark or Mark()), content)
        with self._handle.lock:
            poller = self._handle.start().poller
            poller.add(follower)
        try:
            return cast(Progress, await follower.outcome())
        except anyio.get_cancelled_exc_class():
            poller.remove(follower)
            raise

    def _save_ledger(self, claim: Claim, body: bytes) -> None:
        if (committer := self._handle.committer) is not None:
            committer.save_ledger(claim, body)

    async def _load_ledger(self, run_id: str) -> bytes | None:
        found = await self._query(lambda c: c.database.load_ledger(run_id))
        return found if isinstance(found, bytes) else None

    def close(self) -> None:
        """Finish the work in hand, then free threads, connections and claims."""
        thread = self._handle.stop()
        if thread is not None and thread is not threading.current_thread():
            thread.join(_CLOSE_SECONDS)

    async def _delete(self, claim: Claim, stamp: int | None) -> bool:
        def erase(row: Row) -> bool:
            row.must_be_owned_by(claim)
            if stamp not in (None, row.stamp):
                return False
            row.disown(ownership.Release(claim.token))
            row.length, row.sealed = 0, True
            return True

        return bool(await self._submit(Change(claim.run_id, erase, ends=claim), claim).outcome())

    def _submit(self, change: Change, claim: Claim | None = None) -> Change:
        with self._handle.lock:
            committer = self._handle.committer
            if claim is not None and not (committer and committer.holds(claim)):
                raise ownership_lost(claim.run_id)
            self._handle.start().submit(change)
        return change

    async def _query(
        self, function: Callable[[Committer], T], *, write: bool = False, create: bool = False
    ) -> T | None:
        """The function's result, or None if there is no store yet."""

        def in_transaction() -> T | None:
            with suppress(NoStore), committer.database.transaction(write=write, create=create):
                return function(committer)
            return None

        job = Job(in_transaction)
        with self._handle.lock:
            committer = self._handle.start()
            committer.pool.submit(job)
        return cast(T | None, await job.outcome())


@atexit.register
def _close_at_exit() -> None:
    deadline = time.monotonic() + _EXIT_SECONDS
    for handle in list(_handles):
        handle.stop()
    for thread in list(_threads):
        thread.join(max(deadline - time.monotonic(), 0))


def _forget_in_child() -> None:
    _threads.clear()
    for handle in list(_handles):
        handle.forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
