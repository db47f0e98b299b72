"""The host's own JSON, saved as changes so that a round's cost does not grow with it.

A change is `["set", path, value]`, `["delete", path]` or `["extend", path, items]`. Changes that
parallel tools make to different keys, or by appending to one list, are all kept.
"""

import math
from collections.abc import Iterator
from typing import Any

MAX_DEPTH = 64
MAX_BITS = 10_000  # Python refuses to parse a much longer integer

Change = list[Any]


def copy_json(value: Any, what: str, depth: int = 0) -> Any:
    """A deep copy, or a ValueError if the value would not come back equal from JSON."""
    if depth > MAX_DEPTH:
        raise ValueError(f"{what} is nested more than {MAX_DEPTH} deep")
    if isinstance(value, int) and value.bit_length() > MAX_BITS:
        raise ValueError(f"{what} holds an integer of more than {MAX_BITS} bits; give it as text")
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, list | tuple):
        return [copy_json(item, what, depth + 1) for item in value]
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise ValueError(f"{what} must be JSON, but has a key that is not a string")
        return {key: copy_json(item, what, depth + 1) for key, item in value.items()}
    kind = repr(value) if isinstance(value, float) else f"a {type(value).__name__}"
    raise ValueError(f"{what} must be JSON, but holds {kind}")


def changes(old: dict[str, Any], new: dict[str, Any]) -> list[Change]:
    return list(_changes(old, copy_json(new, "data"), []))


def _changes(old: dict[str, Any], new: dict[str, Any], path: list[str]) -> Iterator[Change]:
    for key in old:
        if key not in new:
            yield ["delete", [*path, key]]
    for key, value in new.items():
        was, here = old.get(key), [*path, key]
        if isinstance(value, dict) and isinstance(was, dict | None) and (value or was is not None):
            yield from _changes(was or {}, value, here)
        elif key in old and _same(was, value):
            continue
        elif isinstance(value, list) and was is None:
            yield ["extend", here, value]
        elif isinstance(value, list) and isinstance(was, list) and _same(was, value[: len(was)]):
            yield ["extend", here, value[len(was) :]]
        else:
            yield ["set", here, value]


def _same(old: Any, new: Any) -> bool:
    return bool(old == new) and repr(old) == repr(new)  # to Python, True == 1 == 1.0


def apply(data: dict[str, Any], made: list[Change]) -> None:
    for verb, (*parents, key), *operand in made:
        place = data
        for parent in parents:
            if not isinstance(place.get(parent), dict):
                place[parent] = {}
            place = place[parent]
        if verb == "delete":
            place.pop(key, None)
        elif verb == "extend" and isinstance(place.get(key), list):
            place[key].extend(copy_json(operand[0], "data"))
        else:
            place[key] = copy_json(operand[0], "data")
