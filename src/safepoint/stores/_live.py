"""The text that a run is still streaming, and how much of a run a follower has been given."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from safepoint.stores._protocol import RunInfo
from safepoint.stores._record import log_fault
from safepoint.stores._serving import LiveSource, LiveUpdate, Piece, Progress

LIVE_SECONDS = 0.025  # between two takes from a source
FOLLOW_SECONDS = 1.0  # the longest that a follower waits


class Mark(NamedTuple):
    """What a follower has been given."""

    birth: int | None = None  # tells the run from an earlier or a later one with its id
    info: RunInfo | None = None
    length: int = 0
    piece: int = 0  # the last one's number; numbers only rise within a run
    key: int | None = None  # the run's, in a database
    pulse: Hashable = None  # a database's own value, which changes whenever `info` does

    def is_behind(self, progress: Progress) -> bool:
        if self.info is None or progress.entries or progress.pieces:
            return True
        info = progress.info
        return info != self.info and replace(info, length=self.info.length) != self.info


class LiveBuffer:
    """The pieces taken from a run's source, numbered from 1, less those of dropped streams."""

    __slots__ = ("count", "pieces", "source")

    def __init__(self, source: LiveSource | None = None) -> None:
        self.source = source
        self.pieces: list[tuple[int, Piece]] = []
        self.count = 0

    def take(self) -> LiveUpdate | None:
        """Add what is new at the source, and return it."""
        try:
            update = None if self.source is None else self.source.take()
        except Exception:  # a source's fault must not fail its run, or reach another
            log_fault("a source of live text raised")
            return None
        if update is not None:
            self.pieces += enumerate(update.pieces, self.count + 1)
            self.count += len(update.pieces)
            if update.dropped:
                self.pieces[:] = [x for x in self.pieces if x[1].stream not in update.dropped]
        return update
