"""The store that lives and dies with its process."""

import threading
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import cast

import anyio

from safepoint.machines import ownership
from safepoint.stores import _live
from safepoint.stores._live import LIVE_SECONDS, LiveBuffer, Mark
from safepoint.stores._memory_index import Index
from safepoint.stores._protocol import Claim, Letter, RunInfo, Snapshot, Watcher, Write, Written
from safepoint.stores._record import RunRecord, call_watcher, ownership_lost, unknown_run
from safepoint.stores._serving import Labels, Listed, LiveSource, Progress, Sending
from safepoint.stores._signal import signal


class _Run(RunRecord):
    __slots__ = ("birth", "entries", "followers", "live", "watcher")

    def __init__(self, run_id: str, birth: int) -> None:
        super().__init__(run_id)
        self.birth = birth
        self.live = LiveBuffer()
        self.followers: dict[Callable[[], None], bool] = {}  # and whether each wants content
        self.entries: list[bytes] = []
        self.watcher: Watcher | None = None

    def snapshot(self, after: int = 0) -> Snapshot:
        return Snapshot(self.info(), self.entries[max(after, 0) :], self.as_inbox())

    def announce(self) -> None:
        if self.watcher is not None:
            call_watcher(self.watcher, self.as_inbox())

    def wake(self, *, for_content: bool = False) -> None:
        for follower, wants_content in list(self.followers.items()):
            if wants_content or not for_content:
                del self.followers[follower]
                follower()

    def take_live(self) -> None:
        if self.live.source is not None and self.live.take() is not None:
            self.wake(for_content=True)

    def progress(self, mark: Mark, content: bool) -> Progress:
        if mark.birth not in (None, self.birth):
            raise unknown_run(self.run_id)
        info = self.info()
        if not content:
            return Progress(info, (), (), mark._replace(birth=self.birth, info=info))
        self.take_live()
        first = bisect_right(self.live.pieces, mark.piece, key=itemgetter(0))
        pieces = [piece for _, piece in self.live.pieces[first:]]
        after = Mark(self.birth, info, self.length, self.live.count)
        return Progress(info, self.entries[mark.length :], pieces, after)


