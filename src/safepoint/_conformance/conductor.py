"""Plays one case: begins activations, waits for a gate, acts there, and ends with a further turn.

It acts only when the run is held and nothing else is in flight, and opens a gate only after the
driver has acknowledged the act. So the order of the log does not depend on the machine's speed.
"""

import itertools
from collections.abc import Callable
from pathlib import Path
from string import ascii_uppercase
from typing import Literal

from safepoint._conformance import script as scripts
from safepoint._conformance.cases import Action, Aside, Case, Gate, Sequel, Stop
from safepoint._conformance.drivers import Driver, DriverFault, Pool
from safepoint._conformance.history import marker, markers
from safepoint._conformance.log import (
    Asked,
    Began,
    Called,
    Cancelled,
    Ended,
    HungUp,
    Killed,
    Released,
    Shown,
    Stalled,
    Steered,
    every,
    finished_calls,
    live,
)
from safepoint._conformance.protocol import Begin, Cancel, End, Feature, Output, SafePoint, Steer
from safepoint._conformance.stage import Hold, Stage, Theatre

_TICK = 0.1
_CANCELS: dict[Stop, tuple[tuple[SafePoint, ...], float | None]] = {
    Stop.CANCEL: ((), None),
    Stop.AFTER_MODEL: (("model",), None),
    Stop.AFTER_TOOLS: (("tools",), None),
    Stop.AFTER_EITHER: (("model", "tools"), None),
    Stop.TIMEOUT: (("tools",), 0.02),
}


class Inconclusive(Exception):
    """The case could not be played as written."""


class _Stuck(Exception):
    """An activation will not end, so nothing can follow it. The log says so."""


