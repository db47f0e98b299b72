"""Finds the subjects, and runs the explorer's checks on them."""

import importlib
import pkgutil
from typing import Any

from safepoint._verify import subjects as package
from safepoint._verify.explorer import Report, Violation, explore, walk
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


def catch(found: Subject, variant: Variant) -> Violation | None:
    """How the variant violates the check that it is meant to break, if it does."""
    with applied(variant):
        for part in found.model(False).parts():  # progress is judged only on a whole model
            if violations := explore(part, only=variant.breaks).violations:
                return violations[0]
    return None


def catch_all(found: Subject) -> list[tuple[str, Violation | None]]:
    return [(f"{found.name}.{variant.name}", catch(found, variant)) for variant in found.variants]


# For another process, which is given only a name


def catch_named(name: str) -> list[tuple[str, Violation | None]]:
    return catch_all(subject(name))


def explore_named(name: str, deep: bool) -> Report:
    return explore(subject(name).model(deep))
