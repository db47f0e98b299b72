"""Plays one case through the public API, under a virtual clock, until its run has completed.

A case is "SCENARIO", "SCENARIO PEOPLE", or "SCENARIO DISTURBANCE@MILLISECONDS [PEOPLE]".
"""

import random
import time
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import anyio

import safepoint as sp
from safepoint._journal import codec
from safepoint._verify.simulator.simulation import LOOPS
from tests.golden.scenarios import OUTSIDE, RUN_ID, SCENARIOS, Outside

EITHER = sp.Mode.AFTER_MODEL | sp.Mode.AFTER_TOOLS
TIMEOUT = 0.1537
HOST_DELAY = 0.0313  # so that the host does not race the run's first steps
REST = 1.3  # between activations
MAX_ACTIVATIONS = 12

PEOPLE = ("prompt", "refuse", "singly")
"""The first resume has a prompt; all is refused; one question is answered at a time."""


class Saved(NamedTuple):
    """One accepted write."""

    milliseconds: int  # on the wall clock
    status: str | None
    records: list


class Played(NamedTuple):
    writes: list[Saved]
    effects: list[str]
    moments: list[float]


class LoggedStore(sp.MemoryStore):
    """A write takes no virtual time, but up to `most_steps` steps of the scheduler."""

    def __init__(self, most_steps, chooser):
        super().__init__()
        self.writes, self.most_steps, self.chooser = [], most_steps, chooser

    async def append(self, claim, write):
        for _ in range(self.chooser.randint(0, self.most_steps)):
            await anyio.lowlevel.checkpoint()
        written = await super().append(claim, write)
        if written.accepted:
            records = codec.decode(write.entry, "an entry")
            self.writes.append(Saved(time.time_ns() // 10**6, write.status, records))
        return written

    async def read(self, run_id, *, after=0):
        if 0 < after <= len(self.writes):  # someone polls for an answer, who need not be quick
            await anyio.sleep(0.25)
        return await super().read(run_id, after=after)

    def records(self):
        return [record for write in self.writes for record in write.records]


def conversations(records):
    """By number, each conversation's address, and its name: the calls that led to it."""
    found, replies = [((), "root")], {}
    for record in records:
        number = record.get("n", 0)
        if record["k"] == "reply":
            replies.setdefault(number, []).append(record)
        elif record["k"] == "child":
            calls = [part for part in replies[number][-1]["parts"] if part[0] == "call"]
            tool, (address, name) = calls[record["i"]][2], found[number]
            place = f"{len(replies[number]) - 1}.{record['i']}"
            found.append(((*address, f"{tool}-{len(found)}"), f"{name}/{tool}{place}"))
    return found


async def cancel(mode, recursive, timeout, game):
    game.run.cancel(mode, timeout=timeout, recursive=recursive)


async def cancel_child(choose, mode, recursive, game):
    records = game.store.records()
    ended = {0} | {record["n"] for record in records if record["k"] == "child_end"}
    live = [pair for number, pair in enumerate(conversations(records)) if number not in ended]
    if live:
        address, _ = choose(live, key=lambda pair: pair[1])
        game.run.cancel(mode, recursive=recursive, address=address)


async def cancel_task(game):
    game.scope.cancel()


async def fail_model(game):
    game.outside.model_fails = True


async def crash(game):
    game.store.close()  # ends the claim, so nothing more is saved
    game.scope.cancel()


DISTURBANCES = {
    "cancel": partial(cancel, sp.Mode.IMMEDIATE, False, None),
    "cancel-recursive": partial(cancel, sp.Mode.IMMEDIATE, True, None),
    "after-model": partial(cancel, sp.Mode.AFTER_MODEL, False, None),
    "after-model-recursive": partial(cancel, sp.Mode.AFTER_MODEL, True, None),
    "after-tools": partial(cancel, sp.Mode.AFTER_TOOLS, False, None),
    "after-tools-recursive": partial(cancel, sp.Mode.AFTER_TOOLS, True, None),
    "timeout": partial(cancel, EITHER, False, TIMEOUT),
    "timeout-recursive": partial(cancel, EITHER, True, TIMEOUT),
    "pause": lambda game: game.run.pause(),
    "pause-timeout": lambda game: game.run.pause(timeout=TIMEOUT),
    "cancel-child": partial(cancel_child, min, sp.Mode.IMMEDIATE, False),
    "cancel-last-child": partial(cancel_child, max, sp.Mode.IMMEDIATE, True),
    "child-after-model": partial(cancel_child, min, sp.Mode.AFTER_MODEL, True),
    "cancel-task": cancel_task,
    "cancel-from-outside": lambda game: game.outside.runs.cancel(RUN_ID),
    "steer": lambda game: game.outside.runs.steer(RUN_ID, "Turn."),
    "steer-interrupt": lambda game: game.outside.runs.steer(RUN_ID, "Turn!", interrupt=True),
    "follow-up": lambda game: game.outside.runs.follow_up(RUN_ID, "More."),
    "set-state": lambda game: game.run.set_state(memory={"compression_events_count": 1}),
    "stop-loop": lambda game: game.run.stop_loop(),
    "model-error": fail_model,
    "crash": crash,
}


class Game:
    def __init__(self, case, seed):
        name, *words = case.split()
        self.scenario = SCENARIOS[name]
        self.people = words.pop() if words and words[-1] in PEOPLE else None
        self.disturbance = words[0] if words else None
        self.has_reader = seed % 3 == 2
        self.store = LoggedStore((0, 2, 0, 12)[seed % 4], random.Random(seed))
        self.outside = Outside(sp.Runs(self.store))

    async def main(self):
        OUTSIDE.set(self.outside)
        with anyio.fail_after(3600):
            async with anyio.create_task_group() as tasks:
                if self.disturbance:
                    tasks.start_soon(self.disturb)
                await self.activate(None)
                while not await self.is_over() and self.outside.activations < MAX_ACTIVATIONS:
                    await anyio.sleep(REST)
                    await self.activate(await self.outside.runs.result(RUN_ID))

    async def disturb(self):
        kind, milliseconds = self.disturbance.split("@")
        await anyio.sleep(int(milliseconds) / 1000)
        with suppress(sp.Refused):
            await DISTURBANCES[kind](self)

    async def is_over(self):
        kinds = [record["k"] for record in self.store.records()]
        completed = (await self.store.read(RUN_ID)).info.status == "completed"
        children_ended = kinds.count("child") == kinds.count("child_end")
        return completed and children_ended and not await self.outside.runs.waiting(RUN_ID)

    async def activate(self, last):
        self.outside.activations += 1
        self.run, self.scope = self.open(last), anyio.CancelScope()
        with suppress(sp.ModelError, sp.OwnershipLost), self.scope:
            async with self.run as run:
                if self.scenario.host:
                    await anyio.sleep(HOST_DELAY)
                    with suppress(sp.Refused):
                        await self.scenario.host(run)
                if self.has_reader:
                    async for _ in run.events(children=True):
                        pass

    def open(self, last):
        if last and last.suspension and last.suspension.reason == "hook":
            self.outside.hook_stops += 1
        agent = self.scenario.agent(self.store)
        if last is None:
            return agent.start("Go", run_id=RUN_ID, iterations=self.scenario.iterations)
        if self.people == "prompt" and self.outside.activations == 2:
            return agent.resume(RUN_ID, "Instead, this.")
        questions = last.questions[:1] if self.people == "singly" else last.questions
        return agent.resume(RUN_ID, answers={asked.id: self.answer(asked) for asked in questions})

    def answer(self, question):
        if question.kind == "ask" or (question.kind == "unknown" and self.people == "singly"):
            return "A person's answer."
        if question.kind == "unknown" and self.outside.activations % 2:
            return False  # else a call that is always in doubt would run for ever
        expired = question.expires_at and question.expires_at.timestamp() < time.time()
        return not expired and self.people != "refuse"


def play(case, seed=0):
    """The seed decides the event loop, its order, the steps in a write, and who reads events."""
    game = Game(case, seed)
    LOOPS["asyncio" if seed % 5 > 1 else "trio"](seed).run(game.main)
    return Played(game.store.writes, game.outside.effects, sorted(game.outside.moments))
