"""Chooses schedules: one fault at every place, or several at once from a seed."""

import functools
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from safepoint._verify.simulator.faults import STEP_FAULTS
from safepoint._verify.simulator.scenarios import SCENARIOS
from safepoint._verify.simulator.simulation import Fault, Report, Schedule, simulate
from safepoint._verify.simulator.store import WRITE_FAULTS

KINDS = (*STEP_FAULTS, *WRITE_FAULTS)
_SWEEP_SEEDS = 4


@functools.cache
def extent(scenario: str, seed: int, loop: str) -> tuple[int, int]:
    """The steps and the writes of the scenario when nothing goes wrong."""
    report = simulate(Schedule(scenario, seed, (), loop))
    if report.violations:
        raise AssertionError(report.failure())
    return report.steps, report.writes


def kinds_for(scenario: str, loop: str) -> list[str]:
    """The kinds of fault that can find a target in this scenario, on this loop."""
    pointless = [] if SCENARIOS[scenario].children else ["cancel-child", "child-after-model"]
    pointless += [] if "loop" in SCENARIOS[scenario].options else ["stop-loop"]
    pointless += [] if SCENARIOS[scenario].at_rest else ["signal"]
    pointless += [] if loop == "asyncio" else ["cancel-task-natively"]
    return [kind for kind in KINDS if kind not in pointless]


def sweep(
    scenario: str, loop: str, kinds: Iterable[str] = (), share: float = 1.0
) -> Iterator[Schedule]:
    """Each fault at each step or write, or a seeded share of those.

    Up to its fault, each schedule repeats the faultless one with the same seed.
    """
    chooser = random.Random(f"{scenario} {loop}")
    for kind in kinds or kinds_for(scenario, loop):
        seed = KINDS.index(kind) % _SWEEP_SEEDS
        steps, writes = extent(scenario, seed, loop)
        for place in range(1, 1 + (writes if kind in WRITE_FAULTS else steps)):
            if chooser.random() < share:
                yield Schedule(scenario, seed, (Fault(kind, place),), loop)


def pairs(scenario: str, loop: str, first: str, second: str) -> Iterator[Schedule]:
    """The first fault at each step, and the second just after it, or at each write."""
    for schedule in sweep(scenario, loop, [first]):
        (fault,) = schedule.faults
        _, writes = extent(scenario, schedule.seed, loop)
        soon = range(fault.place, fault.place + 3)
        for place in range(1, writes + 1) if second in WRITE_FAULTS else soon:
            yield schedule._replace(faults=(fault, Fault(second, place)))


def seeded(seed: int, loop: str) -> Schedule:
    """Two to six faults. Half of them come within a few steps of the one before."""
    chooser = random.Random(seed)
    scenario = chooser.choice(list(SCENARIOS))
    steps, writes = extent(scenario, 0, loop)
    kinds = [*kinds_for(scenario, loop), *("crash", "lease-lost", "steer-interrupt") * 2]
    kinds += ["signal"] * 8 * ("signal" in kinds)  # one scenario alone has a use for it
    step, faults = chooser.randint(1, steps), []
    for kind in chooser.choices(kinds, k=chooser.randint(2, 6)):
        if kind in WRITE_FAULTS:
            faults.append(Fault(kind, max(1, step * writes // steps + chooser.randint(0, 2))))
        else:
            near = chooser.random() < 0.5
            step = step + chooser.randint(0, 8) if near else chooser.randint(1, steps)
            faults.append(Fault(kind, step))
    return Schedule(scenario, seed, tuple(faults), loop)


@dataclass
class Tally:
    schedules: int = 0
    struck: Counter[str] = field(default_factory=Counter)
    failures: list[Report] = field(default_factory=list)

    def __str__(self) -> str:
        counts = f"{self.schedules:,} schedules, {self.struck.total():,} faults struck"
        shown = [report.failure() for report in self.failures[:5]]
        return "\n".join([f"{counts}, {len(self.failures):,} failed", *shown])


def play(schedules: Iterable[Schedule], *, stop_after: int = 20) -> Tally:
    tally = Tally()
    for schedule in schedules:
        report = simulate(schedule)
        tally.schedules += 1
        tally.struck += report.struck
        if report.violations:
            tally.failures.append(report)
            if len(tally.failures) >= stop_after:
                break
    return tally
