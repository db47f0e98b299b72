"""Visits every state of a finite model, breadth first, so that a transcript is a shortest one.

Three things are checked. Safety: each invariant, on every state and step. Deadlock: a state with
no step is one where the model may rest. Progress: while a goal is pending, the steps that the
system owes neither run out nor go round in a circle, so it is reached once the faults stop.
"""

import gc
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from safepoint._verify.transcript import transcript
from safepoint.machines._chart import IllegalEvent, Invariant, Legality, StepInvariant

Step = tuple[Any, Any, Any]  # the event, the state after it, and the effects

DEADLOCK = "no_deadlock"
LEGALITY = "no_illegal_event"
BOUND = "search_ends"

# A fault can make a model endless, and its search would then take all the memory there is.
# Each bound is over four times what the largest model needs.
MOST_STATES = 200_000
MOST_STATES_IF_DEEP = 2_000_000

_STATES_IN_A_TURN = 50
_REPORT_EVERY = 5000


class TooManyStates(Exception):
    def __init__(self, most: int) -> None:
        super().__init__(
            f"the search gave up at its bound of {most:,} states; look for a value that grows "
            "without end, or narrow the model"
        )


class Progress(NamedTuple):
    """A state of which `pending` holds leads, by owed steps alone, to one of which it does not."""

    rule: str
    pending: Callable[[Any], bool]
    without: tuple[type, ...] = ()  # kinds of owed event that this goal may not rely on


Property = Invariant | StepInvariant | Legality | Progress


def name_of(claim: Property) -> str:
    return claim[1].__name__


class Refusal(NamedTuple):
    """Stands for the state after an event that a machine should take and finds illegal."""

    reason: str


class Model:
    """A finite transition system. States are hashable, and `steps` is a pure function."""

    name: str
    bounds: str
    starts: Sequence[Any]
    properties: Sequence[Property]

    def steps(self, state: Any) -> Iterable[Step]:
        raise NotImplementedError

    def keeps(self, state: Any) -> bool:
        """Whether a state is within the bounds. A step out of them is checked, but not followed."""
        return True

    def may_rest(self, state: Any) -> bool:
        """Whether it is no deadlock if the state has no step."""
        return False

    def is_owed(self, event: Any) -> bool:
        """Whether the event is sure to come once it can, unlike a request or a fault."""
        return True

    def is_cleared(self, effects: Any) -> bool:
        """Whether the model has itself checked every step invariant of a step, and all hold."""
        return False

    def view(self, state: Any) -> Any:
        """The part of a state whose changes a transcript shows."""
        return state

    def parts(self) -> Sequence["Model"]:
        """Models that share no state, and together are this one."""
        return [self]

    def gaps(self) -> list[str]:
        """What the exploration should have exercised and did not."""
        return []


class Violation(NamedTuple):
    name: str
    rule: str
    trace: list[str]


@dataclass
class Report:
    name: str
    bounds: str
    invariants: int
    states: int = 0
    transitions: int = 0
    seconds: float = 0.0
    violations: list[Violation] = field(default_factory=list)


@contextmanager
def without_collection() -> Iterator[None]:
    """States hold no cycles, and scanning millions of them costs more than the search.

    The first collection afterwards scans whatever is still held, so drop the model before it.
    """
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


@without_collection()
def explore(
    model: Model,
    *,
    only: str | None = None,
    on_progress: Callable[[int], None] | None = None,
    most_states: int = MOST_STATES,
) -> Report:
    """Check every property, or `only` the named one. The first violation ends the search."""
    began = time.perf_counter()
    search = _Search(model, only, on_progress)
    try:
        violation = _take_turns([search], most_states)
    except TooManyStates as error:
        violation = Violation(BOUND, "", [str(error)])
    report = Report(model.name, model.bounds, len(model.properties))
    report.states, report.transitions = len(search.states), search.transitions
    if violation is not None:
        report.violations.append(violation)
    elif only is None:
        report.violations += [Violation("coverage", "", [gap]) for gap in model.gaps()]
    report.seconds = time.perf_counter() - began
    return report


def find_violation(model: Model, name: str, most_states: int = MOST_STATES) -> Violation | None:
    """A violation of the named property, from the part of the model that shows one soonest."""
    return _take_turns([_Search(part, name, None) for part in model.parts()], most_states)


def _take_turns(searches: Sequence["_Search"], most_states: int) -> Violation | None:
    """So a large search holds up no small one. They share the bound, as they do the memory."""
    turns = deque(search.run() for search in searches)
    while turns:
        turn = turns.popleft()
        try:
            next(turn)
        except StopIteration as end:
            if isinstance(end.value, Violation):
                return end.value
        else:
            turns.append(turn)
        if sum(len(search.states) for search in searches) > most_states:
            raise TooManyStates(most_states)
    return None


def walk(model: Model, most_states: int = MOST_STATES) -> Iterator[tuple[Any, Any, Any, Any]]:
    """Every step within the bounds, unchecked, as (before, event, after, effects)."""
    states = list(model.starts)
    seen = set(states)
    for before in states:
        if len(states) > most_states:
            raise TooManyStates(most_states)
        for event, after, effects in model.steps(before):
            if type(after) is not Refusal and model.keeps(after):
                yield before, event, after, effects
                if after not in seen:
                    seen.add(after)
                    states.append(after)


