"""Turns the engine's tables into hashable values and back, so that a state can be forked.

The converters follow from the fields' annotations, so a new field is never left out of a state.
They run at every step, so they are compiled from source, as a dataclass's own methods are.
"""

import types
import typing
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, NamedTuple

from safepoint._engine.activation import Activation, Agent, Proposal
from safepoint._engine.commands import Command
from safepoint._engine.inputs import Answered, Input, Now
from safepoint._engine.state import State
from safepoint._journal.records import Record


class Sealed(dict[Any, Any]):
    """A dict that nobody changes any more."""

    def __hash__(self) -> int:  # type: ignore[override]
        return len(self)


class Converter(NamedTuple):
    """Two expressions, in which `{0}` stands for the value."""

    freeze: str
    thaw: str = "{0}"


def _sealed(event: Input) -> Input:
    return event._replace(answers=Sealed(event.answers)) if isinstance(event, Answered) else event


_SCOPE: dict[str, Any] = {"Sealed": Sealed, "sealed": _sealed}
_TAGGED = Converter("(type({0}), {0})", "{0}[1]")
_BY_TYPE: dict[Any, Converter] = {
    Record: Converter("Sealed({0})"),
    Proposal: Converter("{0}._replace(records=tuple(map(Sealed, {0}.records)))"),
    Command: _TAGGED,  # tuples of different types can be equal
    Input: Converter("(type({0}), sealed({0}))", "{0}[1]"),
    Now: Converter("None"),  # each input brings its own
}
_BY_FIELD = {(Agent, "conversation"): Converter("{0}.number")}


def _converter(hint: Any) -> Converter | None:
    """None for a type whose values never change."""
    if hint in _BY_TYPE:
        return _BY_TYPE[hint]
    if isinstance(hint, type) and is_dataclass(hint):
        if vars(hint)["__dataclass_params__"].frozen:
            return None
        return Converter(*(f"{each.__name__}({{0}})" for each in _compile(hint)))
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is set:
        return Converter("frozenset({0})", "set({0})")
    if origin not in (list, dict, types.UnionType, typing.Union):
        return None
    inner = _converter(arguments[1 if origin is dict else 0])
    if origin not in (list, dict):
        return inner and Converter(*(f"(None if {{0}} is None else {each})" for each in inner))
    if inner is None and origin is list:
        return Converter("tuple({0})", "list({0})")
    if inner is None:
        return _unless_empty("tuple({0}.items())", "dict({0})", "{{}}")
    freeze, thaw = (each.replace("{0}", "x") for each in inner)
    if origin is list:
        return _unless_empty(f"tuple([{freeze} for x in {{0}}])", f"[{thaw} for x in {{0}}]", "[]")
    return _unless_empty(
        f"tuple([(key, {freeze}) for key, x in {{0}}.items()])",
        "{{key: " + thaw + " for key, x in {0}}}",
        "{{}}",
    )


def _unless_empty(freeze: str, thaw: str, empty: str) -> Converter:
    """Most tables are empty, and that is cheaper to ask than to find out."""
    return Converter(f"({freeze} if {{0}} else ())", f"({thaw} if {{0}} else {empty})")


@cache
def _compile(kind: Any) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    """The functions that freeze and thaw a dataclass."""
    hints, name = typing.get_type_hints(kind), f"{kind.__name__}_{id(kind)}"
    frozen, thawed = [], []
    for position, field in enumerate(fields(kind)):
        found = _BY_FIELD.get((kind, field.name)) or _converter(hints[field.name])
        freeze, thaw = found or Converter("{0}")
        frozen.append(freeze.format(f"row.{field.name}"))
        thawed.append(thaw.format(f"row[{position}]"))
    _SCOPE[name] = kind
    exec(f"def freeze_{name}(row): return ({', '.join(frozen)},)", _SCOPE)
    exec(f"def thaw_{name}(row): return {name}({', '.join(thawed)})", _SCOPE)
    return _SCOPE[f"freeze_{name}"], _SCOPE[f"thaw_{name}"]


freeze_state, thaw_state = _compile(State)
freeze_activation, _thaw_activation = _compile(Activation)


def thaw_activation(frozen: tuple[Any, ...]) -> Activation:
    run: Activation = _thaw_activation(frozen)
    for number, agent in run.agents.items():
        agent.conversation = run.state.conversations[number]
    return run
