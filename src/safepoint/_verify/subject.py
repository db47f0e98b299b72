"""What a machine or a composition declares in order to join every check."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from safepoint._verify.explorer import Model, Refusal, Step
from safepoint._verify.variants import Variant
from safepoint.machines._chart import Edge, IllegalEvent, Machine, build_step, event_name

FLAG = (False, True)


class Bounds(NamedTuple):
    """The finite part of a machine that is explored."""

    text: str
    events: Sequence[Any] | Callable[[Any], Iterable[Any]]  # illegal ones are passed over
    keeps: Callable[[Any], bool] = lambda state: True
    starts: Sequence[Any] = ()  # besides the initial state

    def events_in(self, state: Any) -> Iterable[Any]:
        return self.events(state) if callable(self.events) else self.events


@dataclass(frozen=True)
class MachineSubject:
    machine: Machine[Any]
    observe: Callable[[Any], Any]
    bounds: Callable[[bool], Bounds]  # given whether the check is deep
    variants: Sequence[Variant]

    @property
    def name(self) -> str:
        return self.machine.name

    def model(self, deep: bool) -> Model:
        return _MachineModel(self.machine, self.bounds(deep))


@dataclass(frozen=True)
class Composition:
    name: str
    model: Callable[[bool], Model]  # given whether the check is deep
    variants: Sequence[Variant]


Subject = MachineSubject | Composition


def every(event: Callable[..., Any], *values: Iterable[Any]) -> list[Any]:
    """The event with each combination of these values for its fields."""
    return [event(*fields) for fields in product(*values)]


class _MachineModel(Model):
    """One machine under every event of its bounds, noting which edges and guards are exercised."""

    def __init__(self, machine: Machine[Any], bounds: Bounds) -> None:
        self.name, self.bounds = machine.name, bounds.text
        self.starts = (machine.initial, *bounds.starts)
        self.properties = machine.properties
        self._machine, self._bounds = machine, bounds
        self._unseen: dict[type, set[str]] = {edge.event: set() for edge in machine.edges}
        self._probe = build_step(machine.name, [self._probed(edge) for edge in machine.edges])

    def steps(self, state: Any) -> Iterator[Step]:
        step, legality = self._machine.step, self._machine.legality
        for event in self._bounds.events_in(state):
            if self._unseen[type(event)]:
                with suppress(IllegalEvent):
                    self._probe(state, event)
            try:
                after, effects = step(state, event)
            except IllegalEvent as error:
                if legality and legality.holds(state, event):
                    yield event, Refusal(str(error)), ()
                continue
            yield event, after, effects

    def keeps(self, state: Any) -> bool:
        return self._bounds.keeps(state)

    def may_rest(self, state: Any) -> bool:
        return any(place.value is state[0] for place in self._machine.chart.final_states)

    def gaps(self) -> list[str]:
        return sorted(gap for gaps in self._unseen.values() for gap in gaps)

    def _probed(self, edge: Edge) -> Edge:
        unseen, event = self._unseen[edge.event], event_name(edge.event)
        number = self._machine.edges.index(edge)
        untaken = f"transition {number} ({edge.source} -{event}-> {edge.target}) is never taken"
        unseen.add(untaken)

        def take(state: Any, event: Any) -> tuple[Any, tuple[()]]:
            unseen.discard(untaken)
            return state, ()

        def watched(guard: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
            gaps = {value: f"guard {guard.__name__} of {event} is never {value}" for value in FLAG}
            unseen.update(gaps.values())

            def watch(state: Any, event: Any) -> bool:
                value = guard(state, event)
                unseen.discard(gaps[value])
                return value

            return watch

        guards = tuple((watched(guard), wanted) for guard, wanted in edge.guards)
        return edge._replace(guards=guards, action=take)
