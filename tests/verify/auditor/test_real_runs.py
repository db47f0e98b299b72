"""What the real runtime stores passes, through the restores that the simulator does not make."""

import random
from collections import Counter
from contextlib import suppress

import anyio
import pytest

import safepoint as sp
from safepoint._journal import codec
from safepoint._verify.auditor import audit
from safepoint.testing import ScriptedModel, call
from tests.support.runs import crashed

STORIES = 20


class TooLong(Exception):
    status_code = 413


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

    def options(self):
        return self.on_unknown

    def tools(self):
        return [
            sp.tool(self.body, name="pay"),
            sp.tool(self.body, name="upsert", idempotent=True),
            sp.tool(self.body, name="look", read_only=True),
            sp.tool(self.body, name="refund", needs_approval=True),
        ]

    def agent(self):
        tools = self.tools()
        child = sp.Agent(self.model(), tools=tools, max_rounds=3, **self.options())
        tools += [
            child.as_tool("helper", "Helps."),
            child.as_tool("scout", "Scouts.", background=True),
        ]
        model = self.model("helper", "scout", "wait_for_children")
        return sp.Agent(model, tools=tools, store=self.store, max_rounds=4, **self.options())

    def start(self):
        return self.agent().start("Go.", run_id="r")

    def answer(self, question):
        return "Yes." if question.kind == "ask" else self.random.random() < 0.8

    async def attend(self, run):
        async with run as self.run:
            await run.wait()

    async def checkpoint(self, runs):
        return await runs.checkpoint(self.run_id)

    async def tell(self):
        await self.attend(self.start())
        for _ in range(12):
            await self.disturb(sp.Runs(self.store))
            result = await sp.Runs(self.store).result(self.run_id)
            answers = {question.id: self.answer(question) for question in result.questions}
            is_over = result.status == "completed" or not result.messages
            is_prompted = is_over or self.random.random() < 0.2
            options = {"prompt": "More."} if is_prompted else {"answers": answers}
            await self.attend(self.agent().resume(self.run_id, **options))
        runs = [(store, info.run_id) for store in self.stores for info in await store.runs()]
        return [(await store.read(run_id)).entries for store, run_id in runs]

    async def disturb(self, runs):
        self.checkpoints.append(await self.checkpoint(runs))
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


class LongStory(Story):
    """With all that format 2 adds. Each resume may have other policies, limits and compaction."""

    def picture(self):
        return sp.Media(bytes([self.random.randrange(3)]), "image/png")

    async def order(self, ctx: sp.ToolContext, what: int = 0):
        upsert = sp.tool(self.act, idempotent=True)
        with suppress(ValueError):
            await ctx.step("first", upsert if what else self.act)
        with suppress(TimeoutError):
            await ctx.wait_for("paid", timeout=(None, 30, 0)[what])
        return [await ctx.step("second", self.act), self.picture()]

    async def act(self, ctx: sp.ToolContext):
        with suppress(TypeError):  # a step cannot ask
            return await self.body(ctx)

    def policy(self, pending):
        edit = sp.Edit({"what": self.random.randrange(3)}) if "what" in pending.arguments else None
        return self.random.choice([sp.Deny(), sp.Ask(), edit, edit, *[None] * 6])

    def shorten(self, messages, tokens):
        own = sp.Message("user", (sp.Text("So far."), self.picture()))
        tail = messages[-self.random.randint(1, 5) :]
        return self.random.choice([None, None, [messages[0], *tail], [own, messages[0], *tail]])

    def model(self, *agents):
        plain = super().model(*agents).stream

        class Flaky:
            name = "scripted"

            async def stream(_, request):
                if (roll := self.random.random()) < 0.25:
                    yield sp.TextDelta("Well,")
                    raise ConnectionError if roll < 0.15 else TooLong
                if roll < 0.6:
                    yield sp.ToolCall("", "order", f'{{"what": {self.random.randrange(3)}}}')
                async for item in plain(request):
                    yield item

        return Flaky()

    def options(self):
        choose = self.random.choice
        return super().options() | {
            "before_call": choose([[], [self.policy]]),
            "max_parallel": choose([None, 1]),
            "max_result": choose([None, 20]),
            "retry": sp.Retry(attempts=1, backoff=0, fallback=[ScriptedModel(lambda _: "Done.")]),
            "compact": choose([self.shorten, sp.Summarize(at_tokens=300, keep=2)]),
        }

    def tools(self):
        return [*super().tools(), sp.tool(self.order, resumable=True)]

    def start(self):
        pay = sp.ToolCall("old", "pay", '{"what": 0}')
        history = [
            sp.Message("user", (sp.Text("Pay."), self.picture())),
            sp.Message("assistant", (pay,)),
            sp.Message("tool", (sp.ToolResult("old", "pay", "?", sp.Outcome.UNKNOWN),)),
        ]
        history = self.random.choice([None, history])
        return self.agent().start(["Go.", self.picture()], run_id="r", history=history)

    def answer(self, question):
        may_edit = question.kind in ("approval", "repeat") and "what" in question.call.arguments
        if may_edit and self.random.random() < 0.3:
            return sp.Edit({"what": self.random.randrange(3)})
        return super().answer(question)

    async def attend(self, run):
        try:
            await super().attend(run)
        except sp.Refused as refusal:
            assert "it has begun" in str(refusal)
        except (ConnectionError, TooLong):
            pass

    async def checkpoint(self, runs):
        for _ in range(self.random.randrange(3)):
            await runs.signal(self.run_id, "paid", id=str(self.random.randrange(20)))
        count = len((await runs.result(self.run_id)).messages)
        before = self.random.choice([None, self.random.randrange(count)]) if count else None
        return await runs.checkpoint(self.run_id, before=before)


async def next_token(store, run_id):
    claim, _ = await store.acquire(run_id, lambda inbox: None)
    await store.release(claim)
    return claim.token


async def catch_up(copy, store, run_id):
    """A store's copy counts its tokens afresh, which after a real crash it would not."""
    token = await next_token(store, run_id)
    while await next_token(copy, run_id) < token:
        pass


def fields_in(stories):
    """Audits each journal, and gives the kinds and fields that they hold."""
    seen = Counter()
    for seed, story in enumerate(stories):
        for entries in anyio.run(story.tell):
            failures = [finding for finding in audit(entries) if not finding.is_warning]
            assert not failures, f"seed {seed}: {failures[0]}"
            for record in (record for entry in entries for record in codec.decode(entry, "")):
                seen.update(f"{record['k']}.{field}" for field in record)
    return set(seen)


def test_runs_that_repeat_crash_rewind_and_fork_break_no_rule():
    seen = fields_in(map(Story, range(STORIES)))
    assert {"start.key", "restored.unknown", "restored.spent", "result.reports"} <= seen


@pytest.mark.parametrize("count", [8, pytest.param(30, marks=pytest.mark.slow)])
def test_nor_do_runs_with_policies_steps_fallbacks_and_views(count):
    seen = fields_in(map(LongStory, range(count)))
    assert {"policy.arguments", "answer.arguments", "step.failed", "wake.id", "unpark.k"} <= seen
    assert {"reply.by", "overflow.k", "summary.k", "view.k", "history.k", "restored.kept"} <= seen