class MemoryStore:
    """Keeps runs in this process. Safe from any thread, and only following a run suspends."""

    def __init__(self) -> None:
        # Watchers are called under the lock, so that they hear of changes in order.
        self._lock = threading.RLock()
        self._runs: dict[str, _Run] = {}
        self._checkpoints: dict[str, bytes] = {}
        self._last_token = 0
        self._index = Index()

    async def acquire(
        self, run_id: str, watcher: Watcher, *, create: bool = False
    ) -> tuple[Claim, Snapshot]:
        with self._lock:
            run = self._runs.get(run_id) or _Run(run_id, self._last_token)
            claim = run.acquire(create=create, floor=self._last_token)
            self._last_token = claim.token
            self._runs[run_id] = run
            run.watcher = watcher
            self._note_change(run)
            return claim, run.snapshot()

    async def append(self, claim: Claim, write: Write) -> Written:
        with self._lock:
            run = self._runs.get(claim.run_id)
            if run is None:
                raise ownership_lost(claim.run_id)
            stamp = run.stamp
            written = run.append(claim, write)
            if written.accepted:
                run.take_live()
                run.entries.append(write.entry)
                if run.followers:
                    run.wake(for_content=write.status is None)
                if run.stamp != stamp:
                    run.announce()
            return written

    async def release(self, claim: Claim) -> None:
        with self._lock:
            if run := self._runs.get(claim.run_id):
                self._disown(run, ownership.Release(claim.token))

    async def read(self, run_id: str, *, after: int = 0) -> Snapshot:
        with self._lock:
            return self._existing(run_id).snapshot(after)

    async def post(self, run_id: str, letter: Letter) -> bool:
        with self._lock:
            run = self._existing(run_id)
            stamp = run.stamp
            has_receiver = run.post(letter)
            if run.stamp != stamp:
                run.announce()
            return has_receiver

    async def withdraw(self, run_id: str, letter_id: str) -> bool:
        with self._lock:
            run = self._existing(run_id)
            removed = run.withdraw(letter_id)
            if removed:
                run.announce()
            return removed

    async def runs(self) -> Sequence[RunInfo]:
        with self._lock:
            found = [run.info() for run in reversed(self._runs.values()) if run.length]
        return sorted(found, key=lambda info: -info.updated_at)

    async def delete(self, claim: Claim) -> None:
        with self._lock:
            self._erase(self._claimed(claim))

    async def save_checkpoint(self, name: str, document: bytes) -> None:
        with self._lock:
            self._checkpoints[name] = document

    async def load_checkpoint(self, name: str) -> bytes | None:
        with self._lock:
            return self._checkpoints.get(name)

    async def checkpoints(self) -> Sequence[str]:
        with self._lock:
            return sorted(self._checkpoints)

    async def delete_checkpoint(self, name: str) -> bool:
        with self._lock:
            return self._checkpoints.pop(name, None) is not None

    async def _send_letter(self, run_id: str, sending: Sending) -> bool:
        with self._lock:
            run = self._runs.get(run_id) or _Run(run_id, self._last_token)
            stamp, has_receiver = run.stamp, run.send(sending, floor=self._last_token)
            if run.length > len(run.entries):
                run.entries.append(sending.header)
                self._runs[run_id] = run
            if run.stamp != stamp:
                self._note_change(run)
                run.announce()
            return has_receiver

    async def _stop_run(self, run_id: str, letter: Letter, *, pauses: bool) -> bool:
        with self._lock:
            run = self._existing(run_id)
            has_receiver = run.stop(letter, pauses=pauses)
            self._note_change(run)
            if has_receiver:
                run.announce()
            return has_receiver

    async def _due_runs(self, agent: str, now: int, limit: int) -> Sequence[str]:
        with self._lock:
            return self._index.due(agent, now, limit)

    async def _page_of_runs(
        self,
        labels: Labels,
        status: str | None,
        limit: int | None,
        before: tuple[float, str] | None,
    ) -> Sequence[Listed]:
        with self._lock:
            found = self._index.page(labels, status, limit, before)
            return [Listed(run.info(), dict(run.labels)) for run in found]

    async def _labels_of(self, run_id: str) -> Labels:
        with self._lock:
            return dict(self._existing(run_id).labels)

    async def _delete_unchanged(self, claim: Claim, stamp: int) -> bool:
        with self._lock:
            run = self._claimed(claim)
            if run.stamp == stamp:
                self._erase(run)
            return run.stamp == stamp

    def _share_live(self, claim: Claim, source: LiveSource) -> None:
        with self._lock:
            run = self._runs.get(claim.run_id)
            if run is not None and ownership.owner(run.owner_state) == claim.token:
                run.take_live()
                run.live.source = source
                run.wake(for_content=True)

    async def _follow_run(
        self, run_id: str, mark: Hashable | None, *, content: bool = True
    ) -> Progress:
        known = cast(Mark, mark or Mark())
        deadline = anyio.current_time() + _live.FOLLOW_SECONDS
        while True:
            with self._lock:
                run = self._existing(run_id)
                progress = run.progress(known, content)
                left = deadline - anyio.current_time()
                if left <= 0 or known.is_behind(progress):
                    return progress
                waiter, wake = signal()
                run.followers[wake] = content
                if (
                    content and run.live.source is not None
                ):  # a source does not say when it has more
                    left = min(left, LIVE_SECONDS)
            try:
                with anyio.move_on_after(left):
                    await waiter
            finally:
                with self._lock:
                    run.followers.pop(wake, None)

    def close(self) -> None:
        """End every claim. The runs stay."""
        with self._lock:
            for run in list(self._runs.values()):
                if (watcher := run.watcher) is not None:
                    self._disown(run, ownership.Die())
                    call_watcher(watcher, None)

    def _existing(self, run_id: str) -> _Run:
        run = self._runs.get(run_id)
        if run is None:
            raise unknown_run(run_id)
        run.must_exist()
        return run

    def _claimed(self, claim: Claim) -> _Run:
        run = self._runs.get(claim.run_id)
        if run is None:
            raise ownership_lost(claim.run_id)
        run.must_be_owned_by(claim)
        return run

    def _note_change(self, run: _Run) -> None:
        self._index.file(run)
        run.wake()

    def _erase(self, run: _Run) -> None:
        del self._runs[run.run_id]
        self._index.remove(run.run_id)
        run.wake()

    def _disown(self, run: _Run, event: ownership.Release | ownership.Die) -> None:
        if run.disown(event):
            run.take_live()
            run.watcher = run.live.source = None
            if run.length:
                self._note_change(run)
            else:
                self._erase(run)
