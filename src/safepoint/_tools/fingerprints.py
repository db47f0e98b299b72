"""Tells whether two calls of a tool are the same call, for the repeat guard (H10).

A call's fingerprints are a digest of its JSON, and one of the values that the tool would get. Two
calls are the same if they share one. A person is asked if they share only a rough one, or if either
has `IN_DOUBT` because its values cannot be compared.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Mapping
from decimal import Decimal
from typing import Any

from safepoint._engine.commands import IN_DOUBT, ROUGH
from safepoint._journal import codec

_MAX_DEPTH = 100
_STEPS_FOR_DEFAULTS = 20_000


class InDoubt(Exception):
    """The values cannot be compared."""


class Budget:
    """Bounds a walk over values, which may be cyclic, endless or shared many times over."""

    def __init__(self, arguments: str) -> None:
        self._steps = len(arguments) + _STEPS_FOR_DEFAULTS

    def spend(self, depth: int) -> None:
        self._steps -= 1
        if depth > _MAX_DEPTH or self._steps < 0:
            raise InDoubt


def fingerprints(
    arguments: str,
    of_values: Callable[[str], Iterable[str]],
    identity: Collection[str] | None,
) -> tuple[str, ...]:
    found: list[str] = []
    try:
        if (given := codec.parse_object(arguments)) is not None:
            # An argument that seems absent may have been given under another name.
            is_named = given.keys() >= set(identity or ())
            found.append(digest("json", only(identity, given) if is_named else given))
        found += of_values(arguments)  # any that come before an exception stay
    except (Exception, SystemExit):  # a user's validator may raise anything
        found.append(IN_DOUBT)
    return tuple(found)


def rough(kind: str, value: Any) -> str:
    return ROUGH + digest(kind, value)


def settled(one: Any, other: Any) -> Any:
    """What two validations of one call agree on, which leaves out ids that each has made up."""
    if one == other:
        return one
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        return {key: settled(one[key], other[key]) for key in one}
    if isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        return list(map(settled, one, other))
    return ["varies"]


def only(identity: Collection[str] | None, values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: v for name, v in values.items() if identity is None or name in identity}


def canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def number_text(number: int | float | Decimal) -> str:
    """One spelling for a number, whatever its type: 7, 7.0 and Decimal("7.00") give "7"."""
    exact = Decimal(float.__repr__(number)) if isinstance(number, float) else Decimal(number)
    sign, digits, exponent = exact.as_tuple()
    if not isinstance(exponent, int):  # infinite, or not a number
        return str(exact)
    if not exact:
        return "0"
    # `Decimal.normalize` would round to the precision of the thread's context.
    kept = "".join(map(str, digits)).rstrip("0")
    exact = Decimal(f"{'-' * sign}{kept}e{exponent + len(digits) - len(kept)}")
    return format(exact, "f" if abs(exact.adjusted()) < 400 else "e")


def digest(kind: str, value: Any) -> str:
    return hashlib.blake2b(canonical([kind, value]).encode(), digest_size=12).hexdigest()
