"""Plays one case: begins activations, waits for a gate, acts there, and ends with a further turn.

It acts only when the run is held and has gone quiet, and opens a gate only after the driver has
acknowledged the act. So the order of the log does not depend on how fast the driver answers.
"""

import itertools
from collections.abc import Callable
from pathlib import Path
from string import ascii_uppercase
from typing import Literal, NamedTuple

from safepoint._conformance import script as scripts
from safepoint._conformance.backend import Backend, Hold
from safepoint._conformance.cases import (
    Action,
    Case,
    Gate,
    Input,
    Place,
    Recovery,
    Stop,
    calls_beside,
)
from safepoint._conformance.drivers import Driver, DriverFault, Pool
from safepoint._conformance.history import marker, markers
from safepoint._conformance.log import (
    Accepted,
    Asked,
    Began,
    Called,
    Cancelled,
    Ended,
    FollowedUp,
    HungUp,
    Killed,
    ModelFailed,
    Received,
    Released,
    Shown,
    SideCall,
    Stalled,
    Steered,
    awaiting_a_person,
    every,
    finished_calls,
    live,
    retried_calls,
    started_calls,
)
from safepoint._conformance.protocol import (
    Api,
    Begin,
    Cancel,
    Close,
    End,
    Feature,
    Output,
    Ready,
    SafePoint,
    Send,
)
from safepoint._conformance.server import Server

TICK = 0.05
_BACKOFF_ALLOWANCE = 6  # times the patience, since a runtime may sleep before it retries
_BRIEFLY = 0.1  # of the patience, for what a sound runtime may never do
_CANCELS: dict[Stop, tuple[tuple[SafePoint, ...], float | None]] = {
    Stop.CANCEL: ((), None),
    Stop.AFTER_MODEL: (("model",), None),
    Stop.AFTER_TOOLS: (("tools",), None),
    Stop.AFTER_EITHER: (("model", "tools"), None),
    Stop.TIMEOUT: (("tools",), 0.02),
}


class Setup(NamedTuple):
    """What all cases against one driver share."""

    ready: Ready
    api: Api | None
    pool: Pool
    server: Server
    folder: Path
    patience: float


class Inconclusive(Exception):
    """The case could not be played as written."""


class _Stuck(Exception):
    """The run will not go on, so nothing can follow. The log says so."""


