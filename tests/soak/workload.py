"""The agent that real processes run, the processes themselves, and the audit afterwards.

Each function that takes `site` and returns nothing is the whole life of one process.
"""

import asyncio
import itertools
import json
import os
import random
import signal
import threading
import time
import traceback
import uuid
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import safepoint as sp
from safepoint._verify import auditor
from safepoint.testing import ScriptedModel, call, check_history

LEASE = 1.0


@dataclass(frozen=True)
class Site:
    """A store, and a folder of logs that say what really happened."""

    store: str
    folder: Path
    meddling: bool = False  # the processes read the store's files, and their tools fork

    def open(self, lease=None):
        if self.store.startswith("postgresql://"):
            return closing(sp.PostgresStore(self.store, lease=lease))
        return closing(sp.SqliteStore(self.store))

    def log(self, name, line):
        with open(self.folder / name, "a") as file:  # one write, which no signal can split
            file.write(f"{line}\n")

    def read_store_files(self):
        """As a search of the working folder does. It drops this process's locks on them."""
        if self.meddling and not self.store.startswith("postgresql://"):
            for file in Path(self.store).parent.glob(f"{Path(self.store).name}*"):
                with suppress(FileNotFoundError), file.open("rb") as opened:
                    opened.read(4096)

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []


class Shop:
    """What the tools of this process act on."""

    site = None
    store = None
    pulse = None  # a pipe, which gets a run's number at each of its effects
    run_ids = ()
    closing = False  # the model starts no more work


def keep_reading_store_files(site):
    """So that locks are also dropped in mid-commit."""

    def read():
        while True:
            site.read_store_files()
            time.sleep(0.001)

    if site.meddling:
        threading.Thread(target=read, daemon=True).start()


def fork_a_worker(site, store):
    """It saves a checkpoint through the store that it inherits, and is killed with that open."""
    if (pid := os.fork()) == 0:
        try:
            name = uuid.uuid4().hex
            asyncio.run(store.save_checkpoint(name, b"forked"))
            site.log("checkpoints", name)
        except BaseException:
            site.log("surprises", repr(traceback.format_exc()))
        finally:
            os.kill(os.getpid(), signal.SIGKILL)
    os.waitpid(pid, 0)


async def act(log, what, ctx):
    Shop.site.read_store_files()
    if Shop.site.meddling and Shop.store is not None and random.random() < 0.3:
        await asyncio.to_thread(fork_a_worker, Shop.site, Shop.store)
    await asyncio.sleep(random.uniform(0, 0.002))
    Shop.site.log(log, f"{what} {ctx.idempotency_key}")
    if Shop.pulse is not None:
        with suppress(BlockingIOError):
            os.write(Shop.pulse.fileno(), bytes([Shop.run_ids.index(ctx.run_id)]))
    await asyncio.sleep(random.uniform(0, 0.02))
    return what


@sp.tool
async def charge(what: str, ctx: sp.ToolContext) -> str:
    return await act("effects", what, ctx)


@sp.tool(idempotent=True)
async def upsert(what: str, ctx: sp.ToolContext) -> str:
    return await act("upserts", what, ctx)


def place_of(request):
    """Names a reply by its place, so that one made again asks for the same effects."""
    whole = sum(m.role == "assistant" and not m.partial for m in request.messages)
    return whole, f"{request.messages[0].text}/{whole}"


async def think():
    await asyncio.sleep(0.01)


def root_reply(request):
    place, name = place_of(request)
    if Shop.closing or place % 4 == 3:
        return ["That is", think, " all."]
    second = call("clerk", task=name) if place % 4 == 1 else call("upsert", what=f"{name}/upsert")
    return ["Working.", think, call("charge", what=name), second]


def clerk_reply(request):
    place, name = place_of(request)
    return "Done." if place else call("charge", what=name)


def agent_for(store):
    clerk = sp.Agent(ScriptedModel(clerk_reply), tools=[charge]).as_tool("clerk", "Charges.")
    tools = [charge, upsert, clerk]
    return sp.Agent(ScriptedModel(root_reply), tools=tools, store=store, follow_ups="all")


async def activate(agent, run_id, prompt=None):
    async with agent.resume(run_id, prompt) as run:
        return await run.wait()


def create(site, run_ids):
    async def main(agent):
        for run_id in run_ids:
            run = agent.start(run_id, run_id=run_id)
            run.cancel()
            async with run:
                pass

    with site.open() as store:
        asyncio.run(main(agent_for(store)))


def own(site, run_ids, pulse):
    """Keep the runs at work until told to leave, or until each has failed in an outage."""
    Shop.site, Shop.pulse, Shop.run_ids = site, pulse, run_ids
    os.set_blocking(pulse.fileno(), False)
    leave = site.folder / f"leave-{os.getpid()}"

    async def keep_going(agent, run_id):
        prompt = None
        while not leave.exists():
            try:
                result = await activate(agent, run_id, prompt)
                prompt = "More." if result.status == "completed" else None
            except sp.RunBusy:
                prompt = None
                await asyncio.sleep(LEASE / 8)
            except sp.StoreError as error:
                site.log("failures", f"{type(error).__name__} {run_id}")
                if site.lines("outage"):
                    site.log("outage", run_id)
                    return
                prompt = None
                await asyncio.sleep(LEASE / 20)

    async def watch_for_leave():
        while not leave.exists():
            await asyncio.sleep(0.1)
        Shop.closing = True

    async def main(agent):
        asyncio.get_running_loop().set_exception_handler(
            lambda loop, context: site.log("surprises", repr(context))
        )
        watcher = asyncio.create_task(watch_for_leave())
        await asyncio.gather(*(keep_going(agent, run_id) for run_id in run_ids))
        watcher.cancel()

    keep_reading_store_files(site)
    with site.open(LEASE) as store:
        Shop.store = store
        asyncio.run(main(agent_for(store)))


