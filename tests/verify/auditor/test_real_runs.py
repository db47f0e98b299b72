"""What the real runtime stores passes, through the restores that the simulator does not make."""

import random
from collections import Counter
from contextlib import suppress

import anyio

import safepoint as sp
from safepoint._journal import codec
from safepoint._verify.auditor import audit
from safepoint.testing import ScriptedModel, call
from tests.support.runs import crashed

STORIES = 20


class Story:
    """A model that keeps repeating its calls, and a host that stops, rewinds and forks the run."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.store, self.run_id = sp.MemoryStore(), "r"
        self.on_unknown = self.random.choice([{}, {}, {"on_unknown": "ask"}])
        self.checkpoints, self.stores = [], [self.store]
        self.run = self.after_crash = None

    async def body(self, ctx: sp.ToolContext, what: int = 0) -> str:
        for _ in range(self.random.randrange(3)):
            await anyio.lowlevel.checkpoint()
        match self.random.randrange(12):
            case 0 | 1:
                raise sp.OutcomeUnknown("no answer")
            case 2:
                raise ValueError("refused")
            case 3:
                await ctx.ask("Sure?")
            case 4:
                self.run.cancel()
                await anyio.sleep_forever()
            case 5:
                self.checkpoints.append(await sp.Runs(self.store).checkpoint(self.run_id))
            case 6:
                self.after_crash = await crashed(self.store, self.run_id)
        return "done"

    def model(self, *agents):
        def one_call():
            name = self.random.choice(["pay", "pay", "upsert", "look", "refund", *agents])
            if name in agents:
                return call(name) if name == "wait_for_children" else call(name, task="Help.")
            return call(name, what=self.random.randrange(2))

        return ScriptedModel(
            lambda _: [one_call() for _ in range(self.random.randrange(3))] or "Done."
        )

    def agent(self):
        tools = [
            sp.tool(self.body, name="pay"),
            sp.tool(self.body, name="upsert", idempotent=True),
            sp.tool(self.body, name="look", read_only=True),
            sp.tool(self.body, name="refund", needs_approval=True),
        ]
        child = sp.Agent(self.model(), tools=tools, max_rounds=3, **self.on_unknown)
        tools += [
            child.as_tool("helper", "Helps."),
            child.as_tool("scout", "Scouts.", background=True),
        ]
        model = self.model("helper", "scout", "wait_for_children")
        return sp.Agent(model, tools=tools, store=self.store, max_rounds=4, **self.on_unknown)

    async def tell(self):
        async with self.agent().start("Go.", run_id="r") as self.run:
            await self.run.wait()
        for _ in range(12):
            await self.disturb(sp.Runs(self.store))
            result = await sp.Runs(self.store).result(self.run_id)
            answers = {
                q.id: q.kind != "ask" and self.random.random() < 0.8 for q in result.questions
            }
            answers |= {q.id: "Yes." for q in result.questions if q.kind == "ask"}
            is_prompted = result.status == "completed" or self.random.random() < 0.2
            options = {"prompt": "More."} if is_prompted else {"answers": answers}
            async with self.agent().resume(self.run_id, **options) as self.run:
                await self.run.wait()
        runs = [(store, info.run_id) for store in self.stores for info in await store.runs()]
        return [(await store.read(run_id)).entries for store, run_id in runs]

    async def disturb(self, runs):
        self.checkpoints.append(await runs.checkpoint(self.run_id))
        own = [one for one in self.checkpoints if one.run_id == self.run_id]
        checkpoint, after_crash, self.after_crash = self.random.choice(own), self.after_crash, None
        match self.random.randrange(10):
            case _ if after_crash:
                await catch_up(after_crash, self.store, self.run_id)
                self.stores.append(after_crash)
                self.store = after_crash
            case 0 | 1 | 2:
                await runs.restore(checkpoint, rewind=True)
            case 3:
                with suppress(sp.Refused):
                    await runs.restore(checkpoint)
            case 4:
                self.run_id += "+"
                await runs.fork(checkpoint, self.run_id)
            case 5:
                self.store = sp.MemoryStore()
                self.stores.append(self.store)
                await sp.Runs(self.store).restore(checkpoint)


async def next_token(store, run_id):
    claim, _ = await store.acquire(run_id, lambda inbox: None)
    await store.release(claim)
    return claim.token


async def catch_up(copy, store, run_id):
    """A store's copy counts its tokens afresh, which after a real crash it would not."""
    token = await next_token(store, run_id)
    while await next_token(copy, run_id) < token:
        pass


def test_runs_that_repeat_crash_rewind_and_fork_break_no_rule():
    seen = Counter()
    for seed in range(STORIES):
        for entries in anyio.run(Story(seed).tell):
            failures = [finding for finding in audit(entries) if not finding.is_warning]
            assert not failures, f"seed {seed}: {failures[0]}"
            for record in (record for entry in entries for record in codec.decode(entry, "")):
                seen.update(f"{record['k']}.{field}" for field in record)
    assert {"start.key", "restored.unknown", "restored.spent", "result.reports"} <= set(seen)
