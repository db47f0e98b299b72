"""Runs cases against one driver command, several at a time, and gives each a verdict."""

import asyncio
import contextlib
import itertools
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal

from safepoint._conformance.cases import Case
from safepoint._conformance.checks import ALL_CHOICES, SAFETY, Finding, judge
from safepoint._conformance.conductor import Conductor, Inconclusive
from safepoint._conformance.drivers import DriverFault, Pool
from safepoint._conformance.log import Ended, Log, Stalled, every
from safepoint._conformance.protocol import Ready
from safepoint._conformance.stage import Theatre

_MAX_FAULTS = 3  # a driver that hangs in every case would otherwise take hours


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    UNSUPPORTED = "unsupported"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Outcome:
    case: Case
    verdict: Verdict
    reason: str | None = None
    """Why the case is unsupported or inconclusive."""
    fault: Literal["driver", "harness"] | None = None
    log: Log = ()
    failures: Sequence[Finding] = ()
    differences: Sequence[Finding] = ()
    """Choices of safepoint's that the runtime does not share, and never promised."""


class Harness:
    def __init__(
        self, ready: Ready, pool: Pool, theatre: Theatre, folder: Path, patience: float
    ) -> None:
        self.ready = ready
        self._pool = pool
        self._theatre = theatre
        self._folder = folder
        self._patience = patience
        self._runs = itertools.count(1)
        self._faults = 0
        self._endless_cases = 0
        self._has_ended = False

    async def run_all(
        self, cases: Sequence[Case], jobs: int, on_outcome: Callable[[Outcome], None]
    ) -> list[Outcome]:
        slots = asyncio.Semaphore(jobs)

        async def run_in_turn(case: Case) -> Outcome:
            async with slots:
                outcome = await self.run(case)
            on_outcome(outcome)
            return outcome

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(run_in_turn(case)) for case in cases]
        return [task.result() for task in tasks]

    async def run(self, case: Case) -> Outcome:
        if lacking := sorted(case.needs - set(self.ready.features)):
            return Outcome(case, Verdict.UNSUPPORTED, f"needs {', '.join(lacking)}")
        if self._faults >= _MAX_FAULTS:
            return Outcome(case, Verdict.INCONCLUSIVE, f"Not run, after {_MAX_FAULTS} faults.")
        if self._endless_cases >= _MAX_FAULTS and not self._has_ended:
            reason = "Not run, as the driver has never said `ended`. Send it when the agent stops."
            return Outcome(case, Verdict.INCONCLUSIVE, reason, "driver")
        run = f"run{next(self._runs)}"
        store = self._folder / run
        conductor = Conductor(case, run, store, self._pool, self._theatre, self._patience)
        try:
            store.mkdir()
            return await self._play(case, conductor)
        except DriverFault as fault:
            self._faults += 1
            return Outcome(case, Verdict.INCONCLUSIVE, str(fault), "driver", conductor.log)
        except Exception as error:
            self._faults += 1
            return Outcome(case, Verdict.INCONCLUSIVE, repr(error), "harness", conductor.log)

    async def _play(self, case: Case, conductor: Conductor) -> Outcome:
        doubt = None
        try:
            await conductor.play()
        except Inconclusive as error:
            doubt = str(error)
        self._has_ended |= bool(every(conductor.log, Ended))
        self._endless_cases += any(s.awaited == "end" for s in every(conductor.log, Stalled))
        findings = judge(conductor.log)
        failures = [finding for finding in findings if self._binds(finding.check)]
        differences = [finding for finding in findings if finding not in failures]
        verdict = Verdict.FAIL if failures else Verdict.INCONCLUSIVE if doubt else Verdict.PASS
        reason = None if failures else doubt
        return Outcome(case, verdict, reason, None, conductor.log, failures, differences)

    def _binds(self, check: str) -> bool:
        return check in SAFETY or not {check, ALL_CHOICES}.isdisjoint(self.ready.promises)


@contextlib.asynccontextmanager
async def open_harness(
    command: Sequence[str], *, patience: float, timeout: float
) -> AsyncIterator[Harness]:
    """Start the server and a first driver. On leaving, no process, port or file is left."""
    pool, theatre = Pool(command, timeout), Theatre()
    with tempfile.TemporaryDirectory(prefix="safepoint-conform-") as folder:
        async with theatre.open():
            try:
                first = await pool.take()
                pool.give_back(first)
                yield Harness(first.ready, pool, theatre, Path(folder), patience)
            finally:
                await pool.close()
