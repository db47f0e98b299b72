"""What the plug-ins for agent frameworks share (X1 to X3)."""

import json
import re
import warnings
from collections.abc import Iterable, Sequence
from importlib import metadata
from typing import Any

from safepoint._errors import Refused

Delta = list[list[int] | dict[str, Any]]
"""A history, told by the one before it: `[start, stop]` for messages that stay, or a new one."""


def check_version(distribution: str, lowest: str, below: str) -> None:
    """A plug-in calls this before it imports hooks that another version may lack."""
    try:
        found = metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return  # the import that follows names the extra
    if not _numbers(lowest) <= _numbers(found) < _numbers(below):
        raise Refused(
            f"safepoint cannot protect agents of {distribution} {found}. "
            f'Run: pip install "{distribution}>={lowest},<{below}"'
        )


def _numbers(version: str) -> list[int]:
    return [*map(int, re.findall(r"\d+", version)), 0, 0][:3]


def warn_of_unguarded(things: Iterable[str]) -> None:
    """Called by a plug-in's `protect` itself, so that the warning points at the user's line."""
    if named := ", ".join(things):
        warnings.warn(
            f"safepoint cannot guard {named}: after a stop or a crash, that may run again",
            stacklevel=3,
        )


def delta(old: Sequence[dict[str, Any]], new: Sequence[dict[str, Any]]) -> Delta:
    """`new` in few bytes, even if it drops or rewrites some of `old`. Both are JSON."""
    pieces: Delta = []
    places: dict[str, int] | None = None
    stop = 0
    for message in new:
        if stop < len(old) and old[stop] == message:
            place: int | None = stop
        elif stop == len(old):
            place = None
        else:
            places = places or {_key(each): at for at, each in reversed(list(enumerate(old)))}
            place = places.get(_key(message))
        if place is None:
            pieces.append(message)
            continue
        if place == stop and pieces and isinstance(last := pieces[-1], list):
            last[1] += 1
        else:
            pieces.append([place, place + 1])
        stop = place + 1
    return pieces


def _key(message: dict[str, Any]) -> str:
    return json.dumps(message, sort_keys=True)


def fold(deltas: Iterable[Delta]) -> list[dict[str, Any]]:
    """The history that these deltas lead to, from none."""
    history: list[dict[str, Any]] = []
    for pieces in deltas:
        old, history = history, []
        for piece in pieces:
            history += old[piece[0] : piece[1]] if isinstance(piece, list) else [piece]
    return history