class _Search:
    def __init__(
        self, model: Model, only: str | None, on_progress: Callable[[int], None] | None
    ) -> None:
        self.model = model
        self.on_progress = on_progress
        self.claims = [claim for claim in model.properties if only in (None, name_of(claim))]
        self.checks_deadlock = only in (None, DEADLOCK)
        self.checks_legality = only in (None, LEGALITY)
        self.goals = [claim for claim in self.claims if isinstance(claim, Progress)]
        self.states: list[Any] = list(dict.fromkeys(model.starts))
        self.parents = [-1] * len(self.states)
        # For each goal, the states where it is pending, and where their owed steps lead.
        self.waits: list[dict[int, tuple[int, ...]]] = [{} for _ in self.goals]
        self.transitions = 0

    def run(self) -> Generator[None, None, Violation | None]:
        """Yields at the end of each turn."""
        model, states, parents = self.model, self.states, self.parents
        of_states = [claim for claim in self.claims if isinstance(claim, Invariant)]
        of_steps = [claim for claim in self.claims if isinstance(claim, StepInvariant)]
        legality = next((claim for claim in self.claims if isinstance(claim, Legality)), None)
        numbers = {state: number for number, state in enumerate(states)}
        for number, start in enumerate(states):
            for invariant in of_states:
                if not invariant.holds(start):
                    return self._broken(invariant, number)
        for number, before in enumerate(states):
            if self.on_progress is not None and not number % _REPORT_EVERY:
                self.on_progress(number)
            if number and not number % _STATES_IN_A_TURN:
                yield
            owed = []
            step = None
            for step in model.steps(before):
                event, after, effects = step
                self.transitions += 1
                if legality and (type(after) is Refusal or not legality.holds(before, event)):
                    return self._broken(legality, number, step)
                if type(after) is Refusal:
                    if self.checks_legality:
                        return self._violation(LEGALITY, "", after.reason, number, [step])
                    continue
                for claim in () if model.is_cleared(effects) else of_steps:
                    if not claim.holds(before, event, after, effects):
                        return self._broken(claim, number, step)
                target = numbers.get(after)
                if target is None:
                    for invariant in of_states:
                        if not invariant.holds(after):
                            return self._broken(invariant, number, step)
                    if not model.keeps(after):
                        continue
                    target = numbers[after] = len(states)
                    states.append(after)
                    parents.append(number)
                if self.goals and model.is_owed(event):
                    owed.append((type(event), target))
            if step is None and self.checks_deadlock and not model.may_rest(before):
                return self._violation(DEADLOCK, "", "Nothing more can happen.", number, [])
            for goal, waits in zip(self.goals, self.waits, strict=True):
                if goal.pending(before):
                    waits[number] = tuple([to for kind, to in owed if kind not in goal.without])
                    if not waits[number]:
                        return self._broken(goal, number, remark="Nothing more is sure to happen.")
        return self._find_endless_wait()

    def _find_endless_wait(self) -> Violation | None:
        for goal, waits in zip(self.goals, self.waits, strict=True):
            if circle := _find_circle(waits):
                remark = f"The last {len(circle) - 1} step(s) can repeat for ever."
                return self._broken(goal, circle[0], *self._steps_along(circle), remark=remark)
        return None

    def _steps_along(self, numbers: list[int]) -> list[Step]:
        return [
            next(s for s in self.model.steps(self.states[source]) if s[1] == self.states[target])
            for source, target in pairwise(numbers)
        ]

    def _broken(self, claim: Property, number: int, *more: Step, remark: str = "") -> Violation:
        meaning = " ".join(f"{claim[1].__doc__ or ''} {remark}".split())
        return self._violation(name_of(claim), claim.rule, meaning, number, more)

    def _violation(
        self, name: str, rule: str, meaning: str, number: int, more: Iterable[Step]
    ) -> Violation:
        path = [number]
        while self.parents[path[-1]] >= 0:
            path.append(self.parents[path[-1]])
        path.reverse()
        view = self.model.view
        steps = [
            (event, after if type(after) is Refusal else view(after), effects)
            for event, after, effects in (*self._steps_along(path), *more)
        ]
        lines = transcript(view(self.states[path[0]]), steps, view(self.model.starts[0]))
        label = f"{name} ({rule})" if rule else name
        return Violation(name, rule, [*lines, f"violates {label}: {meaning}"])


def _find_circle(graph: dict[int, tuple[int, ...]]) -> list[int]:
    """A path that ends where it starts, or else nothing."""
    unvisited = set(graph)
    for root in graph:
        if root not in unvisited:
            continue
        unvisited.remove(root)
        path = {root: iter(graph[root])}
        while path:
            target = next(path[next(reversed(path))], None)
            if target is None:
                path.popitem()
            elif target in path:
                numbers = list(path)
                return [*numbers[numbers.index(target) :], target]
            elif target in unvisited:
                unvisited.remove(target)
                path[target] = iter(graph[target])
    return []


def attempt(event: Any, take: Callable[..., tuple[Any, Any]], *arguments: Any) -> Step:
    """The step that `take` gives, or a `Refusal` if one of the machines finds it illegal."""
    try:
        return event, *take(*arguments)
    except IllegalEvent as error:
        return event, Refusal(str(error)), ()
