"""The messages of a view or an imported history, and whether they make a valid one (H1)."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

_PARTS_OF_ROLE = {
    "user": {"text", "media"},
    "assistant": {"text", "call", "opaque"},
    "tool": {"result"},
    "custom": {"custom"},
}


class Message(NamedTuple):
    role: str
    calls: tuple[str, ...] = ()  # the ids of those that it makes
    answers: str | None = None  # the id of the call whose result it is
    holds: tuple[tuple[str, object], ...] = ()  # what a view may have to keep of it


def calls_in(parts: Iterable[Any]) -> list[list[str]]:
    return [part for part in parts if isinstance(part, list) and part[0] == "call"]


def is_well_formed(message: dict[str, Any]) -> bool:
    role, parts = message["role"], message["parts"]
    kinds = ["text" if isinstance(part, str) else part[0] for part in parts]
    if not _PARTS_OF_ROLE[role].issuperset(kinds) or (role in ("tool", "custom") and kinds[1:]):
        return False
    says_something = any(p.strip() if isinstance(p, str) else p[0] != "opaque" for p in parts)
    return says_something and all(call[1] for call in calls_in(parts))


def results_follow_calls(messages: Sequence[Message], seams: Iterable[int]) -> bool:
    """Looks only at the rounds that end at a seam or reach across one. Seams come in order."""
    checked = 0
    for seam in seams:
        if seam <= checked:
            continue
        start = seam - 1
        while start and messages[start].role == "tool":
            start -= 1
        checked = start + 1
        while checked < len(messages) and messages[checked].role == "tool":
            checked += 1
        if tuple(one.answers for one in messages[start + 1 : checked]) != messages[start].calls:
            return False
    return True
