"""What the plug-ins for agent frameworks share (X1 to X3)."""

import re
import warnings
from collections.abc import Iterable
from importlib import metadata

from safepoint._errors import Refused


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


def check_stream(stream: object) -> None:
    if not isinstance(stream, bool):
        raise TypeError(f"stream takes True or False, not {stream!r}")
