"""What a request to stop asks for."""

import enum
import math
from typing import NamedTuple

from safepoint.machines import cancel

NANOSECONDS = 1_000_000_000


class Mode(enum.Flag, boundary=enum.KEEP):
    """Where a run may stop. `|` joins modes, and `IMMEDIATE` absorbs the others."""

    AFTER_MODEL = 1
    AFTER_TOOLS = 2
    IMMEDIATE = 7


SAFE_POINTS = Mode.AFTER_MODEL | Mode.AFTER_TOOLS


class StopRequest(NamedTuple):
    mode: Mode = Mode.IMMEDIATE
    timeout: float | None = None
    recursive: bool = False
    cancels: bool = True  # false for a pause, and for a parent that stops its background children
    hands_over: bool = False  # a pause that leaves the run due, for another process to take

    def as_event(self, now: int) -> cancel.Request:
        """`now` is in nanoseconds."""
        if self.mode is Mode.IMMEDIATE:
            return cancel.Request(recursive=self.recursive)
        points = (Mode.AFTER_MODEL in self.mode, Mode.AFTER_TOOLS in self.mode)
        if self.timeout is None:
            return cancel.Request(*points, self.recursive)
        span = int(self.timeout * NANOSECONDS)
        # The machine ignores a timeout of zero; to a caller it means that the time is up (C4).
        return cancel.Request(*points, self.recursive, max(span, 1), now if span > 0 else now - 1)


ABANDON = StopRequest(recursive=True)


def stop_request(
    mode: Mode, timeout: float | None, recursive: bool, cancels: bool = True
) -> StopRequest:
    """From a user's arguments, which it checks."""
    check_mode(mode)
    if timeout is not None:
        if math.isnan(timeout):
            raise ValueError("timeout is NaN; give a number of seconds, or None")
        timeout = None if timeout > 1e12 else max(float(timeout), 0.0)
    return StopRequest(mode, timeout, bool(recursive), cancels)


def pause_request(mode: Mode, timeout: float | None) -> StopRequest:
    return stop_request(mode, timeout, recursive=True, cancels=False)


def hand_over_request(timeout: float) -> StopRequest:
    """A pause at the next safe points that leaves the run due, for another process to take."""
    return pause_request(SAFE_POINTS, timeout)._replace(hands_over=True)


def check_mode(mode: Mode) -> None:
    if not isinstance(mode, Mode):
        raise TypeError(f"mode must be a safepoint.Mode, not {mode!r}")
    if mode is not Mode.IMMEDIATE and mode.value not in (1, 2, 3):
        raise ValueError("mode must be AFTER_MODEL, AFTER_TOOLS, both of them, or IMMEDIATE")


def mode_named(names: list[str]) -> Mode:
    return SAFE_POINTS if len(set(names)) > 1 else Mode[names[0].upper()]
