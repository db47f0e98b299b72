"""No faster way goes around a method that a user's subclass of a store has made its own."""

from contextlib import closing
from dataclasses import replace
from functools import wraps

import pytest

import safepoint as sp
from safepoint._cli.keys import Keys, MaskingStore
from safepoint.stores import _ledgers

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def flipped(entry):
    return bytes(255 - byte for byte in entry)


def readable(stored):
    return replace(stored, entries=list(map(flipped, stored.entries)))


class Encrypting(sp.SqliteStore):
    async def append(self, claim, write):
        return await super().append(claim, replace(write, entry=flipped(write.entry)))

    async def acquire(self, *arguments, **options):
        claim, stored = await super().acquire(*arguments, **options)
        return claim, readable(stored)

    async def read(self, *arguments, **options):
        return readable(await super().read(*arguments, **options))


class Decorated(Encrypting):
    @wraps(sp.SqliteStore.append)
    async def append(self, claim, write):
        return await super().append(claim, write)


def as_on_the_command_line(path):
    return MaskingStore(Encrypting(path), Keys({"OPENAI_API_KEY": "sk-" + "x" * 40}))


class Secretive:
    name = "secretive"

    async def stream(self, request):
        yield sp.ThinkingDelta("A secret thought.")
        yield sp.TextDelta("A secret.")


@pytest.mark.parametrize("kind", [Encrypting, Decorated, as_on_the_command_line])
async def test_nothing_is_saved_around_its_own_append(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(_ledgers, "LEAST_SAVED", 1)
    with closing(kind(tmp_path / "runs.db")) as store:
        agent = sp.Agent(Secretive(), store=store, compact=lambda messages, _: messages[-1:])
        await agent.run("Tell me.", run_id="r")
        for _ in range(3):
            await agent.resume("r", "Again.")
        events = [event async for _, event in agent.runs.events("r")]
    assert [each.text for each in events if isinstance(each, sp.TextDelta)] == ["A secret."] * 4
    assert not any(b"secret" in file.read_bytes() for file in tmp_path.iterdir())


async def test_a_send_that_it_could_not_read_back_is_refused(tmp_path):
    with closing(Encrypting(tmp_path / "runs.db")) as store:
        async with sp.Agent(Secretive(), store=store).serve() as host:
            with pytest.raises(sp.Refused, match="would go around"):
                await host.send("r", "A secret.")
        assert await store.runs() == []


@pytest.mark.parametrize("kind", [sp.MemoryStore, sp.SqliteStore])
async def test_a_listing_is_still_its_own(tmp_path, kind):
    class OfOneTenant(kind):
        async def runs(self):
            return [each for each in await super().runs() if each.run_id.startswith("ours")]

    with closing(OfOneTenant(*[tmp_path / "runs.db"] * (kind is sp.SqliteStore))) as store:
        agent = sp.Agent(Secretive(), store=store)
        for run_id in ("ours 1", "theirs", "ours 2"):
            await agent.run("Tell me.", run_id=run_id, labels={"user": run_id[-1]})
        found = await agent.runs.list()
        assert [(each.run_id, each.labels["user"]) for each in found] == [
            ("ours 2", "2"),
            ("ours 1", "1"),
        ]
        assert await agent.runs.list(labels={"user": "s"}) == []
        assert await agent.runs.list(labels={"user": "1"}, limit=1) == found[1:]
