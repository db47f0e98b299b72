"""What the stores have in common in sharing live text and in following a run (V3)."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from safepoint.stores._protocol import RunInfo
from safepoint.stores._record import log_fault
from safepoint.stores._serving import LiveSource, LiveUpdate, Progress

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


def take_from(source: LiveSource) -> LiveUpdate | None:
    """A source's fault must not fail its run, or reach another."""
    try:
        return source.take()
    except Exception:
        log_fault("a source of live text raised")
        return None
