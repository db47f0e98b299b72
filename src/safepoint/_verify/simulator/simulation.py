"""Plays one schedule: starts the run, lets the faults strike, and resumes until it completes."""

import asyncio
import json
import time
import traceback
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import anyio

import safepoint as sp
from safepoint._journal import codec
from safepoint._verify.simulator.activation_checks import check_activation
from safepoint._verify.simulator.faults import STEP_FAULTS
from safepoint._verify.simulator.loop import SimulatedLoop, until_idle
from safepoint._verify.simulator.on_asyncio import AsyncioLoop
from safepoint._verify.simulator.on_trio import TrioLoop
from safepoint._verify.simulator.records import Journal
from safepoint._verify.simulator.run_checks import check_run
from safepoint._verify.simulator.scenarios import SCENARIOS
from safepoint._verify.simulator.scripted import answer_to, is_whole_reply
from safepoint._verify.simulator.store import WRITE_FAULTS, FaultyStore
from safepoint._verify.simulator.world import PROCESS, RUN_ID, Process, World

LOOPS: dict[str, type[SimulatedLoop]] = {"trio": TrioLoop, "asyncio": AsyncioLoop}
MAX_ACTIVATIONS = 40
MAX_SECONDS = 600  # of virtual time


class Fault(NamedTuple):
    kind: str
    place: int  # the number of a write, or else of a scheduler step

    def __str__(self) -> str:
        return f"{self.kind}@{self.place}"


class Schedule(NamedTuple):
    """All that decides a simulation."""

    scenario: str
    seed: int
    faults: tuple[Fault, ...] = ()
    loop: str = "trio"

    def __str__(self) -> str:
        return " ".join(map(str, (self.scenario, self.seed, *self.faults, "--loop", self.loop)))


class Report(NamedTuple):
    schedule: Schedule
    violations: list[str]
    steps: int
    writes: int
    struck: Counter[str]
    notes: list[tuple[int, float, str | tuple[str, bytes]]]

    def failure(self) -> str:
        return (
            f"{self.violations[0]}\n  with seed {self.schedule.seed}; to see it again, run: "
            f"python -m safepoint._verify.simulator replay {self.schedule}"
        )

    def transcript(self) -> str:
        lines = []
        for step, moment, what in self.notes:
            if not isinstance(what, str):
                what = f"{what[0]} {'; '.join(map(_brief, codec.decode(what[1], 'an entry')))}"
            lines.append(f"{step:5} {moment:7.3f}  {what}")
        return "\n".join(lines)


def _brief(record: dict[str, Any]) -> str:
    fields = (f"{name}={value!r:.90}" for name, value in record.items() if name not in ("k", "t"))
    return f"{record['k']}({', '.join(fields)})"


def simulate(schedule: Schedule) -> Report:
    simulation = _Simulation(schedule)
    world = simulation.world
    try:
        world.loop.run(simulation.main)
    except Exception as error:
        world.demand(False, "no unexpected exception", "".join(traceback.format_exception(error)))
    for logged in world.loop.logged:
        world.demand(False, "no unexpected exception", logged)
    return Report(
        schedule, world.violations, simulation.steps, world.writes, world.struck, world.transcript
    )


