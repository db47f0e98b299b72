"""Runs cases against one driver command, several at a time, and gives each a verdict."""

import asyncio
import contextlib
import itertools
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal

from safepoint._conformance.backend import Unsupported
from safepoint._conformance.cases import Case
from safepoint._conformance.checks import ALL_CHOICES, SAFETY, Finding, judge
from safepoint._conformance.drivers import DriverFault, Pool
from safepoint._conformance.log import Cancelled, Ended, Log, Returned, Stalled, Steered, every
from safepoint._conformance.player import TICK, Inconclusive, Player, Setup
from safepoint._conformance.probes import AFFECT_EVERY_CASE, BASELINE, PROBES
from safepoint._conformance.protocol import Api, Feature
from safepoint._conformance.server import Server
from safepoint._errors import Refused

_MAX_FAULTS = 3  # a driver that hangs in every case would otherwise take hours
_WORTH_A_PROBE = 4  # cases; fewer are as quick to run, and tell the whole story
# A runtime breaks these if a command reaches it a moment after the driver's `ok`.
_NEED_PROMPT_DELIVERY = {
    "C2.honours-cancel",
    "C9.stops-at-safe-point",
    "C9.waits-for-safe-point",
    "Q2.steers-next-call",
}
_LONG_PAUSE = 0.2  # of the patience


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
    def __init__(self, setup: Setup) -> None:
        self.ready = setup.ready
        self.api = setup.api
        self._setup = setup
        self._runs = itertools.count(1)
        self._faults = 0
        self._endless_cases = 0
        self._has_ended = False

    def lacking(self, features: Collection[Feature]) -> list[Feature]:
        return sorted(set(features) - set(self.ready.features))

    async def check_features(self, cases: Collection[Case] | None, jobs: int) -> None:
        """Raise DriverFault if the runtime lacks a declared feature on which many cases rest.

        None stands for cases that are yet to be made up.
        """
        declared = set(self.ready.features)
        if cases is not None:
            supported = [case.needs for case in cases if case.needs <= declared]
            uses = Counter(feature for needs in supported for feature in needs | AFFECT_EVERY_CASE)
            declared = {feature for feature in declared if uses[feature] >= _WORTH_A_PROBE}
        probes = {
            feature: case
            for feature, probe in PROBES.items()
            if feature in declared and (case := probe.case_for(self.ready.features))
        }
        if not probes or not _went_smoothly(await self._run(BASELINE)):
            return
        slots = asyncio.Semaphore(jobs)

        async def run_in_turn(case: Case) -> Outcome:
            async with slots:
                return await self._run(case)

        distinct = list(dict.fromkeys(probes.values()))
        outcomes = dict(
            zip(distinct, await asyncio.gather(*map(run_in_turn, distinct)), strict=True)
        )
        symptoms = {feature: _symptom(feature, outcomes[case]) for feature, case in probes.items()}
        missing = {feature for feature, symptom in symptoms.items() if symptom}
        # A probe that rests on another missing feature says nothing of its own.
        sentences = [
            f"The driver declares {feature}, but in the case {case.name} {symptoms[feature]}."
            for feature, case in probes.items()
            if feature in missing and missing.isdisjoint(case.needs - {feature})
        ]
        if sentences:
            raise DriverFault(
                f"{' '.join(sentences)} Mend that, or leave the feature out. "
                "Give the name to --case, with --verbose, to see what happened."
            )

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
        if lacking := self.lacking(case.needs):
            return Outcome(case, Verdict.UNSUPPORTED, f"needs {', '.join(lacking)}")
        if self._faults >= _MAX_FAULTS:
            return Outcome(case, Verdict.INCONCLUSIVE, f"Not run, after {_MAX_FAULTS} faults.")
        if self._endless_cases >= _MAX_FAULTS and not self._has_ended:
            reason = "Not run, as the driver has never said `ended`. Send it when the agent stops."
            return Outcome(case, Verdict.INCONCLUSIVE, reason, "driver")
        outcome = await self._run(case)
        self._faults += outcome.fault is not None
        self._has_ended |= bool(every(outcome.log, Ended))
        self._endless_cases += any(s.awaited == "end" for s in every(outcome.log, Stalled))
        return outcome

    async def _run(self, case: Case) -> Outcome:
        """A failure that a late command would explain must come again when it is given time."""
        outcome = await self._play(case, TICK)
        gate_opens_on_ok = every(outcome.log, Steered) or any(
            not cancel.interrupts for cancel in every(outcome.log, Cancelled)
        )
        if gate_opens_on_ok and any(f.check in _NEED_PROMPT_DELIVERY for f in outcome.failures):
            return await self._play(case, self._setup.patience * _LONG_PAUSE)
        return outcome

    async def _play(self, case: Case, pause: float) -> Outcome:
        player = Player(case, f"run{next(self._runs)}", self._setup, pause)
        doubt = None
        try:
            try:
                await player.play()
            except Inconclusive as error:
                doubt = str(error)
            findings = judge(player.log)
        except Unsupported as error:
            return Outcome(case, Verdict.UNSUPPORTED, str(error))
        except DriverFault as fault:
            return Outcome(case, Verdict.INCONCLUSIVE, str(fault), "driver", player.log)
        except Exception as error:
            return Outcome(case, Verdict.INCONCLUSIVE, repr(error), "harness", player.log)
        failures = [finding for finding in findings if self._binds(finding.check)]
        differences = [finding for finding in findings if finding not in failures]
        verdict = Verdict.FAIL if failures else Verdict.INCONCLUSIVE if doubt else Verdict.PASS
        reason = None if failures else doubt
        return Outcome(case, verdict, reason, None, player.log, failures, differences)

    def _binds(self, check: str) -> bool:
        return check in SAFETY or not {check, ALL_CHOICES}.isdisjoint(self.ready.promises)


def _went_smoothly(outcome: Outcome) -> bool:
    ends = [ended.status for ended in every(outcome.log, Ended)]
    return not outcome.fault and ends == ["completed"] * 2 and bool(every(outcome.log, Returned))


def _symptom(feature: Feature, outcome: Outcome) -> str | None:
    if outcome.fault == "driver":
        return f"it was at fault ({outcome.reason})"
    probe = PROBES[feature]
    return probe.symptom if not outcome.fault and probe.shows_absence(outcome.log) else None


@contextlib.asynccontextmanager
async def open_harness(
    command: Sequence[str], *, patience: float, timeout: float, api: Api | None = None
) -> AsyncIterator[Harness]:
    """Start the server and a first driver. On leaving, no process, port or file is left."""
    pool, server = Pool(command, timeout), Server()
    with tempfile.TemporaryDirectory(prefix="safepoint-conform-") as folder:
        async with server.open():
            try:
                first = await pool.take()
                pool.give_back(first)
                offered = first.ready.apis
                if api and offered and api not in offered:
                    raise Refused(f"The driver's `apis` are {', '.join(offered)}, and not {api}.")
                api = api or next(iter(offered), None)
                yield Harness(Setup(first.ready, api, pool, server, Path(folder), patience))
            finally:
                await pool.close()
