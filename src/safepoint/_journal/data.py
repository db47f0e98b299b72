"""The host's own JSON, saved as changes so that a round's cost does not grow with it.

A change is `["set", path, value]`, `["delete", path]` or `["extend", path, items]`. Changes that
parallel tools make to different keys, or by appending to one list, are all kept. `collides` finds
those that would undo another's.
"""

import marshal
import math
from collections.abc import Iterator
from typing import Any

from safepoint._journal import limits

Change = list[Any]

_ABSENT: Any = object()


def copy_json(value: Any, what: str) -> Any:
    """A deep copy, or a ValueError if the value is too large or would not come back equal."""
    values, characters = limits.DATA_VALUES, limits.DATA_CHARACTERS

    def copy(value: Any, depth: int) -> Any:
        nonlocal values, characters
        if depth > limits.DATA_DEPTH:
            raise ValueError(f"{what} is nested more than {limits.DATA_DEPTH} deep")
        if isinstance(value, str):
            characters -= len(value)
            return str.__str__(value)  # a subclass comes back plain, as it does from the journal
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, float) and math.isfinite(value):
            return float(value)
        if isinstance(value, int):
            if value.bit_length() > limits.DATA_INTEGER_BITS:
                bits = limits.DATA_INTEGER_BITS
                raise ValueError(
                    f"{what} holds an integer of more than {bits} bits; give it as text"
                )
            return int(value)
        if not isinstance(value, list | tuple | dict):
            kind = repr(value) if isinstance(value, float) else f"a {type(value).__name__}"
            raise ValueError(f"{what} must be JSON, but holds {kind}")
        values -= len(value)
        if values < 0:
            raise ValueError(f"{what} holds more than {limits.DATA_VALUES:,} values")
        if not isinstance(value, dict):
            return [copy(item, depth + 1) for item in value]
        if not all(isinstance(key, str) for key in value):
            raise ValueError(f"{what} must be JSON, but has a key that is not a string")
        characters -= sum(map(len, value))
        return {str.__str__(key): copy(item, depth + 1) for key, item in value.items()}

    copied = copy(value, 0)
    if characters < 0:
        raise ValueError(f"{what} holds more than {limits.DATA_CHARACTERS:,} characters of text")
    return copied


def copy_object(value: object) -> dict[str, Any]:
    """A checked copy of what the host gives as `data`."""
    if not isinstance(value, dict):
        raise TypeError(f"data must be a dict, not {type(value).__name__}")
    copy: dict[str, Any] = copy_json(value, "data")
    return copy


def copy_stored(value: Any) -> Any:
    """A deep copy of JSON that has been stored, and so must open whatever its size."""
    if isinstance(value, list):
        return [copy_stored(item) for item in value]
    if isinstance(value, dict):
        return {key: copy_stored(item) for key, item in value.items()}
    return value


def fingerprint(value: dict[str, Any]) -> object:
    """If two are equal, so are the values and all their types. It is far quicker than a copy."""
    try:
        return marshal.dumps(value)
    except ValueError:  # it holds a subclass, or what is not JSON
        return object()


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


def collides(change: Change, base: dict[str, Any], current: dict[str, Any]) -> bool:
    """Whether a change that was made to `base` would undo what has happened since (K8)."""
    verb, path, *operand = change
    was: Any = base
    now: Any = current
    for key in path:
        if not isinstance(now, dict) and not _same(was, now):
            return True  # an object on the way was removed or replaced
        was, now = _member(was, key), _member(now, key)
    if _same(was, now):
        return False
    if verb == "extend":
        return not isinstance(now, list)
    if verb == "delete":
        return now is not _ABSENT
    return not (_same(operand[0], now) and _is_the_same_twice(was, now))


def _is_the_same_twice(was: Any, value: Any) -> bool:
    """Whether two writes of the value mean the same as one, unlike adding to a count or a text."""
    if isinstance(value, str):
        return not (isinstance(was, str) and value.startswith(was))
    return value is None or isinstance(value, bool) or value == {}


def _member(value: Any, key: str) -> Any:
    return value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT


def apply(data: dict[str, Any], made: list[Change]) -> None:
    for verb, (*parents, key), *operand in made:
        if verb not in ("set", "extend", "delete"):
            raise ValueError(f"there is no change of the kind {verb!r}")
        place = data
        for parent in parents:
            if not isinstance(place.get(parent), dict):
                place[parent] = {}
            place = place[parent]
        if verb == "delete":
            place.pop(key, None)
        elif verb == "extend" and isinstance(place.get(key), list):
            place[key].extend(copy_stored(operand[0]))
        else:
            place[key] = copy_stored(operand[0])
