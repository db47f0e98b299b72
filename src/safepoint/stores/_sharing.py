"""Saves the text that a store's runs are still streaming, so that other processes can show it."""

import time
from collections.abc import Iterable

from safepoint.stores._database import Database
from safepoint.stores._following import LiveWrite
from safepoint.stores._live import LIVE_SECONDS, LiveBuffer
from safepoint.stores._serving import LiveSource


class _Shared:
    """What is unsaved of one claim's live text."""

    __slots__ = ("live", "unsaved")

    def __init__(self, source: LiveSource, key: int, token: int) -> None:
        self.live = LiveBuffer(source)
        # Made once: one for each run at each take measurably delays the text of many streams.
        self.unsaved = LiveWrite(key, token, self.live.pieces, [])

    def take(self) -> bool:
        """Says whether anything is unsaved."""
        if (update := self.live.take()) is not None:
            self.unsaved.dropped.extend(update.dropped)
        return bool(self.unsaved.pieces or self.unsaved.dropped)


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
            shared.live.source = source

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