class _Simulation:
    def __init__(self, schedule: Schedule) -> None:
        self.scenario = SCENARIOS[schedule.scenario]
        self.world = world = World(LOOPS[schedule.loop](schedule.seed, self._strike))
        world.has_timeouts = world.closes_calls = self.scenario.has_timeouts
        self.steps = 0  # until the run was over
        self._due: dict[int, list[str]] = {}
        self._prompts: list[str] = []
        for kind, place in schedule.faults:
            if kind in WRITE_FAULTS:
                world.write_faults[place] = kind
            else:
                self._due.setdefault(place, []).append(kind)

    def _strike(self, step: int) -> None:
        world = self.world
        for kind in self._due.pop(step, ()) if world.processes else ():
            world.note(f"FAULT {kind}")
            try:
                world.struck[kind] += STEP_FAULTS[kind](world, world.processes[-1])
            except Exception:  # trio would only log it
                world.demand(False, "no unexpected exception", traceback.format_exc())

    async def main(self) -> None:
        world, loop = self.world, self.world.loop
        with anyio.move_on_after(MAX_SECONDS) as loop.step_limit:
            await self._activate_until_complete()
            return
        world.demand(False, "the run completes", f"it hangs in {loop.runtime_tasks()}")
        for process in world.processes:
            process.dead = True

    async def _activate_until_complete(self) -> None:
        world = self.world
        last: sp.Result | None = None
        while not world.violations:
            too_many = len(world.processes) >= MAX_ACTIVATIONS
            world.demand(not too_many, "the run completes", "resuming gets it no further")
            process = Process(world, f"p{len(world.processes)}")
            world.processes.append(process)
            world.loop.spawn(partial(self._host, process, last))
            await process.gone.wait()
            if process.offline:
                world.end_lease(process)
            while world.senders and world.result().status is sp.Status.COMPLETED:
                await anyio.sleep(0.002)  # a signal is written even to a run that has completed
            last = None if world.stored() is None else world.result()
            if last is not None and self._is_over(last):
                self._due.clear()
                self.steps = world.loop.steps
                await self._check_end()
                return
            if all(process.ended for process in world.processes) and world.random.random() < 0.5:
                await self._check_quiet()
            if last is not None and self.scenario.at_rest is not None:
                await self.scenario.at_rest(world, last)

    def _is_over(self, result: sp.Result) -> bool:
        stored = self.world.stored()
        if stored is None or result.status is not sp.Status.COMPLETED:
            return False
        return not stored.inbox.letters and not Journal(stored.entries).open_children()

    async def _host(self, process: Process, last: sp.Result | None) -> None:
        PROCESS.set(process)
        world, error = self.world, None
        run, prompt = self._open(process, last)
        process.run = run
        process.task = asyncio.current_task() if isinstance(world.loop, AsyncioLoop) else None
        run.on_interrupt(lambda: process.interrupts.append(world.loop.now()))
        try:
            with process.scope:
                async with run:
                    process.entered = True
                    if prompt is not None:
                        world.facts[prompt] = "accepted"
                    await self._attend(run)
        except Exception as raised:
            error = raised
        except asyncio.CancelledError:
            if process.task is None or not process.host_cancelled:
                raise
            while process.task.uncancel():
                pass
        process.ended = True
        if not process.dead:
            world.note(f"{process.name} ends" + ("" if error is None else f" with {error!r}"))
            await check_activation(process, run, error)
        process.gone.set()

    async def _attend(self, run: sp.Run) -> None:
        if self.scenario.host is not None:
            with suppress(sp.Refused, sp.StoreError):  # the activation was over, or has failed
                await self.scenario.host(self.world, run)
        if self.world.random.random() < 0.3:  # a run with a reader saves at other moments
            async for _ in run.events(children=True):
                pass
        await run.wait()

    def _open(self, process: Process, last: sp.Result | None) -> tuple[sp.Run, str | None]:
        """Start or resume the run. Also gives the prompt, if it is resumed with one."""
        world, scenario, random = self.world, self.scenario, self.world.random
        if last is not None and last.suspension is not None and last.suspension.reason == "hook":
            world.hook_stops += 1
        store: Any = FaultyStore(process)
        agent = scenario.agent(world, store)
        if last is None:
            world.note(f"{process.name} starts")
            return agent.start(scenario.prompt, run_id=RUN_ID, iterations=scenario.iterations), None
        if world.struck.total() and len(self._prompts) < 2 and random.random() < 0.25:
            self._prompts.append(prompt := f"prompt {len(self._prompts)}")
            world.closes_calls = True
            world.note(f"{process.name} resumes with {prompt!r}")
            return agent.resume(RUN_ID, prompt), prompt
        questions = list(last.questions)
        if len(questions) > 1 and random.random() < 0.3:
            questions.remove(random.choice(questions))
        answers = {question.id: self._answer(question) for question in questions}
        world.note(f"{process.name} resumes" + (f" with {answers}" if answers else ""))
        return agent.resume(RUN_ID, answers=answers), None

    def _answer(self, question: sp.Question) -> str | bool | sp.Deny | sp.Edit:
        world, roll = self.world, self.world.random.random()
        if (own := self.scenario.answer(world, question)) is not None:
            return own
        if question.kind == "ask" or (question.kind == "unknown" and roll < 0.3):
            return answer_to(question.question)
        # Taking the run takes time too, and approving too late is refused.
        expires = question.expires_at
        if roll > 0.75 or (expires is not None and expires.timestamp() < time.time() + 0.007):
            return False
        what = json.loads(question.call.arguments).get("what", "")
        world.approved[question.id] = (question.kind.value, what)
        return True

    async def _check_quiet(self) -> None:
        await until_idle()
        left = self.world.loop.runtime_tasks()
        self.world.demand(not left, "no task is left", left)

    async def _check_end(self) -> None:
        world, entries = self.world, self.world.entries()
        if all(process.ended for process in world.processes):
            await self._check_quiet()
        while world.loop.own_tasks:  # owners that lost the run, threads, and callers who wait
            await anyio.sleep(0.25)
        await self._check_quiet()
        final = world.stored()
        assert final is not None
        world.demand(final.entries == entries, "nothing is written after the end", "")
        world.demand(final.info.owner is None, "the run is released", final.info)
        world.demand(final.info.status == "completed", "the run completes", final.info)
        result = world.result()
        replies = sum(map(is_whole_reply, result.messages))
        before_an_answer = [*self.scenario.script, ()].index(())
        script_was_played = replies > before_an_answer or "stopped" in world.facts
        world.demand(script_was_played, "the run completes", f"{replies} replies")
        # A prompt whose resume failed to open may or may not have been saved.
        said = {message.text for message in result.messages}
        world.accepted["prompt"] = [
            prompt for prompt in self._prompts if prompt in world.facts or prompt in said
        ]
        check_run(world, Journal(entries), result)
        if self.scenario.check is not None:
            self.scenario.check(world)
