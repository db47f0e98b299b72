"""Measures how many wrong machines are caught by their own invariants, with no other help.

    python -m scripts.mutation_invariants [--same] [MACHINE ...]

Each guard, action, observer and edge of each machine in the registry is mutated, in this process.
A mutant changes behaviour if it differs from the original on some step or in what some observer
says. The steps are all those within the explorer's bounds, and then seeded walks with larger
numbers. It is caught if a property of its machine is false; a deadlock, a gap in coverage, a
vector or a test does not count. A mutant that raises is left out, for any check would catch it.

A survivor fails the run, unless mutation_survivors.toml explains it.
"""

import argparse
import itertools
import random
import sys
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, StrEnum
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple, get_type_hints

from safepoint._verify import registry
from safepoint._verify.explorer import explore, name_of
from safepoint._verify.subject import MachineSubject
from safepoint.machines._chart import IllegalEvent, Invariant, Legality, Machine, build_step
from scripts.mutation_operators import chart_mutants, function_mutants

WALKS, WALK_LENGTH = 400, 30


class Verdict(StrEnum):
    CAUGHT = "caught"
    CAUGHT_BEYOND = "caught beyond the bounds"  # by an invariant, on a step of a walk
    SURVIVED = "survived"
    SAME = "same behaviour"
    RAISES = "raises"


class Sample(NamedTuple):
    """A step of the original machine."""

    before: Any
    event: Any
    result: Any  # the state and effects, or None if the event is illegal
    within_bounds: bool


class Report(NamedTuple):
    """What an observer of the original machine says."""

    observer: FunctionType
    arguments: tuple[Any, ...]
    answer: str


def explained() -> dict[str, dict[str, str]]:
    return tomllib.loads(Path(__file__).with_name("mutation_survivors.toml").read_text("utf-8"))


def measure(subject: MachineSubject) -> dict[Verdict, list[str]]:
    """The mutants' descriptions, by verdict."""
    machine, verdicts = subject.machine, defaultdict(list)
    if violations := explore(subject.model(False)).violations:
        raise SystemExit(f"{subject.name} fails unchanged: {violations[0].trace[-1]}")
    samples = [*_within_bounds(subject), *_walks(subject)]
    states = list(dict.fromkeys(sample.before for sample in samples))
    reports = list(_reports(subject, states))
    for function, its_samples in _callers(machine, samples, reports).items():
        its_reports = [report for report in reports if function in _reached(report.observer)]
        for name, code in function_mutants(function):
            with _swapped(function, "__code__", code):
                verdicts[_judge(subject, its_samples, its_reports, states)].append(name)
    by_event = defaultdict(list)
    for sample in samples:
        by_event[type(sample.event), sample.before[0]].append(sample)
    for name, changed, edges in chart_mutants(machine):
        with _swapped(machine, "step", build_step(machine.name, edges)):
            its_samples = by_event[changed.event, changed.source]
            verdicts[_judge(subject, its_samples, [], states)].append(name)
    return verdicts


def _judge(
    subject: MachineSubject, samples: list[Sample], reports: list[Report], states: list[Any]
) -> Verdict:
    machine = subject.machine
    try:
        # Up to its first difference the mutant is the original, so it does reach that step.
        first = next((s for s in samples if _take(machine, s.before, s.event) != s.result), None)
        if first is None and all(repr(r.observer(*r.arguments)) == r.answer for r in reports):
            return Verdict.SAME
        if first is not None and _breaks(machine, first.before, first.event):
            return Verdict.CAUGHT if first.within_bounds else Verdict.CAUGHT_BEYOND
        if _exploration_catches(subject, 10 * len(states)):
            return Verdict.CAUGHT
    except Exception:
        return Verdict.RAISES
    return Verdict.SURVIVED


def _exploration_catches(subject: MachineSubject, most_states: int) -> bool:
    model, count = subject.model(False), itertools.count()
    keeps = model.keeps
    # A mutant may have no end of states.
    model.keeps = lambda state: keeps(state) and next(count) < most_states
    model.may_rest = lambda state: True
    names = set(map(name_of, subject.machine.properties))
    return any(violation.name in names for violation in explore(model).violations)


def _take(machine: Machine[Any], state: Any, event: Any) -> Any:
    try:
        return machine.step(state, event)
    except IllegalEvent:
        return None


def _breaks(machine: Machine[Any], before: Any, event: Any) -> bool:
    result = _take(machine, before, event)
    for found in machine.properties:
        if isinstance(found, Legality):
            holds = found.holds(before, event) == (result is not None)
        elif result is None:
            continue
        elif isinstance(found, Invariant):
            holds = found.holds(result[0])
        else:
            holds = found.holds(before, event, *result)
        if not holds:
            return True
    return False


def _within_bounds(subject: MachineSubject) -> Iterator[Sample]:
    machine, bounds = subject.machine, subject.bounds(False)
    states = [machine.initial, *bounds.starts]
    seen = set(states)
    for before in states:
        for event in bounds.events_in(before):
            result = _take(machine, before, event)
            yield Sample(before, event, result, True)
            if result and result[0] not in seen and bounds.keeps(result[0]):
                seen.add(result[0])
                states.append(result[0])


