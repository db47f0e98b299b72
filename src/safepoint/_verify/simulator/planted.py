"""Known-bad runners: the real one, with one function swapped for a faulty one."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

from safepoint._verify.simulator import search
from safepoint._verify.simulator.loop import swap
from safepoint._verify.simulator.simulation import Report, simulate

Function = Callable[..., Any]


class Planted(NamedTuple):
    """`fault(real, *arguments)` stands in for `owner.name`, and must violate the check `breaks`."""

    owner: object
    name: str
    fault: Function
    breaks: str
    scenario: str
    kind: str  # the fault to sweep

    def applied(self) -> ExitStack:
        stack, real = ExitStack(), getattr(self.owner, self.name)
        swap(stack, self.owner, self.name, lambda *args, **more: self.fault(real, *args, **more))
        return stack

    def find(self, loop: str = "trio") -> Report | None:
        """The first schedule of the sweep that exposes it."""
        schedules = list(search.sweep(self.scenario, loop, [self.kind]))
        with self.applied():
            for report in map(simulate, schedules):
                if any(found.startswith(self.breaks) for found in report.violations):
                    return report
        return None


PLANTED: dict[str, Planted] = {}


def _plant(
    owner: object, name: str, breaks: str, scenario: str, kind: str
) -> Callable[[Function], None]:
    def declare(fault: Function) -> None:
        PLANTED[fault.__name__] = Planted(owner, name, fault, breaks, scenario, kind)

    return declare