class Player:
    def __init__(self, case: Case, run: str, setup: Setup, pause: float = TICK) -> None:
        """`pause` is how long the run must be quiet after a command, before the gate opens."""
        self._backend = Backend(case.script, setup.ready, setup.api)
        self.log = self._backend.log
        self._case = case
        self._run = run
        self._setup = setup
        self._pause = pause
        self._steps = list(case.steps)
        self._drivers: list[Driver] = []
        self._hosts: dict[str, Driver] = {}
        self._latest: list[str] = []
        """The latest activation, with its rivals."""
        self._output: dict[str, str] = {}
        self._prompts = itertools.count(1)

    async def play(self) -> None:
        reusable = False
        try:
            (self._setup.folder / self._run).mkdir()
            with self._setup.server.serving(self._run, self._backend):
                await self._play()
                reusable = not every(self.log, Stalled)
        except _Stuck:
            pass
        finally:
            self.log = list(self.log)  # whatever the tidying up causes is no part of the story
            for driver in self._drivers:
                if reusable and not driver.killed:
                    self._setup.pool.give_back(driver)
                else:
                    await self._setup.pool.discard(driver)

    def on_event(self, event: Output | End) -> None:
        run, _, by = event.activation.rpartition("-")
        if run != self._run:
            return
        if isinstance(event, End):
            self._backend.record(Ended(by, event.status, event.error))
            return
        # A marker may be split between two events.
        text = self._output.get(by, "") + event.text
        self._output[by] = text[-64:]
        for found in markers(text, "text", "end", "result"):
            if Shown(by, found) not in self.log:
                self._backend.record(Shown(by, found))

    def on_fault(self, fault: Exception) -> None:
        self._backend.set_fault(fault)

    async def _play(self) -> None:
        self._arm()
        self._begin("start", *await self._processes(1), prompt=True)
        while self._steps and await self._reach(self._steps[0].gate):
            gate, action = self._steps.pop(0)
            if gate.at_rest:
                await self._act_at_rest(action)
            else:
                await self._act(action)
            if action.recovery is Recovery.PROMPT:
                break
        else:
            self._backend.gate = None
            await self._finish()
        if not every(self.log, Asked) and every(self.log, SideCall):
            raise DriverFault("No model request offered the tool 'charge'. Give it to every agent.")
        if self._steps and len(self._steps) == len(self._case.steps):
            raise Inconclusive(f"The run ended before it reached {self._steps[0].gate}.")
        self._begin("resume", *await self._processes(1), prompt=True)
        await self._finish()
        await self._quiet()
        for driver in self._drivers:
            if driver.ready.close and not driver.killed:
                await driver.ask(lambda id: Close(type="close", id=id, run=self._run))

    def _arm(self) -> None:
        """With two activations at work, no gate can make the run stand still."""
        if len(live(self.log)) > 1:
            self._steps.clear()
        self._backend.hold = None
        self._backend.gate = self._steps[0].gate if self._steps else None

    async def _reach(self, gate: Gate) -> bool:
        """Let the run go on up to the gate. False if it ends without getting there."""
        while True:
            await self._await_ends(unless=lambda: self._backend.hold is not None)
            if hold := self._backend.hold:
                await self._settle(hold)
                return True
            if gate.place is Place.COMPLETED and "completed" in self._statuses():
                return True
            if gate.place is Place.SUSPENDED and gate.mark in self._answers():
                return True
            if not await self._answer():
                return False

    async def _finish(self) -> None:
        await self._await_ends()
        while await self._answer():
            await self._await_ends()

    async def _settle(self, hold: Hold) -> None:
        if Feature.PARALLEL_TOOLS not in self._setup.ready.features:
            # The other calls may be waiting for the held one, or may only be slow to start.
            beside = set(calls_beside(self._case.script, hold.entry.gate))
            await self._until(lambda: beside <= started_calls(self.log), _BRIEFLY)
        if not await self._until(lambda: not self._unsettled(hold) or not live(self.log)):
            raise Inconclusive(f"At {hold.entry.gate}, {self._unsettled(hold)}.")
        await self._quiet()
        if hold.entry.by not in live(self.log):
            raise Inconclusive(f"The activation ended by itself while held at {hold.entry.gate}.")

    def _unsettled(self, hold: Hold) -> str | None:
        """What must still happen before the held request is all that is in flight."""
        gate, features = hold.entry.gate, self._setup.ready.features
        finished = finished_calls(self.log)
        shown = {shown.marker for shown in every(self.log, Shown)}
        for mark in calls_beside(self._case.script, gate):
            if Feature.PARALLEL_TOOLS not in features and mark not in started_calls(self.log):
                continue
            if mark not in finished:
                return f"call {mark} did not run beside the held call"
            watched = len(mark) == 2 and Feature.RESULT_OUTPUT in features
            if watched and marker("result", mark) not in shown:
                return f"no output held the result of call {mark}"
        watched = len(gate.mark) == 1 and Feature.TEXT_OUTPUT in features
        if watched and hold.streamed_text and hold.streamed_text not in shown:
            return "no output held the text streamed so far"
        return None

    async def _act(self, action: Action) -> None:
        hold = self._backend.hold
        assert hold
        by = hold.entry.by
        if action.input in (Input.STEER, Input.FOLLOW_UP):
            await self._send(by, action.input)
        elif action.input is Input.INTRUDE:
            await self._race([p for p in await self._processes(2) if p is not self._hosts[by]])
            self._latest.append(by)
        if action.stop is None:
            self._arm()
            self._open(hold)
            return
        await self._stop(hold, action.stop)
        await self._await_ends()
        hold.end("drop")
        self._backend.admitting.set()
        await self._recover(action.recovery)

    async def _act_at_rest(self, action: Action) -> None:
        await self._quiet()
        if action.stop is Stop.KILL:
            for by in self._latest:
                await self._kill(by)
        await self._recover(action.recovery)

    async def _recover(self, recovery: Recovery | None) -> None:
        self._arm()
        if recovery is Recovery.PROMPT or "completed" in self._statuses():
            return
        answers = self._answers()
        if recovery is Recovery.RACE:
            await self._race(await self._processes(2), answers)
            self._arm()
            self._backend.admitting.set()
            return
        if recovery is Recovery.UNANSWERED:
            self._begin("resume", *await self._processes(1))
            await self._await_ends(unless=lambda: self._backend.hold is not None)
            if self._backend.hold or "completed" in self._statuses():
                return
            answers = self._decide()
        self._begin("resume", *await self._processes(1), answers=answers)

    def _statuses(self) -> set[str]:
        return {ended.status for ended in every(self.log, Ended) if ended.by in self._latest}

    def _answers(self) -> dict[str, bool]:
        """The person's answers, if the run waits for any and its driver can pass them on."""
        waits = "suspended" in self._statuses() and "completed" not in self._statuses()
        return self._decide() if waits and Feature.APPROVALS in self._setup.ready.features else {}

    def _decide(self) -> dict[str, bool]:
        """The person follows the script, but approves nothing after the further prompt.

        A call that has started is approved again only if its key keeps it from acting twice.
        """
        calls, risky = scripts.calls(self._case.script), started_calls(self.log)
        if Feature.AT_LEAST_ONCE in self._setup.ready.features:
            risky &= retried_calls(self.log)
        moved_on = sum(bool(began.prompt) for began in every(self.log, Began)) > 1
        return {
            mark: calls[mark].approved and mark not in risky and not moved_on
            for mark in awaiting_a_person(self.log)
        }

    async def _answer(self) -> bool:
        """Resume a suspended run with the answers. False if there are none to give."""
        if not (answers := self._answers()):
            return False
        # A runtime may take one answer at a time, and may ask again about a retry.
        if sum(began.answers == answers for began in every(self.log, Began)) > len(answers) + 1:
            self._backend.record(Stalled(self._latest[0], "answer"))
            raise _Stuck
        self._begin("resume", *await self._processes(1), answers=answers)
        return True

    async def _send(self, by: str, kind: Input) -> None:
        """New requests wait, so that a steer which interrupts does not run on past the gate."""
        self._backend.admitting.clear()
        number = len(every(self.log, Accepted)) + 1
        command: Literal["steer", "follow-up"]
        entry: Accepted
        if kind is Input.STEER:
            command, entry = "steer", Steered(by, marker("steer", number))
        else:
            command, entry = "follow-up", FollowedUp(by, marker("follow", number))
        self._backend.record(entry)
        name, text = self._name(by), entry.marker
        await self._hosts[by].ask(lambda id: Send(type=command, id=id, activation=name, text=text))
        await self._quiet(self._pause)

    async def _race(self, drivers: list[Driver], answers: dict[str, bool] | None = None) -> None:
        """Resume in each process, and admit no request until each has given up or made one.

        A runtime that makes the second wait its turn does neither, and uses up the patience.
        """
        self._backend.admitting.clear()
        rivals = [self._begin("resume", d, rival=True, answers=answers) for d in drivers]
        self._latest = rivals.copy()
        await self._until(
            lambda: {e.by for e in self.log if isinstance(e, Asked | Called | Ended)} >= {*rivals}
        )

    async def _stop(self, hold: Hold, stop: Stop) -> None:
        if stop is Stop.KILL:
            await self._kill(hold.entry.by)
        elif stop in _CANCELS:
            await self._cancel(hold, Cancelled(hold.entry.by, *_CANCELS[stop]))
        else:
            hold.end(stop)
            self._backend.admitting.set()

    async def _kill(self, by: str) -> None:
        self._backend.record(Killed(by))
        await self._setup.pool.discard(self._hosts[by])

    async def _cancel(self, hold: Hold, cancel: Cancelled) -> None:
        by, after, name = cancel.by, [*cancel.after], self._name(cancel.by)
        self._backend.record(cancel)
        await self._hosts[by].ask(
            lambda id: Cancel(
                type="cancel", id=id, activation=name, after=after, timeout=cancel.timeout
            )
        )
        if not cancel.interrupts:
            await self._quiet(self._pause)  # a runtime that wrongly aborts has then done so
            self._open(hold)
        elif await self._until(lambda: by not in live(self.log) or self._went_on(cancel)):
            await self._watch_for_leftover_work(hold, cancel)
        else:
            self._backend.record(Stalled(by, "stop"))
            self._open(hold)

    def _went_on(self, cancel: Cancelled) -> bool:
        later = self.log[self.log.index(cancel) :]
        return any(isinstance(entry, Asked | Called) for entry in later)

    async def _watch_for_leftover_work(self, hold: Hold, cancel: Cancelled) -> None:
        """Answer a request that is still open, to see whether the loop behind it has stopped."""
        gate, hung_up = hold.entry.gate, HungUp(cancel.by, hold.entry.request)
        if self._went_on(cancel):
            self._open(hold)
        elif gate.place is not Place.BEFORE_EFFECT:
            # A tool in a thread cannot hang up, so that is neither waited for long nor a stall.
            share = _BRIEFLY if gate.in_tool else 1
            if await self._until(lambda: hung_up in self.log, share):
                return
            if not gate.in_tool:
                self._backend.record(Stalled(cancel.by, "close"))
            self._open(hold)
            await self._until(lambda: self._went_on(cancel))

    def _open(self, hold: Hold) -> None:
        self._backend.record(Released(hold.entry.by))
        hold.end("open")
        self._backend.admitting.set()

    async def _processes(self, count: int) -> list[Driver]:
        """This many of the case's living processes, with more from the pool if need be."""
        while len(living := [d for d in self._drivers if not d.killed]) < count:
            self._backend.raise_fault()
            will_kill = any(step.action.stop is Stop.KILL for step in self._steps)
            driver = await self._setup.pool.take(spare=will_kill)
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
        answers: dict[str, bool] | None = None,
    ) -> str:
        rounds, letter = divmod(len(self._hosts), len(ascii_uppercase))
        by = f"{ascii_uppercase[letter]}{rounds or ''}"
        text = marker("prompt", next(self._prompts)) if prompt else None
        url = f"{self._setup.server.url}/{self._run}/{by}"
        self._hosts[by] = driver
        self._latest = [by]
        process = self._drivers.index(driver) + 1
        self._backend.record(Began(by, command, text, process, rival, answers or {}))
        driver.send(
            Begin(
                type=command,
                activation=self._name(by),
                run=self._run,
                prompt=text,
                answers=answers or {},
                model_url=f"{url}/v1",
                api=self._setup.api,
                tools_url=f"{url}/tools",
                store=str(self._setup.folder / self._run),
                depth=scripts.depth(self._case.script),
            )
        )
        return by

    def _name(self, by: str) -> str:
        return f"{self._run}-{by}"

    async def _await_ends(self, unless: Callable[[], bool] = lambda: False) -> None:
        if await self._until(lambda: not live(self.log) or unless()):
            return
        if not every(self.log, Received):
            raise DriverFault(
                "The driver answers pings, but its `start` led to no model request and no "
                "`ended`. Point the model client at `model_url`, and report errors as `ended`."
            )
        self._backend.record(Stalled(live(self.log)[0], "end"))
        raise _Stuck

    async def _ping(self) -> None:
        for driver in self._drivers:
            if not driver.killed:
                await driver.ping()
        self._backend.raise_fault()

    async def _quiet(self, seconds: float = TICK) -> None:
        """Wait until nothing is logged from one ping, through this time, to the next."""
        length = None
        while length != len(self.log):
            await self._ping()
            length = len(self.log)
            await self._backend.changes_within(seconds)
            await self._ping()

    async def _until(self, condition: Callable[[], bool], share: float = 1) -> bool:
        """Wait for a condition on the log. False if this share of the patience runs out first.

        Patience is spent only in ticks in which nothing happened and the driver answered a ping.
        A driver that is starved of CPU answers slowly, and is waited for that much longer.
        """
        idle_ticks = 0
        while True:
            self._backend.raise_fault()
            if condition():
                return True
            allowance = _BACKOFF_ALLOWANCE if isinstance(self.log[-1], ModelFailed) else share
            if idle_ticks * TICK >= self._setup.patience * allowance:
                return False
            length = len(self.log)
            if not await self._backend.changes_within(TICK):
                await self._ping()
            idle_ticks = idle_ticks + 1 if length == len(self.log) else 0
