"""Compiles a python-statemachine declaration into the pure `step` that ships and is checked.

A machine's state is a NamedTuple whose first field is `phase`, and each `State` of its chart
has a phase as its value. An event is a NamedTuple, named in the chart in snake case. A guard is
`(state, event) -> bool`; an action is `(state, event) -> (state, effects)` and leaves the phase
alone. The first transition whose guards hold is taken. If there is none, the event is illegal.

Events are tuples, so two of different types can be equal: tell them apart by `type`.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

from statemachine import State, StateChart

from safepoint._errors import SafepointError

S = TypeVar("S", bound=tuple[Any, ...])
Guard = Callable[[Any, Any], bool]
Action = Callable[[Any, Any], tuple[Any, tuple[Any, ...]]]

_CONVENTION = re.compile(r"(on|before|after)_")


class IllegalEvent(SafepointError):
    """The machine has no transition for this event in this state."""


class Edge(NamedTuple):
    source: Any
    event: type
    guards: tuple[tuple[Guard, bool], ...]  # each with the value that it must have
    action: Action | None
    target: Any


class Invariant(NamedTuple):
    """Holds of every reachable state: `holds(state)`. Together they must be inductive."""

    rule: str
    holds: Callable[[Any], bool]


class StepInvariant(NamedTuple):
    """Holds of every step: `holds(before, event, after, effects)`."""

    rule: str
    holds: Callable[[Any, Any, Any, Any], bool]


class Observation(Invariant):
    """Holds of what the module's functions say about any state that keeps the invariants."""

    __slots__ = ()


class Legality(NamedTuple):
    """The machine has a step exactly when `holds(state, event)`."""

    rule: str
    holds: Callable[[Any, Any], bool]


class Machine(Generic[S]):
    """A compiled chart, with the properties by which it joins every check.

    A property is known by its function's name, and explained by its docstring. `invariants` are
    those that a single legal step can be held to.
    """

    def __init__(
        self,
        name: str,
        chart: type[StateChart[Any]],
        initial: S,
        events: Iterable[type],
        properties: Iterable[Invariant | StepInvariant | Legality],
    ) -> None:
        self.name = name
        self.chart = chart
        self.initial = initial
        self.events = {event_name(event): event for event in events}
        self.properties = tuple(properties)
        self.invariants = tuple(
            found for found in self.properties if not isinstance(found, Observation | Legality)
        )
        self.legality = next((p for p in self.properties if isinstance(p, Legality)), None)
        self.edges = _read_edges(chart, self.events)
        self.step: Callable[[S, Any], tuple[S, tuple[Any, ...]]] = build_step(name, self.edges)

    def transition(self, state: S, event: Any) -> Edge | None:
        """The edge that `step` would take, or None if the event is illegal."""
        for edge in self.edges:
            if (edge.event is type(event) and edge.source is state[0]) and all(
                guard(state, event) == wanted for guard, wanted in edge.guards
            ):
                return edge
        return None


def stay(*places: State, **callbacks: Any) -> Any:
    """For a chart: a transition from each of these places to itself."""
    first, *others = (place.to(place, **callbacks) for place in places)
    for other in others:
        first |= other
    return first


def event_name(event: type) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", event.__name__).lower()


def build_step(name: str, edges: Iterable[Edge]) -> Action:
    table: dict[type, dict[Any, list[tuple[Any, ...]]]] = {}
    for edge in edges:
        moves = edge.target if edge.target is not edge.source else None
        row = table.setdefault(edge.event, {}).setdefault(edge.source, [])
        row.append((edge.guards, edge.action, moves))
    make = tuple.__new__

    def step(state: Any, event: Any) -> tuple[Any, tuple[Any, ...]]:
        for guards, action, target in table[type(event)].get(state[0], ()):
            for guard, wanted in guards:
                if guard(state, event) != wanted:
                    break
            else:
                effects: tuple[Any, ...] = ()
                if action is not None:
                    state, effects = action(state, event)
                if target is not None:
                    state = make(type(state), (target, *state[1:]))
                return state, effects
        raise IllegalEvent(f"{name}: {event!r} cannot happen in {state!r}")

    return step


def cached(step: Callable[[S, Any], tuple[S, tuple[Any, ...]]]) -> Callable[..., tuple[S, Any]]:
    """`step` with its results remembered, for a machine whose few states come round and round."""
    return lru_cache(maxsize=1024, typed=True)(step)


def _read_edges(chart: type[StateChart[Any]], events: Mapping[str, type]) -> tuple[Edge, ...]:
    def refuse(what: str) -> TypeError:
        return TypeError(f"{chart.__name__}: the compiler does not implement {what}")

    for attribute, value in vars(chart).items():
        if _CONVENTION.match(attribute) and callable(value) and attribute not in events:
            raise refuse(f"callbacks found by name ({attribute})")
    edges = []
    for state in chart.states:
        if state.states:
            raise refuse(f"nested states ({state.id})")
        if _declared(state.enter) or _declared(state.exit):
            raise refuse(f"enter and exit callbacks ({state.id})")
        for move in state.transitions:
            guards, actions = _declared(move.cond), _declared(move.on)
            if _declared(move.before) or _declared(move.after) or _declared(move.validators):
                raise refuse("before, after and validator callbacks")
            if not all(callable(spec.func) for spec in guards + actions):
                raise refuse("string callbacks")
            if len(actions) > 1 or not list(move.events) or move.target is None:
                raise refuse("several actions on a transition, or one without event or target")
            for event in move.events:
                if event.id not in events:
                    raise TypeError(f"{chart.__name__}: no class is given for event {event.id}")
                edges.append(
                    Edge(
                        state.value,
                        events[event.id],
                        tuple((spec.func, spec.expected_value) for spec in guards),
                        actions[0].func if actions else None,
                        move.target.value,
                    )
                )
    return tuple(edges)


def _declared(callbacks: Iterable[Any]) -> list[Any]:
    return [spec for spec in callbacks if not spec.is_convention]
