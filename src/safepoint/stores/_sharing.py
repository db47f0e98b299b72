"""Takes the live text of the runs that a store owns, and saves it all together (V3)."""

import time
from collections.abc import Iterable

from safepoint.stores._database import Database, LiveWrite
from safepoint.stores._live import LIVE_SECONDS, take_from
from safepoint.stores._serving import LiveSource


class _Shared:
    __slots__ = ("count", "source", "unsaved")

    def __init__(self, source: LiveSource, key: int, token: int) -> None:
        self.source = source
        self.count = 0  # of the claim's pieces
        self.unsaved = LiveWrite(key, token, [], [])

    def take(self) -> bool:
        """Says whether anything is unsaved."""
        _, _, pieces, dropped = self.unsaved
        if (update := take_from(self.source)) is not None:
            pieces += enumerate(update.pieces, self.count + 1)
            self.count += len(update.pieces)
            if update.dropped:
                pieces[:] = [each for each in pieces if each[1].stream not in update.dropped]
                dropped += update.dropped
        return bool(pieces or dropped)


class Sharing:
    """For the committer's thread alone, which so keeps pieces and entries in order."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._runs: dict[str, _Shared] = {}
        self._next = 0.0

    def add(self, run_id: str, source: LiveSource, key: int, token: int) -> None:
        if (shared := self._runs.get(run_id)) is None:
            self._runs[run_id] = _Shared(source, key, token)
        else:
            shared.take()
            shared.source = source

    def remove(self, run_id: str) -> None:
        self._runs.pop(run_id, None)

    def seconds_left(self) -> float | None:
        """Until all sources are to be taken from. None if there are none."""
        return max(self._next - time.monotonic(), 0) if self._runs else None

    def save(self, run_ids: Iterable[str]) -> None:
        """What these runs have, and when it is time, what all have. A failure loses nothing."""
        if not self._runs:
            return
        started = time.monotonic()
        if started < self._next:
            self._save([self._runs[each] for each in set(run_ids) if each in self._runs])
            return
        try:
            self._save(self._runs.values())
        finally:  # at least half of the thread's time is left for commits
            self._next = started + max(LIVE_SECONDS, 2 * (time.monotonic() - started))

    def _save(self, runs: Iterable[_Shared]) -> None:
        if writes := [shared.unsaved for shared in runs if shared.take()]:
            with self._database.transaction(write=True, flush=False):
                self._database.save_live(writes)
            for write in writes:
                write.pieces.clear()
                write.dropped.clear()
