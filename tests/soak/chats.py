"""The processes of the serving soak: hosts, the people who chat, and readers.

Each function that takes `site` first and is not async is the whole life of one process. The logs
in the site's folder say what really happened, and `chat_checks` compares the store with them.
"""

import asyncio
import json
import logging
import os
import random
import signal
import time
import uuid
from contextlib import suppress

import anyio

import safepoint as sp
from safepoint._errors import NotOpen
from safepoint.testing import call
from tests.soak.workload import LEASE

NAME = "support"
QUIET = 0.4  # seconds that a stopped run is left alone, which is longer than a host's sweep


def note_work(site, run_id):
    site.log("work", f"{run_id} {time.monotonic()}")


class Model:
    """Charges for each message, refunds those that end in "!", and then names them in an answer.

    Like a careless model, it makes a call again whose outcome is unknown.
    """

    name = "clerk"

    def __init__(self, site):
        self._site = site

    async def stream(self, request):
        run_id = request.messages[0].text.split("/")[0]
        note_work(self._site, run_id)
        unanswered, outcomes = open_turn(request.messages)
        needed = [("charge", text) for text in unanswered]
        needed += [("refund", text) for text in unanswered if text.endswith("!")]
        needed = [key for key in needed if outcomes.get(key) in (None, ["unknown"], ["not_run"])]
        mark = uuid.uuid4().hex[:6]  # so that the text of a lost attempt passes for no other's
        for word in (f"<{mark}>", *(("One", "moment.") if needed else ("Answers:", *unanswered))):
            yield sp.TextDelta(f"{word} ")
            await asyncio.sleep(random.uniform(0, 0.04))
        for name, text in needed:
            yield call(name, what=text)


def is_answer(message):
    return message.role == "assistant" and not (message.partial or message.tool_calls)


def open_turn(messages):
    """The people's messages since the last answer, and the outcomes of the calls for them."""
    start = max((n + 1 for n, message in enumerate(messages) if is_answer(message)), default=0)
    return said_in(messages[start:]), outcomes_in(messages[start:])


def said_in(messages):
    """Without the note that a reply was cut off."""
    return [message.text for message in messages if message.role == "user" and "/" in message.text]


def outcomes_in(messages):
    calls, outcomes = {each.id: each for message in messages for each in message.tool_calls}, {}
    for result in (message.content[0] for message in messages if message.role == "tool"):
        what = json.loads(calls[result.call_id].arguments)["what"]
        outcomes.setdefault((result.name, what), []).append(result.outcome)
    return outcomes


def agent_for(site, store):
    def effect(name, **options):
        async def body(what: str, ctx: sp.ToolContext) -> str:
            note_work(site, ctx.run_id)
            await asyncio.sleep(random.uniform(0, 0.01))
            site.log("effects", f"{name} {what}")
            await asyncio.sleep(random.uniform(0, 0.08))
            return "Done."

        return sp.tool(body, name=name, **options)

    tools = [effect("charge"), effect("refund", needs_approval=True)]
    return sp.Agent(Model(site), name=NAME, tools=tools, store=store)


def log_activations(site, store):
    """So that the test can aim at a host that is at work, and tell afterwards what a kill hit."""
    append, log = store.append, f"activations-{os.getpid()}"

    async def logged(claim, write):
        if write.status not in (None, "running"):
            site.log(log, f"{claim.run_id} {claim.token} ends")
        written = await append(claim, write)
        if write.status == "running" and written.accepted:
            site.log(log, f"{claim.run_id} {claim.token} runs")
        return written

    store.append = logged


def is_at_work(site, pid):
    last = dict(line.rsplit(" ", 1) for line in site.lines(f"activations-{pid}"))
    return "runs" in last.values()


def serve(site, drain):
    """Until SIGTERM."""

    async def main(agent):
        loop, leave = asyncio.get_running_loop(), asyncio.Event()
        loop.set_exception_handler(lambda loop, context: site.log("surprises", repr(context)))
        loop.add_signal_handler(signal.SIGTERM, leave.set)
        async with agent.serve(drain=drain, max_attempts=100, max_active=5):
            site.log("ready", os.getpid())
            await leave.wait()

    logging.getLogger("safepoint").addHandler(logging.FileHandler(site.folder / "complaints"))
    with site.open(LEASE) as store:
        log_activations(site, store)
        asyncio.run(main(agent_for(site, store)))