def send(site, run_ids, seed):
    """Send messages until told to leave. One that may not have arrived is sent again."""
    chooser, leave = random.Random(seed), site.folder / f"leave-{os.getpid()}"

    async def deliver(runs, run_id, queue, text, interrupt):
        options = {"interrupt": interrupt} if queue == "steer" else {}
        while True:
            with suppress(sp.StoreError):
                return await getattr(runs, queue)(run_id, text, id=text, **options)
            await asyncio.sleep(LEASE / 20)

    async def main(runs):
        for number in itertools.takewhile(lambda _: not leave.exists(), itertools.count()):
            run_id, queue = chooser.choice(run_ids), chooser.choice(("steer", "follow_up"))
            text = f"{queue}:{number}"
            await deliver(runs, run_id, queue, text, chooser.random() < 0.2)
            site.log("accepted", f"{run_id} {text}")
            await asyncio.sleep(chooser.uniform(0, 0.04))

    keep_reading_store_files(site)
    with site.open() as store:
        asyncio.run(main(sp.Runs(store)))


def finish(site, run_ids):
    """Resume each run to its end, and audit it."""
    Shop.site, Shop.closing = site, True

    async def complete(agent, run_id):
        while True:
            with suppress(sp.RunBusy):  # a lease has yet to run out
                return await activate(agent, run_id)
            await asyncio.sleep(LEASE / 8)

    async def main(store):
        agent = agent_for(store)
        await asyncio.gather(*(complete(agent, run_id) for run_id in run_ids))
        confirmed = set(site.lines("checkpoints"))
        assert confirmed <= set(await store.checkpoints()), "a forked worker's commit is lost"
        return [await store.read(run_id) for run_id in run_ids]

    with site.open() as store:
        site.log("counts", json.dumps(audit(site, asyncio.run(main(store)))))


def audit(site, snapshots):
    from safepoint._engine.ledger import load
    from safepoint._journal.codec import records_in

    assert not site.lines("surprises"), site.lines("surprises")[0]
    counts, outcomes = Counter(), {}
    for snapshot in snapshots:
        run_id = snapshot.info.run_id
        findings = auditor.audit(snapshot.entries, run_id)
        assert not findings, f"{run_id}: {findings[0]}"
        state, transcript = load(snapshot.entries, run_id)
        assert (state.status, list(snapshot.inbox.letters)) == ("completed", []), run_id
        said = [message.text for message in transcript.root.messages if message.role == "user"]
        for queue in ("steer:", "follow_up:"):
            lines = site.lines("accepted")
            accepted = [line.split()[1] for line in lines if line.startswith(f"{run_id} {queue}")]
            found = [text for text in said if text.startswith(queue)]
            assert found == accepted, f"{run_id} accepted {accepted}, and holds {found}"
            counts["messages"] += len(accepted)
        for history in transcript.histories:
            check_history([*history.visible, sp.Message("user", (sp.Text("And now?"),))])
            calls = {one.id: one for message in history.messages for one in message.tool_calls}
            for result in (m.content[0] for m in history.messages if m.role == "tool"):
                if result.name == "charge":
                    outcomes[json.loads(calls[result.call_id].arguments)["what"]] = result.outcome
        records = records_in(snapshot.entries, run_id)
        counts["takeovers"] += sum(record.get("reason") == "owner_lost" for record in records)
    effects = Counter(line.split()[0] for line in site.lines("effects"))
    for what, times in effects.items():
        assert times == 1, f"{what} took effect {times} times"
        assert outcomes.get(what) in ("ok", "unknown"), f"{what} acted: {outcomes.get(what)}"
    for what, outcome in outcomes.items():
        assert outcome in ("unknown", "not_run") or (outcome == "ok" and what in effects), what
    upserts = {tuple(line.split()) for line in site.lines("upserts")}
    assert len(upserts) == len(dict(upserts)), "a rerun had another key"
    counts["effects"] = len(effects)
    counts["unknown outcomes"] = sum(outcome == "unknown" for outcome in outcomes.values())
    counts["forks"] = len(site.lines("checkpoints"))
    counts["failed activations"] = len(site.lines("failures"))
    return counts


def contend(site, run_id, line):
    """Resume on a word from the test, and say how it went. A winner holds on until the next."""
    Shop.site, Shop.closing = site, True

    async def main(agent):
        await agent.runs.list()  # connect first, so that the resumes come close together
        line.send("ready")
        line.recv()
        try:
            async with agent.resume(run_id):
                line.send("runs it")
                line.recv()  # blocks the event loop, so the run cannot end meanwhile
        except sp.RunBusy:
            line.send("busy")

    with site.open() as store:
        asyncio.run(main(agent_for(store)))