class Conductor:
    def __init__(
        self, case: Case, run: str, store: Path, pool: Pool, theatre: Theatre, patience: float
    ) -> None:
        self._stage = Stage(case.script)
        self.log = self._stage.log
        self._case = case
        self._run = run
        self._store = store
        self._pool = pool
        self._theatre = theatre
        self._patience = patience
        self._strikes = list(case.strikes)
        self._drivers: list[Driver] = []
        self._hosts: dict[str, Driver] = {}
        self._output: dict[str, str] = {}
        self._prompts = itertools.count(1)

    async def play(self) -> None:
        close_stage = self._theatre.show(self._run, self._stage)
        reusable = False
        try:
            await self._play()
            reusable = not every(self.log, Stalled)
        except _Stuck:
            pass
        finally:
            # Whatever the tidying up causes is no part of the story.
            self.log = list(self.log)
            close_stage()
            for driver in self._drivers:
                if reusable and not driver.killed:
                    self._pool.give_back(driver)
                else:
                    await self._pool.discard(driver)

    def heard(self, event: Output | End) -> None:
        run, _, by = event.activation.rpartition("-")
        if run != self._run:
            return
        if isinstance(event, End):
            self._stage.record(Ended(by, event.status, event.error))
            return
        # A marker may be split between two events.
        text = self._output.get(by, "") + event.text
        self._output[by] = text[-64:]
        for found in markers(text, "text", "end", "result"):
            if Shown(by, found) not in self.log:
                self._stage.record(Shown(by, found))

    def faulted(self, fault: Exception) -> None:
        self._stage.faulted(fault)

    async def _play(self) -> None:
        self._arm()
        self._begin("start", *await self._processes(1), prompt=True)
        struck = False
        while self._strikes and (hold := await self._reach_gate()):
            await self._strike(hold, self._strikes.pop(0).action)
            struck = True
        self._stage.gate = None
        await self._await_ends()
        if self._strikes and not struck:
            raise Inconclusive(f"The run ended before it reached {self._strikes[0].gate}.")
        self._begin("resume", *await self._processes(1), prompt=True)
        await self._await_ends()
        await self._ping()

    def _arm(self) -> None:
        self._stage.hold = None
        self._stage.gate = self._strikes[0].gate if self._strikes else None

    async def _reach_gate(self) -> Hold | None:
        await self._until(lambda: self._stage.hold is not None or not live(self.log))
        hold = self._stage.hold
        if hold is None:
            if live(self.log):
                await self._await_ends(patient=False)
            return None
        if not await self._until(lambda: not self._unsettled(hold) or not live(self.log)):
            raise Inconclusive(
                f"At {hold.entry.gate}, {self._unsettled(hold)}. "
                "Does the driver declare a feature that the runtime lacks?"
            )
        await self._ping()
        if hold.entry.by not in live(self.log):
            raise Inconclusive(f"The activation ended by itself while held at {hold.entry.gate}.")
        return hold

    def _unsettled(self, hold: Hold) -> str | None:
        """What must still happen before the held request is all that is in flight."""
        gate, by = hold.entry.gate, hold.entry.by
        features = self._hosts[by].ready.features
        finished = finished_calls(self.log)
        for mark in self._calls_beside(gate):
            if mark not in finished:
                return f"call {mark} did not run beside it (parallel-tools)"
            shown = Shown(by, marker("result", mark)) in self.log
            if len(mark) == 2 and Feature.RESULT_OUTPUT in features and not shown:
                return f"no output held the result of call {mark} (result-output)"
        watched = len(gate.mark) == 1 and Feature.TEXT_OUTPUT in features
        if watched and hold.streamed_text and Shown(by, hold.streamed_text) not in self.log:
            return "no output held the text streamed so far (text-output)"
        return None

    def _calls_beside(self, gate: Gate) -> list[str]:
        """The siblings of each call on the way down to the gate."""
        return [
            mark
            for mark in scripts.calls(self._case.script)
            if len(mark) <= len(gate.mark)
            and gate.mark.startswith(mark[:-1])
            and not gate.mark.startswith(mark)
        ]

    async def _strike(self, hold: Hold, action: Action) -> None:
        by = hold.entry.by
        if action.aside is Aside.STEER:
            await self._steer(by)
        elif action.aside is Aside.INTRUDE:
            await self._contend([p for p in await self._processes(2) if p is not self._hosts[by]])
        if action.stop is None:
            self._arm_if_uncontested()
            self._open(hold)
            self._stage.doors.set()
            return

        await self._stop(hold, action.stop)
        await self._await_ends()
        hold.end("drop")
        self._arm()
        completed = any(ended.status == "completed" for ended in every(self.log, Ended, by))
        if completed or action.sequel is Sequel.PROMPT:
            return
        if action.sequel is Sequel.RESUME:
            self._begin("resume", *await self._processes(1))
        else:
            await self._contend(await self._processes(2))
            self._arm_if_uncontested()
            self._stage.doors.set()

    def _arm_if_uncontested(self) -> None:
        """With two activations at work, no gate can make the run stand still."""
        if len(live(self.log)) > 1:
            self._strikes.clear()
        self._arm()

    async def _steer(self, by: str) -> None:
        text = marker("steer", len(every(self.log, Steered)) + 1)
        name = self._name(by)
        await self._hosts[by].ask(lambda id: Steer(type="steer", id=id, activation=name, text=text))
        self._stage.record(Steered(by, text))

    async def _contend(self, drivers: list[Driver]) -> None:
        """Resume in each process, with the doors shut until each has given up or begun to work.

        A runtime that makes the second wait its turn does neither, and uses up the patience.
        """
        self._stage.doors.clear()
        rivals = {self._begin("resume", driver, rival=True) for driver in drivers}
        await self._until(
            lambda: rivals <= {e.by for e in self.log if isinstance(e, Asked | Called | Ended)}
        )

    async def _stop(self, hold: Hold, stop: Stop) -> None:
        by, driver = hold.entry.by, self._hosts[hold.entry.by]
        if stop is Stop.CUT:
            hold.end("cut")
            return
        if stop is Stop.KILL:
            self._stage.record(Killed(by))
            hold.end("drop")
            await self._pool.discard(driver)
            return

        after, timeout = _CANCELS[stop]
        cancelled = Cancelled(by, after, timeout)
        self._stage.record(cancelled)
        await driver.ask(
            lambda id: Cancel(
                type="cancel", id=id, activation=self._name(by), after=[*after], timeout=timeout
            )
        )
        if not cancelled.interrupts:
            await self._ping()  # a runtime that wrongly aborts has then had a turn to do so
            self._open(hold)
        elif not await self._until(lambda: by not in live(self.log)):
            self._stage.record(Stalled(by, "stop"))
            self._open(hold)
        elif not hold.entry.gate.in_tool:
            hung_up = HungUp(by, hold.entry.request)
            if not await self._until(lambda: hung_up in self.log):
                self._stage.record(Stalled(by, "close"))

    def _open(self, hold: Hold) -> None:
        self._stage.record(Released(hold.entry.by))
        hold.end("open")

    async def _processes(self, count: int) -> list[Driver]:
        """This many of the case's living processes, with more from the pool if need be."""
        while len(living := [d for d in self._drivers if not d.killed]) < count:
            self._stage.raise_fault()
            will_kill = any(strike.action.stop is Stop.KILL for strike in self._strikes)
            driver = await self._pool.take(spare=will_kill)
            driver.serve(self)
            self._drivers.append(driver)
        live_hosts = [self._hosts[by] for by in live(self.log)]
        return sorted(living, key=lambda driver: driver not in live_hosts)[:count]

    def _begin(
        self,
        command: Literal["start", "resume"],
        driver: Driver,
        *,
        prompt: bool = False,
        rival: bool = False,
    ) -> str:
        by = ascii_uppercase[len(self._hosts)]
        text = marker("prompt", next(self._prompts)) if prompt else None
        url = f"{self._theatre.url}/{self._run}/{by}"
        self._hosts[by] = driver
        self._stage.record(Began(by, command, text, self._drivers.index(driver) + 1, rival))
        driver.send(
            Begin(
                type=command,
                activation=self._name(by),
                run=self._run,
                prompt=text,
                model_url=f"{url}/v1",
                tools_url=f"{url}/tools",
                store=str(self._store),
                depth=scripts.depth(self._case.script),
            )
        )
        return by

    def _name(self, by: str) -> str:
        return f"{self._run}-{by}"

    async def _await_ends(self, *, patient: bool = True) -> None:
        if not (patient and await self._until(lambda: not live(self.log))):
            if len(self.log) == 1:
                raise DriverFault(
                    "The driver answers pings, but its `start` led to no model request and no "
                    "`ended`. Point the model client at `model_url`, and report errors as `ended`."
                )
            self._stage.record(Stalled(live(self.log)[0], "end"))
            raise _Stuck

    async def _ping(self) -> None:
        for driver in self._drivers:
            if not driver.killed:
                await driver.ping()
        self._stage.raise_fault()

    async def _until(self, condition: Callable[[], bool]) -> bool:
        """Wait for a condition on the log. False if the patience runs out first.

        Patience is spent only in ticks in which nothing happened and the driver answered a ping.
        A driver that is starved of CPU answers slowly, and is waited for that much longer.
        """
        idle_ticks = 0
        while True:
            self._stage.raise_fault()
            if condition():
                return True
            if idle_ticks * _TICK >= self._patience:
                return False
            if await self._stage.changes_within(_TICK):
                idle_ticks = 0
            else:
                await self._ping()
                idle_ticks += 1
