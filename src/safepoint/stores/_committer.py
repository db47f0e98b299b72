"""The one thread of a store that changes runs, and that watches those which the store owns.

Whatever queued up during one commit goes into the next, so concurrent runs share a flush.
"""

import queue
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from safepoint._errors import DamagedData, SafepointError, StoreError
from safepoint.machines import ownership
from safepoint.stores._database import Database, NoStore, RowsLocked, Unavailable
from safepoint.stores._jobs import Job, JobPool, Outage, copy_error, start_thread
from safepoint.stores._poller import Poller
from safepoint.stores._protocol import Claim, Inbox, Watcher
from safepoint.stores._record import call_watcher, log_fault, unknown_run
from safepoint.stores._row import LoadRequest, Row
from safepoint.stores._serving import LiveSource
from safepoint.stores._sharing import Sharing
from safepoint.stores._signal import wake_all

_BATCH_JOBS = 1000
_BATCH_BYTES = 16 * 1024 * 1024
_RETRY_SECONDS = 0.25
_LONGEST_RETRY_SECONDS = 10
_FIRST_POLL_SECONDS = 0.005
_CONTENTION_SECONDS = 60


@dataclass(slots=True)
class Owned:
    claim: Claim
    watcher: Watcher
    inbox: Inbox  # the last that the watcher was given
    key: int | None
    row: Row | None  # as it was last committed, if that is known


class Change(Job):
    """A change to one run. `function(row)` makes it, and runs again if the row was out of date."""

    __slots__ = (
        "creates",
        "ends",
        "flush",
        "granted",
        "is_release",
        "letter_id",
        "met_damage",
        "only_extends",
        "run_id",
        "size",
        "watcher",
    )

    def __init__(
        self,
        run_id: str,
        function: Callable[[Row], Any],
        *,
        size: int = 0,
        flush: bool = True,
        letter_id: str | None = None,
        watcher: Watcher | None = None,
        creates: bool = False,
        ends: Claim | None = None,
        is_release: bool = False,
        awaited: bool = True,
    ) -> None:
        super().__init__(function, awaited=awaited)
        self.run_id = run_id
        self.size = size
        self.flush = flush
        self.letter_id = letter_id
        self.watcher = watcher  # set on an acquire, whose result is a claim and a snapshot
        self.creates = creates
        self.ends = ends  # the claim that it gives up, unless its result is False
        self.is_release = is_release  # unlike a delete, it ends the claim even if it fails
        self.granted: Claim | None = None
        self.met_damage = False
        self.only_extends = False  # it changes nothing but to add one entry


