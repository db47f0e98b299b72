"""The store that lives and dies with its process."""

import threading
from collections.abc import Sequence

from safepoint.machines import ownership
from safepoint.stores._protocol import Claim, Letter, RunInfo, Snapshot, Watcher, Write, Written
from safepoint.stores._record import RunRecord, call_watcher, ownership_lost, unknown_run
from safepoint.stores._serving import Sending


class _Run(RunRecord):
    __slots__ = ("entries", "watcher")

    def __init__(self, run_id: str) -> None:
        super().__init__(run_id)
        self.entries: list[bytes] = []
        self.watcher: Watcher | None = None

    def snapshot(self, after: int = 0) -> Snapshot:
        return Snapshot(self.info(), self.entries[max(after, 0) :], self.as_inbox())

    def announce(self) -> None:
        if self.watcher is not None:
            call_watcher(self.watcher, self.as_inbox())


class MemoryStore:
    """Keeps runs in this process. Safe from any thread, and no method suspends."""

    def __init__(self) -> None:
        # Watchers are called under the lock, so that they hear of changes in order.
        self._lock = threading.RLock()
        self._runs: dict[str, _Run] = {}
        self._checkpoints: dict[str, bytes] = {}
        self._last_token = 0

    async def acquire(
        self, run_id: str, watcher: Watcher, *, create: bool = False
    ) -> tuple[Claim, Snapshot]:
        with self._lock:
            run = self._runs.get(run_id) or _Run(run_id)
            claim = run.acquire(create=create, floor=self._last_token)
            self._last_token = claim.token
            self._runs[run_id] = run
            run.watcher = watcher
            return claim, run.snapshot()

    async def append(self, claim: Claim, write: Write) -> Written:
        with self._lock:
            run = self._runs.get(claim.run_id)
            if run is None:
                raise ownership_lost(claim.run_id)
            stamp = run.stamp
            written = run.append(claim, write)
            if written.accepted:
                run.entries.append(write.entry)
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
            reaches = run.post(letter)
            if run.stamp != stamp:
                run.announce()
            return reaches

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
            run = self._runs.get(claim.run_id)
            if run is None:
                raise ownership_lost(claim.run_id)
            run.must_be_owned_by(claim)
            del self._runs[claim.run_id]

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

    async def send_letter(self, run_id: str, sending: Sending) -> bool:
        with self._lock:
            run = self._runs.get(run_id) or _Run(run_id)
            stamp, reaches = run.stamp, run.send(sending, floor=self._last_token)
            if run.length > len(run.entries):
                run.entries.append(sending.header)
                self._runs[run_id] = run
            if run.stamp != stamp:
                run.announce()
            return reaches

    async def stop_run(self, run_id: str, letter: Letter, *, pauses: bool) -> bool:
        with self._lock:
            run = self._existing(run_id)
            if reaches := run.stop(letter, pauses=pauses):
                run.announce()
            return reaches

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

    def _disown(self, run: _Run, event: ownership.Release | ownership.Die) -> None:
        if run.disown(event):
            run.watcher = None
            if not run.length:
                del self._runs[run.run_id]
