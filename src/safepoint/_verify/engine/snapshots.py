"""Turns the engine's tables into hashable values and back, so that a state can be forked.

The converters follow from the fields' annotations, so a new field is never left out of a state.
"""

import types
import typing
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from safepoint._engine.activation import Activation, Agent, Proposal
from safepoint._engine.commands import Command
from safepoint._engine.inputs import Input, Now
from safepoint._engine.state import State
from safepoint._journal.records import Record


class Sealed(dict[Any, Any]):
    """A dict that nobody changes any more."""

    def __hash__(self) -> int:  # type: ignore[override]
        return len(self)


class Converter(NamedTuple):
    freeze: Callable[[Any], Any]
    thaw: Callable[[Any], Any]


def _same(value: Any) -> Any:
    return value


_TAGGED = Converter(lambda value: (type(value), value), lambda pair: pair[1])
_BY_TYPE: dict[Any, Converter] = {
    Record: Converter(Sealed, _same),
    Proposal: Converter(lambda p: p._replace(records=tuple(map(Sealed, p.records))), _same),
    Command: _TAGGED,  # tuples of different types can be equal
    Input: _TAGGED,
    Now: Converter(lambda now: None, _same),  # each input brings its own
}
_BY_FIELD = {(Agent, "conversation"): Converter(attrgetter("number"), _same)}


def _converter(hint: Any) -> Converter | None:
    """None for a type whose values never change."""
    if hint in _BY_TYPE:
        return _BY_TYPE[hint]
    if isinstance(hint, type) and is_dataclass(hint):
        return None if vars(hint)["__dataclass_params__"].frozen else _of_dataclass(hint)
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is set:
        return Converter(frozenset, set)
    if origin not in (list, dict, types.UnionType, typing.Union):
        return None
    inner = _converter(arguments[1 if origin is dict else 0])
    if inner is None:
        plain = {list: Converter(tuple, list), dict: Converter(lambda d: tuple(d.items()), dict)}
        return plain.get(origin)
    freeze, thaw = inner
    if origin is list:
        return Converter(lambda x: tuple(map(freeze, x)), lambda x: list(map(thaw, x)))
    if origin is dict:
        return Converter(
            lambda table: tuple([(key, freeze(row)) for key, row in table.items()]),
            lambda pairs: {key: thaw(row) for key, row in pairs},
        )
    return Converter(lambda x: x if x is None else freeze(x), lambda x: x if x is None else thaw(x))


def _of_dataclass(kind: Any) -> Converter:
    names, hints = [field.name for field in fields(kind)], typing.get_type_hints(kind)
    found = [_BY_FIELD.get((kind, name)) or _converter(hints[name]) for name in names]
    changing = [(position, *each) for position, each in enumerate(found) if each is not None]
    read = attrgetter(*names)

    def freeze(row: Any) -> tuple[Any, ...]:
        values = list(read(row))
        for position, freeze_field, _ in changing:
            values[position] = freeze_field(values[position])
        return tuple(values)

    def thaw(frozen: tuple[Any, ...]) -> Any:
        values = list(frozen)
        for position, _, thaw_field in changing:
            values[position] = thaw_field(values[position])
        return kind(*values)

    return Converter(freeze, thaw)


freeze_state, thaw_state = _of_dataclass(State)
freeze_activation, _thaw_activation = _of_dataclass(Activation)


def thaw_activation(frozen: tuple[Any, ...]) -> Activation:
    run: Activation = _thaw_activation(frozen)
    for number, agent in run.agents.items():
        agent.conversation = run.state.conversations[number]
    return run
