"""Finds the subjects, and runs the explorer's checks on them."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple

from safepoint._verify import explorer
from safepoint._verify import subjects as package
from safepoint._verify.explorer import (
    Report,
    TooManyStates,
    Violation,
    explore,
    find_violation,
    walk,
    without_collection,
)
from safepoint._verify.subject import Bounds, MachineSubject, Subject
from safepoint._verify.variants import Variant, applied


def names() -> list[str]:
    return [found.name for found in pkgutil.iter_modules(package.__path__) if found.name[0] != "_"]


def subject(name: str) -> Subject:
    found: Subject = importlib.import_module(f"{package.__name__}.{name}").SUBJECT
    return found


def subjects() -> list[Subject]:
    """The machines, and then the compositions."""
    return sorted(map(subject, names()), key=lambda found: not isinstance(found, MachineSubject))


def machines() -> list[MachineSubject]:
    return [found for found in subjects() if isinstance(found, MachineSubject)]


def edges(name: str, bounds: Bounds | None = None) -> list[tuple[Any, Any, tuple[Any, ...], Any]]:
    """A machine's explored edges, as (observe(before), event, effects, observe(after))."""
    found = subject(name)
    if not isinstance(found, MachineSubject):
        raise TypeError(f"{name} is a composition, and only a machine has observable fields")
    if bounds is not None:
        found = MachineSubject(found.machine, found.observe, lambda deep: bounds, ())
    return [
        (found.observe(before), event, effects, found.observe(after))
        for before, event, after, effects in walk(found.model(False))
    ]


class Outcome(NamedTuple):
    name: str
    caught: bool
    trace: list[str]


@without_collection()
def catch(found: Subject, variant: Variant) -> Violation | None:
    """How the variant violates the check that it is meant to break, if it does."""
    with applied(variant):
        return find_violation(found.model(False), variant.breaks, explorer.MOST_STATES)


def catch_all(found: Subject) -> list[Outcome]:
    outcomes = []
    for variant in found.variants:
        try:
            violation = catch(found, variant)
            caught, trace = (True, violation.trace) if violation else (False, [])
        except TooManyStates as error:  # that says nothing of the check which it should break
            caught, trace = False, [str(error)]
        outcomes.append(Outcome(f"{found.name}.{variant.name}", caught, trace))
    return outcomes


@without_collection()
def check(found: Subject, deep: bool, on_progress: Callable[[int], None] | None = None) -> Report:
    most_states = explorer.MOST_STATES_IF_DEEP if deep else explorer.MOST_STATES
    return explore(found.model(deep), on_progress=on_progress, most_states=most_states)


# For another process, which is given only a name


def catch_named(name: str) -> list[Outcome]:
    return catch_all(subject(name))


def check_named(name: str, deep: bool) -> Report:
    return check(subject(name), deep)