class Person:
    """Has one chat: sends, steers, sends again what may not have arrived, answers and stops."""

    def __init__(self, site, host, run_id, chooser):
        self._site, self._host, self._run_id, self._chooser = site, host, run_id, chooser
        self._sent = []
        self._stopping = asyncio.Lock()  # an answer would rightly resume a stopped run
        self._acted = asyncio.Event()
        self._patience = anyio.CancelScope()

    async def chat(self, leave):
        await self._send()
        answering = asyncio.create_task(self._answer_questions())
        while not (leave.exists() or answering.done()):
            with anyio.CancelScope() as self._patience:
                if self._chooser.random() < 0.6:
                    await self._host.wait(self._run_id)
                else:
                    await asyncio.sleep(self._chooser.uniform(0, 0.2))
            if self._patience.cancel_called or self._chooser.random() < 0.06:
                await self._stop()
            await self._send()
            if self._chooser.random() < 0.15:
                await self._send_again()
        while (await self._host.wait(self._run_id)).questions and not answering.done():
            await asyncio.sleep(0.05)
        answering.cancel()
        with suppress(asyncio.CancelledError):
            await answering

    def notice_a_crash(self):
        """May stop the run before a host has taken it over."""
        if self._chooser.random() < 0.2:
            self._patience.cancel()

    async def _has_crashed(self):
        return any(
            each.owner_lost for each in await self._host.runs.list(labels={"chat": self._run_id})
        )

    async def _send(self):
        way = self._chooser.choices(("follow_up", "steer", "interrupt"), (6, 2, 1))[0]
        text = f"{self._run_id}/{len(self._sent)}{self._chooser.choice('...!')}"
        options = {"labels": {"chat": self._run_id}} | ({} if way == "follow_up" else {way: True})
        await self._host.send(self._run_id, text, id=text, **options)
        self._site.log("accepted", f"{text} {way}")
        self._sent.append(text)
        self._acted.set()

    async def _send_again(self):
        text = self._chooser.choice(self._sent[-3:])
        await self._host.send(self._run_id, text, id=text)
        self._site.log("repeats", text)

    async def _stop(self):
        runs, run_id = self._host.runs, self._run_id
        async with self._stopping:
            stop = self._chooser.choice((runs.cancel, runs.cancel, runs.pause))
            await stop(run_id, self._chooser.choice((sp.Mode.IMMEDIATE, sp.Mode.AFTER_TOOLS)))
            since, has_crashed = time.monotonic(), await self._has_crashed()
            await self._send_again()
            await asyncio.sleep(QUIET)
            self._site.log("stops", f"{run_id} {since} {time.monotonic()} {has_crashed}")

    async def _answer_questions(self):
        cursor = None
        while True:
            await self._acted.wait()
            self._acted.clear()
            async for item in self._host.runs.events(self._run_id, after=cursor):
                cursor, event = item
                if isinstance(event, sp.QuestionAsked):
                    await self._answer(event.question)

    async def _answer(self, question):
        is_yes = question.kind == "approval" and self._chooser.random() < 0.8
        async with self._stopping:
            with suppress(NotOpen):  # a later message has closed it
                await self._host.answer(self._run_id, {question.id: is_yes})
                what = json.loads(question.call.arguments)["what"]
                self._site.log("answers", f"{what} {question.kind} {is_yes}")
        self._acted.set()


def chat(site, run_ids, seed):
    """Until told to leave, and then until every chat is at rest with no question open."""
    leave = site.folder / f"leave-{os.getpid()}"

    async def watch_for_crashes(runs, people):
        while True:
            for crashed in await runs.list(status="failed"):
                people[crashed.run_id].notice_a_crash()
            await asyncio.sleep(0.05)

    async def main(agent):
        # Its dependencies never come, so this host opens no run.
        async with agent.serve(max_active=1, deps=lambda run_id: anyio.sleep_forever()) as host:
            people = {
                run_id: Person(site, host, run_id, random.Random(f"{seed} {number}"))
                for number, run_id in enumerate(run_ids)
            }
            async with asyncio.TaskGroup() as group:
                watching = group.create_task(watch_for_crashes(host.runs, people))
                await asyncio.gather(*(person.chat(leave) for person in people.values()))
                watching.cancel()

    with site.open() as store:
        asyncio.run(main(agent_for(site, store)))


class Reader:
    """Shows one chat, over a connection that keeps dropping."""

    def __init__(self, runs, run_id, chooser):
        self._runs, self._run_id, self._chooser = runs, run_id, chooser
        self._cursor = None
        self.seen = {"run_id": run_id, "text": "", "said": [], "returns": 0, "discards": 0}

    async def read(self, leave):
        while not leave.exists():
            with suppress(sp.UnknownRun), anyio.move_on_after(self._chooser.uniform(0.05, 1.5)):
                await self._connect(self._chooser.randint(1, 40))
            await asyncio.sleep(self._chooser.uniform(0, 0.3))
        await self._connect(None)

    async def _connect(self, most_events):
        count = 0
        self.seen["returns"] += self._cursor is not None
        async for cursor, event in self._runs.events(self._run_id, after=self._cursor):
            self._cursor = cursor
            self._show(event)
            if (count := count + 1) == most_events:
                return

    def _show(self, event):
        if isinstance(event, sp.TextDelta):
            self.seen["text"] += event.text
        elif isinstance(event, sp.ReplyDiscarded):
            assert self.seen["text"].endswith(event.text), "withdrawn text was never given"
            self.seen["text"] = self.seen["text"].removesuffix(event.text)
            self.seen["discards"] += 1
        elif isinstance(event, sp.MessageDelivered):
            self.seen["said"].append(event.message.text)


def read(site, run_ids, seed):
    """Until told to leave, and then to each run's rest."""
    leave = site.folder / f"leave-{os.getpid()}"

    async def main(runs):
        readers = [
            Reader(runs, each, random.Random(f"{seed} {n}")) for n, each in enumerate(run_ids)
        ]
        await asyncio.gather(*(reader.read(leave) for reader in readers))
        for reader in readers:
            site.log("readers", json.dumps(reader.seen))

    with site.open() as store:
        asyncio.run(main(sp.Runs(store)))