def _walks(subject: MachineSubject) -> Iterator[Sample]:
    """Random events of the bounds, with some of their numbers moved and flags turned."""
    machine, bounds, chance = subject.machine, subject.bounds(False), random.Random(0)

    def vary(value: Any) -> Any:
        if type(value) not in (int, bool) or chance.random() < 0.7:
            return value
        return not value if type(value) is bool else value + chance.randint(-2, 6)

    for _ in range(WALKS):
        state = chance.choice([machine.initial, *bounds.starts])
        for _ in range(WALK_LENGTH):
            kind = chance.choice(list(machine.events.values()))
            choices = [event for event in bounds.events_in(state) if type(event) is kind]
            if choices:
                event = kind(*map(vary, chance.choice(choices)))
                result = _take(machine, state, event)
                yield Sample(state, event, result, False)
                state = result[0] if result else state


def _reports(subject: MachineSubject, states: list[Any]) -> Iterator[Report]:
    """An observer is a public function of states, flags and enums, and of no event."""
    machine = subject.machine
    properties = {found.holds for found in machine.properties}

    def values(kind: Any) -> list[Any]:
        if kind is type(machine.initial):
            return states
        if kind is bool or (isinstance(kind, type) and issubclass(kind, Enum)):
            return [False, True] if kind is bool else list(kind)
        if hasattr(kind, "_fields") and kind not in machine.events.values():
            return [
                kind(*found)
                for found in itertools.product(*map(values, get_type_hints(kind).values()))
            ]
        return []

    for name, function in vars(sys.modules[machine.chart.__module__]).items():
        if _is_machine_code(function) and name[0] != "_" and function not in properties:
            kinds = [kind for name, kind in get_type_hints(function).items() if name != "return"]
            for arguments in itertools.product(*map(values, kinds)):
                yield Report(function, arguments, repr(function(*arguments)))


def _callers(
    machine: Machine[Any], samples: list[Sample], reports: list[Report]
) -> dict[FunctionType, list[Sample]]:
    """Each function to mutate, with the steps in which it may be called."""
    rows = defaultdict(dict)
    for edge in machine.edges:
        for root in filter(None, [*(guard for guard, _ in edge.guards), edge.action]):
            rows[edge.event, edge.source] |= _reached(root)
    found = {function: [] for report in reports for function in _reached(report.observer)}
    for sample in samples:
        for function in rows[type(sample.event), sample.before[0]]:
            found.setdefault(function, []).append(sample)
    return found


@cache
def _reached(function: FunctionType) -> dict[FunctionType, None]:
    """The function, and those of the machines that it calls, at any depth."""
    found = {function: None}
    for name in _names(function.__code__):
        callee = function.__globals__.get(name)
        if _is_machine_code(callee) and callee is not function:
            found |= _reached(callee)
    return found


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_machine_code(value: Any) -> bool:
    is_ours = isinstance(value, FunctionType) and value.__module__.startswith("safepoint.")
    return is_ours and value.__module__ != Machine.__module__


@contextmanager
def _swapped(owner: Any, attribute: str, value: Any) -> Iterator[None]:
    original = getattr(owner, attribute)
    setattr(owner, attribute, value)
    try:
        yield
    finally:
        setattr(owner, attribute, original)


def main() -> int:
    subjects = {subject.name: subject for subject in registry.machines()}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("machines", nargs="*", metavar="MACHINE", help=f"of: {' '.join(subjects)}")
    parser.add_argument("--same", action="store_true", help="list those that behave the same, too")
    options = parser.parse_args()
    if unknown := set(options.machines) - set(subjects):
        parser.error(f"there is no machine {min(unknown)}")
    totals, failures = Counter(), 0
    for name in options.machines or subjects:
        verdicts, reasons = measure(subjects[name]), explained().get(name, {})
        for mutant in verdicts[Verdict.SAME] if options.same else ():
            print(f"  same: {mutant}")
        for mutant in verdicts[Verdict.SURVIVED]:
            print(f"  SURVIVED {mutant}: {reasons.get(mutant, 'NOT EXPLAINED')}")
        for mutant in reasons.keys() - set(verdicts[Verdict.SURVIVED]):
            print(f"  STALE {mutant}: it is explained, but does not survive")
        failures += len(reasons.keys() ^ set(verdicts[Verdict.SURVIVED]))
        counts = Counter({verdict: len(verdicts[verdict]) for verdict in Verdict})
        print(_summary(name, counts), flush=True)
        totals += counts
    print(_summary("all", totals))
    return 1 if failures else 0


def _summary(name: str, counts: Counter[Verdict]) -> str:
    caught = counts[Verdict.CAUGHT] + counts[Verdict.CAUGHT_BEYOND]
    changed = caught + counts[Verdict.SURVIVED]
    others = (Verdict.CAUGHT_BEYOND, Verdict.SAME, Verdict.RAISES)
    details = ", ".join(f"{verdict}: {counts[verdict]}" for verdict in others)
    return f"{name}: {caught} of {changed} caught, {caught / changed:.1%} ({details})"


if __name__ == "__main__":
    sys.exit(main())
