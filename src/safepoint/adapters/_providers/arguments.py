"""Reads a call's arguments from the pieces in which they came, which may hold several copies."""

import json
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from safepoint.adapters._providers.jsontext import Json

_decode = json.JSONDecoder().raw_decode


def as_object(text: str) -> Json | None:
    """The JSON object that the text holds, or None if it holds anything else."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def as_text(arguments: object) -> str:
    """Arguments as JSON text, which some servers send as an object or as null."""
    if isinstance(arguments, str):
        return arguments
    return "" if arguments is None else json.dumps(arguments)


def includes(whole: Json, part: Json) -> bool:
    """Whether `whole` has every member of `part`, also in nested objects, with the same value."""
    pairs: list[tuple[object, object]] = [(whole, part)]
    while pairs:
        more, less = pairs.pop()
        if isinstance(more, dict) and isinstance(less, dict) and less.keys() <= more.keys():
            pairs += ((more[key], less[key]) for key in less)
        elif more != less:
            return False
    return True


def goes_on_from(whole: str, part: str) -> bool:
    """Whether `part` may be a beginning of `whole` that the server closed to make it JSON."""
    return whole.startswith(part.rstrip('"]} \n')) and len(whole) > len(part)


def respelled(value: Any) -> Any:
    """With each number and flag as text, for a tool reads `7` and `"7"` alike."""
    if isinstance(value, dict):
        return {key: respelled(member) for key, member in value.items()}
    if isinstance(value, list):
        return [respelled(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if value is None or isinstance(value, str) else json.dumps(value)


def cut_short(text: str) -> str:
    """The text as something that is no JSON object, so that its call is refused and not run."""
    return text if text.strip() and as_object(text) is None else text.rstrip()[:-1] or "{"


def join(pieces: list[str], *, limited: bool = False) -> str:
    """The arguments, once. Pieces that have no single reading are only strung together.

    If the token limit ended the reply, what looks like a fuller copy may be cut as well, so then
    only equal copies are read as one.
    """
    text = "".join(pieces)
    if len(pieces) < 2 or as_object(text) is not None or _could_go_on(text):
        return text
    ends = list(accumulate(map(len, pieces)))
    copies = _whole_copies(text, ends)
    if not copies:
        return text
    fullest, value = max(copies.values(), key=lambda copy: (len(copy[1]), len(copy[0])))
    # The text must be a row of copies, and of starts that the server gave up, and end on a copy.
    reached = {0}
    for position in [0, *ends]:
        if position not in reached:
            continue
        if position in copies:
            copy, members = copies[position]
            if members == value if limited else includes(value, members):
                reached.add(position + len(copy))
        elif not limited:
            reached.update(_ends_of_starts(text, ends, position, fullest.lstrip()))
    return fullest if len(text) in reached else text


def _ends_of_starts(text: str, ends: list[int], position: int, copy: str) -> Iterator[int]:
    """The end of each piece up to which the text, from this position, begins as the copy does."""
    start = position
    for number in range(bisect_right(ends, position), len(ends)):
        end = ends[number]
        if end == len(text) or not copy.startswith(text[start:end], start - position):
            return
        yield end
        start = end


def _could_go_on(text: str) -> bool:
    """Whether the text is JSON that lacks only its end, so that an object in it may be nested."""
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return error.pos == len(text)
    except (ValueError, RecursionError):
        pass
    return False


def _whole_copies(text: str, ends: list[int]) -> dict[int, tuple[str, Json]]:
    """Each object that begins and ends with a piece and lies within no other, by its position."""
    copies: dict[int, tuple[str, Json]] = {}
    covered = 0
    for start, next_start in zip([0, *ends], ends, strict=False):
        opening = text[start:next_start].lstrip()
        if start < covered or not opening.startswith("{"):
            continue
        try:
            value, end = _decode(text, next_start - len(opening))
        except (ValueError, RecursionError):
            continue
        last = bisect_right(ends, end - 1)
        if text[end : ends[last]].strip():
            continue
        while last + 1 < len(ends) and not text[ends[last] : ends[last + 1]].strip():
            last += 1
        covered = ends[last]
        copies[start] = text[start:covered], value
    return copies