class Committer:
    """Commits a store's changes in batches, and keeps track of the claims that the store holds.

    For each batch it loads the rows, runs the changes on them, saves them, and only then tells the
    callers and the watchers. Between batches it looks for what other stores have written to its
    runs, and saves the releases that failed. Other threads hand it work through one queue, and
    only its own thread changes its state.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self.pool = JobPool(database.readers)
        self.poller = Poller(database)
        self._sharing = Sharing(database)
        self.owned: dict[str, Owned] = {}
        self.holder: int | None = None  # under which `owned` were granted
        self._queue: queue.SimpleQueue[Change | Callable[[], None]] = queue.SimpleQueue()
        self._pending: deque[Change] = deque()
        self._by_key: dict[int | None, str] = {}
        self._cancelled_acquires: set[Change] = set()
        # By run: the tokens that nobody holds but the database may show as held, and since when.
        self._unsaved_releases: dict[str, dict[int, float]] = {}
        self._to_retry: dict[str, float] = {}  # the runs to load again, and from when
        self._next_poll = self._next_retry = 0.0
        self._outage = Outage()
        self._stopping = False
        self.thread = start_thread("committer", self._serve)

    def submit(self, change: Change) -> None:
        self._queue.put(change)

    def abandon(self, acquire: Change) -> None:
        """Nobody will receive this claim."""

        def give_up() -> None:
            if acquire.granted is not None:
                self._give_up(acquire.granted)
            elif acquire.error is None:
                self._cancelled_acquires.add(acquire)

        self._queue.put(give_up)

    def share(self, claim: Claim, source: LiveSource) -> None:
        def add() -> None:
            if self.holds(claim) and (key := self.owned[claim.run_id].key) is not None:
                self._sharing.add(claim.run_id, source, key, claim.token)

        self._queue.put(add)

    def save_ledger(self, claim: Claim, body: bytes) -> None:
        def save() -> None:
            if self._outage.error_for(job):  # the run resumes without its ledger, only more slowly
                return
            if self.holds(claim) and (key := self.owned[claim.run_id].key) is not None:
                try:
                    with self.database.transaction(write=True, flush=False):
                        self.database.save_ledger(key, claim.token, body)
                except Exception as error:  # a run's own write reports the cause
                    self._outage.note(error)

        job = Job(save, awaited=False)
        self._queue.put(save)

    def stop(self) -> None:
        """Finish what is queued, then close. Safe from a finalizer."""
        self._queue.put(lambda: setattr(self, "_stopping", True))

    def holds(self, claim: Claim) -> bool:
        owned = self.owned.get(claim.run_id)
        return owned is not None and owned.claim == claim

    def apply_releases(self, row: Row) -> Row:
        """Apply a release that the database has not heard of."""
        for token in tuple(self._unsaved_releases.get(row.run_id, ())):
            if row.holder == self.holder:
                row.disown(ownership.Release(token))
        return row

    def _serve(self) -> None:
        try:
            while self._pending or not self._stopping:
                self._serve_once()
            self._save_live(self.owned)
        finally:
            self._close()

    def _serve_once(self) -> None:
        """Never raises: without this thread, every writer would wait for ever."""
        try:
            self._receive()
            self._watch()
        except BaseException:
            log_fault("a store failed to look for changes to its runs")
            self._next_poll = time.monotonic() + 1
        batch = self._next_batch()
        try:
            self._save_live(change.run_id for change in batch)
            self._commit(batch)
        except BaseException as error:
            log_fault("a store failed to finish a commit")
            self._fail_batch(batch, error)

    def _close(self) -> None:
        for step in (self.poller.close, self.pool.close, self.database.close, self._lose_all):
            try:
                step()
            except Exception:
                log_fault("a store failed to close")

    def _receive(self) -> None:
        wait: float | None = None
        if self._pending:
            wait = 0
        elif self.owned:
            wait = min(self.database.poll_seconds, _RETRY_SECONDS)
            if (left := self._sharing.seconds_left()) is not None:
                wait = min(wait, left)
        elif self._to_retry:
            wait = _RETRY_SECONDS
        try:
            item = self._queue.get(timeout=wait)
        except queue.Empty:
            return
        while True:
            if isinstance(item, Change):
                self._pending.append(item)
            else:
                item()
            if self._queue.empty():
                return
            item = self._queue.get()

    def _wake(self) -> None:
        self._queue.put(lambda: setattr(self, "_next_poll", 0.0))

    def _held_keys(self) -> list[int]:
        return [key for key in self._by_key.copy() if key is not None]

    def _watch(self) -> None:
        if self.database.holder != self.holder:
            self._lose_all()
        now = time.monotonic()
        if self.owned and now >= self._next_poll:
            self._next_poll = now + self.database.poll_seconds / 2
            keys = self.database.changed_keys()
            for key in list(self._by_key) if keys is None else keys:
                if key in self._by_key:
                    self._reload(self._by_key[key])
        if self._to_retry and now >= self._next_retry and not self._stopping:
            self._next_retry = now + _RETRY_SECONDS
            for run_id in [run_id for run_id, due in self._to_retry.items() if due <= now]:
                del self._to_retry[run_id]
                self._reload(run_id)

    def _reload(self, run_id: str) -> None:
        """Load the run, so that its watcher hears of changes and a pending release is saved."""
        self._pending.append(Change(run_id, lambda row: None, flush=False, awaited=False))

    def _save_live(self, run_ids: Iterable[str]) -> None:
        try:
            self._sharing.save(run_ids)
        except Exception as error:  # it is tried again, and a run's own write reports the cause
            self._outage.note(error)

    def _next_batch(self) -> list[Change]:
        batch: list[Change] = []
        size = 0
        while self._pending and len(batch) < _BATCH_JOBS and size < _BATCH_BYTES:
            batch.append(self._pending.popleft())
            size += batch[-1].size
        return batch

    def _commit(self, batch: list[Change]) -> None:
        fresh = []
        for change in batch:
            if error := self._outage.error_for(change):
                self._fail(change, error)
            else:
                fresh.append(change)
        if not fresh:
            return
        try:
            if len(fresh) == 1 and fresh[0].only_extends and self._extend(fresh[0]):
                fresh[0].finish()
                return
            rows, again = self._attempt(fresh)
        except NoStore:
            for change in fresh:
                self._fail(change, unknown_run(change.run_id))
        except Exception as error:
            self._outage.note(error)
            parts = _parts_to_retry(fresh, error)
            if len(parts) > 1:
                for part in parts:
                    self._commit(part)
            else:
                for change in fresh:
                    self._fail(change, copy_error(error))
        else:
            self._finish_batch(fresh, rows, again)

    def _extend(self, change: Change) -> bool:
        """Decide a lone append on the remembered row, and save it if that row is still true."""
        owned = self.owned.get(change.run_id)
        if owned is None or owned.row is None or owned.key is None:
            return False
        row, owned.row = owned.row, None
        try:
            change.result = change.function(row)
        except SafepointError:  # only the stored row can justify a refusal
            return False
        if not (row.added and self.database.extend(row, owned.key, row.added.pop())):
            return False
        owned.row = row
        return True

    def _attempt(self, batch: list[Change]) -> tuple[dict[str, Row], set[Change]]:
        database = self.database
        requests: dict[str, LoadRequest] = {}
        create = flush = acquires = False
        for change in batch:
            change.result = change.error = None
            request = requests.get(change.run_id)
            if request is None:
                request = requests[change.run_id] = self._load_request(change.run_id)
            if change.letter_id is not None:
                request.letter_ids.append(change.letter_id)
            if change.watcher is not None:
                acquires = request.bodies = True
            create |= change.creates
            flush |= change.flush
        again = set()
        with database.transaction(write=True, create=create, flush=flush):
            if acquires:
                self._register()
            rows = database.load(requests)
            for run_id, row in rows.items():
                if (
                    row.holder is not None
                    and row.holder == self.holder
                    and run_id not in self.owned
                ):
                    # Its release failed, or its grant was committed after the acquire had failed.
                    row.disown(ownership.Release(row.owner_state.token))
            for change in batch:
                row = rows[change.run_id]
                if row.sealed:
                    again.add(change)
                    continue
                try:
                    change.result = change.function(row)
                except DamagedData as error:
                    change.error = error
                    if not change.met_damage:  # a run deleted since the load has no entries either
                        change.met_damage = True
                        again.add(change)
                except SafepointError as error:
                    change.error = error
            conflicts = database.save([row for row in rows.values() if row.is_changed()])
        if conflicts:
            again.update(change for change in batch if change.run_id in conflicts)
            rows = {run_id: row for run_id, row in rows.items() if run_id not in conflicts}
        return rows, again

    def _register(self) -> None:
        holder = self.database.register(self._wake, self._held_keys)
        if holder != self.holder:
            self._lose_all()
            self.holder = holder

    def _load_request(self, run_id: str) -> LoadRequest:
        owned = self.owned.get(run_id)
        if owned is None:
            return LoadRequest()
        return LoadRequest(True, [], (owned.claim.token, owned.inbox.stamp), owned.inbox.letters)

    def _finish_batch(self, batch: list[Change], rows: dict[str, Row], again: set[Change]) -> None:
        done = [change for change in batch if change not in again] if again else batch
        for change in done:
            if change.ends is not None and change.result is not False:
                self._forget(change.ends)
        for row in rows.values():
            if row.run_id in self._unsaved_releases:
                self._settle_releases(row)
            self._announce(row)
        if changed := {row.run_id for row in rows.values() if row.has_new_head()}:
            self.poller.note_changes(changed)
        for change in done:
            if change.watcher is not None and change.error is None:
                self._grant(change, change.watcher, rows[change.run_id])
            self._cancelled_acquires.discard(change)
        wake_all(change.finish for change in done)
        for change in reversed(batch) if again else ():
            if change not in again:
                continue
            if time.monotonic() - change.since < _CONTENTION_SECONDS:
                change.result = change.error = None
                self._pending.appendleft(change)
            else:
                busy = f"run {change.run_id!r} is being written to without a pause: try again"
                self._fail(change, StoreError(busy))

    def _settle_releases(self, row: Row) -> None:
        """Forget the tokens that the saved row has reached. A higher one may yet be committed."""
        now, limit = time.monotonic(), self.database.late_commit_seconds
        in_doubt = {
            token: since
            for token, since in self._unsaved_releases[row.run_id].items()
            if token > row.owner_state.token and now - since < limit
        }
        if in_doubt:
            self._unsaved_releases[row.run_id] = in_doubt
            pause = min((now - max(in_doubt.values())) / 2, _LONGEST_RETRY_SECONDS)
            self._to_retry[row.run_id] = now + pause
        else:
            del self._unsaved_releases[row.run_id]

    def _announce(self, row: Row) -> None:
        owned = self.owned.get(row.run_id)
        if owned is None:
            return
        if ownership.owner(row.owner_state) != owned.claim.token:
            self._forget(owned.claim)
            call_watcher(owned.watcher, None)
            return
        owned.row = self._to_remember(row)
        if row.stamp != owned.inbox.stamp:
            owned.inbox = row.as_inbox()
            call_watcher(owned.watcher, owned.inbox)

    def _to_remember(self, row: Row) -> Row | None:
        if not self.database.can_extend:
            return None
        row.added.clear()
        row.changes.clear()
        return row

    def _grant(self, acquire: Change, watcher: Watcher, row: Row) -> None:
        claim, snapshot = acquire.result
        acquire.granted = claim
        remembered = self._to_remember(row)
        if not self.owned:  # the row was loaded just now, so there is nothing to poll for yet
            self._next_poll = time.monotonic() + _FIRST_POLL_SECONDS
        self.owned[row.run_id] = Owned(claim, watcher, snapshot.inbox, row.key, remembered)
        self._by_key[row.key] = row.run_id
        if acquire in self._cancelled_acquires:
            self._give_up(claim)

    def _fail(self, change: Change, error: Exception) -> None:
        if change.watcher is not None and change.result is not None:
            # The grant may have been saved, though its answer was lost.
            self._release_later(change.result[0])
        elif change.ends is not None and change.is_release:
            self._give_up(change.ends)
        if change.run_id in self.owned or change.run_id in self._unsaved_releases:
            self._to_retry[change.run_id] = 0
        self._cancelled_acquires.discard(change)
        change.error = error
        change.finish()

    def _fail_batch(self, batch: list[Change], error: BaseException) -> None:
        """After a fault at an unknown step, answer whoever may still be waiting."""
        requeued = set(self._pending)
        for change in batch:
            if change.granted is not None or change.error is not None:
                change.finish()
            elif change not in requeued:
                failure = StoreError(f"{copy_error(error)}; the change may or may not be saved")
                failure.__cause__ = error
                self._fail(change, failure)

    def _give_up(self, claim: Claim) -> None:
        if self._forget(claim):
            self._release_later(claim)

    def _release_later(self, claim: Claim) -> None:
        self._unsaved_releases.setdefault(claim.run_id, {})[claim.token] = time.monotonic()
        self._to_retry[claim.run_id] = 0

    def _forget(self, claim: Claim) -> bool:
        if not self.holds(claim):
            return False
        self._by_key.pop(self.owned.pop(claim.run_id).key, None)
        self._sharing.remove(claim.run_id)
        return True

    def _lose_all(self) -> None:
        lost, self.owned = self.owned, {}
        self.holder = None
        self._by_key.clear()
        self._unsaved_releases.clear()
        self._to_retry.clear()
        for run_id, owned in lost.items():
            self._sharing.remove(run_id)
            call_watcher(owned.watcher, None)


def _parts_to_retry(batch: list[Change], error: Exception) -> list[list[Change]]:
    """Split a failed batch, so that one run's fault fails no other. One part means no retry."""
    if isinstance(error, Unavailable):
        return [batch]
    if isinstance(error, RowsLocked):  # the locked runs stay together, or their waits would add up
        free = [change for change in batch if change.run_id not in error.run_ids]
        locked = [change for change in batch if change.run_id in error.run_ids]
        return [free, locked] if free else [batch]
    return [[change] for change in batch]
