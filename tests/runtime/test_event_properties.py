"""Whatever befalls a run, each reader ends with its history's text, from whichever cursor."""

import random
from collections import Counter
from contextlib import suppress

import anyio
import anyio.lowlevel
import pytest

import safepoint as sp
from safepoint.testing import call
from tests.support.readers import (
    others_of,
    read_all,
    read_now,
    saved_text,
    text_of,
    thinking_of,
)
from tests.support.runs import Effects

pytestmark = [pytest.mark.anyio, pytest.mark.rule("V3")]

CHUNKS = ["a", "ab", "b ", " ", "\r\n", "", "é", "\0", "😀", "\ud83d", "\ude00"]
ACTIVATIONS = 3


class Store(sp.MemoryStore):
    """Its writes take time, and a reader or a crash may come on either side of one."""

    async def append(self, claim, write):
        await self.story.interlude()
        written = await super().append(claim, write)
        await self.story.interlude()
        return written


class Story:
    """A run with a random model, random mishaps, and readers who branch off one another."""

    name = "random"

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.store = Store()
        self.store.story = self
        self.run = None
        self.trails = [[]]  # all that each reader has had
        self.thinking = Counter()
        self.has_crashed = False
        tools = [Effects().tool("look"), Effects().tool("pay", needs_approval=True)]
        child = sp.Agent(self, tools=tools, instructions="child", max_rounds=2)
        tools += [child.as_tool("help", "Helps."), child.as_tool("far", "Helps.", background=True)]
        retry = sp.Retry(attempts=2, backoff=0, stall=None)
        self.agent = sp.Agent(self, tools=tools, store=self.store, retry=retry, max_rounds=3)

    async def stream(self, request):
        for _ in range(self.random.randrange(5)):
            text = self.random.choice(CHUNKS)
            if self.random.random() < 0.25:
                yield sp.ThinkingDelta(text)
                self.thinking.update(text)  # not reached if a cancel has refused the chunk
            else:
                yield sp.TextDelta(text)
            await self.interlude()
        if self.random.random() < 0.2:
            raise ConnectionError
        calls = [call("look"), call("look"), call("pay")]
        if request.instructions is None:
            calls += [
                call("help", task="Help."),
                call("help", task="Too."),
                call("far", task="Go."),
            ]
        for each in self.random.sample(calls, self.random.choice([0, 0, 1, 2])):
            yield each

    async def interlude(self):
        await anyio.lowlevel.checkpoint()
        if self.run is None:
            return
        dice = self.random.random()
        if dice < 0.025:
            self.has_crashed = True
            self.store.close()
        elif dice < 0.04:
            self.run.cancel(recursive=True)
        elif dice < 0.06:
            await self.agent.runs.steer("r", "Turn.", interrupt=self.random.random() < 0.5)
        elif dice < 0.5:
            await self.read_on()

    async def read_on(self):
        """From the newest place or an old one, and only as far as a connection happens to last."""
        trail = self.random.choice([self.trails[-1], max(self.trails, key=len)])
        if self.random.random() < 0.2:
            trail = trail[: self.random.randint(0, len(trail))]
        more = await read_now(self.store, trail[-1][0] if trail else None, children=True)
        if more:
            self.trails.append(trail + more[: self.random.randint(1, len(more) + 2)])

    async def play(self):
        """Returns what a reader had who stayed through each activation."""
        stayed = []

        async def stay():
            after = stayed[-1][0] if stayed else None
            stayed.extend(await read_all(self.agent.runs, after, children=True))

        run = self.agent.start("Go.", run_id="r")
        for _ in range(ACTIVATIONS):
            async with anyio.create_task_group() as group:
                with suppress(ConnectionError, sp.OwnershipLost):
                    async with run:
                        self.run = run
                        group.start_soon(stay)
            self.run = None
            await self.read_on()
            result = await self.agent.runs.result("r")
            prompt = "More." if result.status == "completed" else None
            run = self.agent.resume("r", prompt, answers={q.id: True for q in result.questions})
        return stayed


def without_crashes(items):
    """Only a reader who finds the run lost, before it is resumed, is told that it has ended."""
    return [event for event in others_of(items) if event != sp.RunEnded(sp.Status.FAILED)]


async def check(seed):
    story = Story(seed)
    stayed = await story.play()
    runs, saved = story.agent.runs, await saved_text(story.store)
    replayed = await read_all(runs, children=True)
    if not story.has_crashed:
        assert Counter("".join(thinking_of(replayed).values())) == story.thinking
    places = {t[at][0]: t[: at + 1] for t in (stayed, *story.trails) for at in range(len(t))}
    seen = Counter()
    for cursor, before in {None: [], **places}.items():
        items = before + await read_all(runs, cursor, children=True)
        assert text_of(items) == saved
        assert thinking_of(items) == thinking_of(replayed)
        same = without_crashes if story.has_crashed else others_of
        assert same(items) == same(replayed)
        assert sum(isinstance(event, sp.RunEnded) for _, event in items) <= ACTIVATIONS
        seen.update(
            (event.reason, bool(event.address))
            for _, event in items
            if isinstance(event, sp.ReplyDiscarded)
        )
    assert text_of(await read_all(runs)) == {at: text for at, text in saved.items() if not at}
    return seen


@pytest.mark.parametrize(
    ("anyio_backend", "seeds"),
    [
        ("asyncio", range(12)),
        pytest.param("trio", range(12, 32), marks=pytest.mark.slow),
    ],
)
async def test_every_cursor_leads_to_the_historys_text(seeds):
    withdrawals = Counter()
    for seed in seeds:
        try:
            withdrawals += await check(seed)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
    assert set(withdrawals) >= {("", False), ("", True), ("owner_lost", False)}


class Watched(Story):
    """Its model waits until a reader has its first chunk, which must need no later write."""

    def __init__(self, seed):
        super().__init__(seed)
        self.begun, self.unseen = 0, []

    async def stream(self, request):
        self.begun += 1
        yield sp.TextDelta(chunk := f"<{self.begun}>")
        for _ in range(50):
            if chunk in "".join(text_of(await read_now(self.store, children=True)).values()):
                break
        else:
            self.unseen.append(chunk)
        async for item in super().stream(request):
            yield item


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_each_reply_can_be_read_from_its_first_chunk():
    for seed in range(4):
        await (story := Watched(seed)).play()
        assert story.begun and not story.unseen, f"seed {seed}"
