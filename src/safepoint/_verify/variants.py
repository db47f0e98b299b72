"""Known-bad variants: the production code, with one function swapped for a faulty one."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple

from safepoint.machines._chart import Edge, Machine, build_step

Function = Callable[..., Any]


class Variant(NamedTuple):
    """`fault(real, *arguments)` stands in for `replaces`, and must violate the check `breaks`."""

    name: str
    replaces: Function
    fault: Function
    breaks: str
    fix: str  # the rule that departs from a design which has this very fault, if there is one


class Variants(list[Variant]):
    def add(
        self, replaces: Function, *, breaks: Function | str, fix: str = ""
    ) -> Callable[[Function], Function]:
        """Declare a fault in a guard, an action or a `step`, or in any function of the engine."""

        def declare(fault: Function) -> Function:
            check = breaks if isinstance(breaks, str) else breaks.__name__
            self.append(Variant(fault.__name__, replaces, fault, check, fix))
            return fault

        return declare


def applied(variant: Variant) -> AbstractContextManager[None]:
    """Put the fault into this process's machines and engine, for the length of the block."""
    return replaced(variant.replaces, partial(variant.fault, variant.replaces))


@contextmanager
def replaced(real: Function, other: Function) -> Iterator[None]:
    """Swap a function wherever the machines, their charts and the engine hold it."""
    patches = [
        patch
        for name, module in list(sys.modules.items())
        if name.startswith(("safepoint.machines.", "safepoint._engine."))
        for patch in _patches(module, real, other)
    ]
    if not patches:
        raise LookupError(f"neither a machine nor the engine has {real!r}")
    originals = [(table, name, table[name]) for table, name, _ in patches]
    try:
        for table, name, value in patches:
            table[name] = value
        yield
    finally:
        for table, name, value in originals:
            table[name] = value


def _patches(module: Any, real: Function, other: Function) -> Iterator[tuple[Any, Any, Any]]:
    for name, value in vars(module).items():
        if value is real:
            yield vars(module), name, other
        elif isinstance(value, dict) and name.isupper():  # a table that dispatches
            yield from ((value, key, other) for key, item in value.items() if item is real)
    machine = getattr(module, "MACHINE", None)
    if not isinstance(machine, Machine):
        return
    edges = tuple(_swapped(edge, real, other) for edge in machine.edges)
    if machine.step is real or edges != machine.edges:
        step = other if machine.step is real else build_step(machine.name, edges)
        yield vars(machine), "step", step
        if getattr(module, "step", None) is machine.step:
            yield vars(module), "step", step
        if hasattr(module, "cached_step"):
            yield vars(module), "cached_step", step


def _swapped(edge: Edge, real: Function, other: Function) -> Edge:
    return edge._replace(
        guards=tuple((other if guard is real else guard, wanted) for guard, wanted in edge.guards),
        action=other if edge.action is real else edge.action,
    )
