"""A resume may go on with the ledger of the last activation, and it is never a second truth."""

import json
from dataclasses import replace

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

import safepoint as sp
from safepoint._api.owning import owning, status_write
from safepoint._journal import codec
from safepoint._verify.simulator.internals import differences_from_fold
from safepoint.stores import _ledgers as ledgers
from tests.support.runs import Effects, Hooked, resume, said

pytestmark = pytest.mark.anyio


class Echo:
    """Calls the tool that a prompt names, and then answers."""

    name = "echo"

    async def stream(self, request):
        last = request.messages[-1]
        if last.role == "user" and last.text in ("pay", "ask"):
            yield sp.ToolCall(f"c{len(request.messages)}", last.text, "{}")
        else:
            yield sp.TextDelta(f"Seen {len(request.messages)}.")
        yield sp.Usage(3, 1)


def agent_on(store, **options):
    effects = Effects()
    tools = [effects.tool("pay"), effects.tool("ask", needs_approval=True)]
    return sp.Agent(Echo(), tools=tools, store=store, **options)


async def chat(agent, *prompts):
    await agent.run("first", run_id="r")
    for prompt in prompts:
        result = await resume(agent, prompt)
    return result


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture(params=["memory", "sqlite"])
def store(request, path):
    store = sp.MemoryStore() if request.param == "memory" else sp.SqliteStore(path)
    yield store
    store.close()


async def test_a_turn_folds_nothing_again(store, decoded):
    await chat(agent_on(store), "pay")
    decoded.clear()
    result = await resume(agent_on(store), "pay")
    assert (decoded, result.text, result.usage.input_tokens) == ([], "Seen 9.", 15)


async def test_nor_does_a_hosts(store, decoded):
    agent = agent_on(store)
    await chat(agent, "pay")
    first = (await store.read("r")).entries[1]
    decoded.clear()
    async with agent.serve() as host:
        for prompt in ("one", "two"):
            await host.send("r", prompt)
            (await host.wait("r")).data["mine"] = 1
    result = await resume(agent, "three")
    assert (result.text, result.data, first in decoded) == ("Seen 11.", {}, False)


async def test_only_what_another_process_has_written_is_read(path, decoded, monkeypatch):
    ours, theirs = sp.SqliteStore(path), sp.SqliteStore(path)
    await chat(agent_on(ours), "one")
    before = (await ours.read("r")).info.length
    await resume(agent_on(theirs), "two")
    new = (await ours.read("r", after=before)).entries
    decoded.clear()
    monkeypatch.setattr(ours, "read", None)
    assert said((await resume(agent_on(ours), "three")).messages)[1:] == ["one", "two", "three"]
    assert decoded == list(new)


@pytest.mark.parametrize("others", [[], ["uno"], ["uno", "dos"]])
async def test_it_is_thrown_away_if_the_journal_is_another(path, others):
    """As after a backup was put back. That journal is shorter, as long, or longer."""
    ours, theirs = agent_on(sp.SqliteStore(path)), agent_on(sp.SqliteStore(path))
    await chat(ours, "one")
    await theirs.runs.delete("r")
    await theirs.run("cero", run_id="r")
    for prompt in others:
        await resume(theirs, prompt)
    assert said((await resume(ours, "two")).messages) == ["cero", *others, "two"]


async def test_a_last_entry_that_any_journal_could_have_proves_nothing(path):
    ours, theirs = agent_on(sp.SqliteStore(path)), agent_on(store := sp.SqliteStore(path))
    async with ours.serve() as host:
        for prompt in ("one", "two"):
            await theirs.run(prompt, run_id="r")
            async with owning(store, "r") as (claim, stored):
                await store.append(claim, status_write(stored, sp.Status.COMPLETED))
            assert said((await host.wait("r")).messages) == [prompt]
            await theirs.runs.delete("r")


async def test_an_agent_with_other_message_types_folds_for_itself(store):
    class Note(BaseModel):
        text: str

    await chat(untyped := agent_on(store), "hi")
    await untyped.runs.follow_up("r", Note(text="Hello."))
    await resume(untyped)
    result = await resume(agent_on(store, message_types=[Note]), "one")
    notes = [each.content[0].value for each in result.messages if each.role == "custom"]
    assert notes == [Note(text="Hello.")]


async def test_what_was_not_saved_is_not_kept():
    async def refuse(write):
        if b"Seen" in write.entry:
            raise sp.StoreError("the disk is full")

    agent = agent_on(store := Hooked())
    await chat(agent, "one")
    store.before = refuse
    with pytest.raises(sp.StoreError):
        await resume(agent, "two")
    store.before = None
    async with agent.resume("r") as run:
        pass
    assert differences_from_fold(run, (await store.read("r")).entries) == []


async def test_an_old_handle_keeps_its_view_and_cannot_change_the_next(store):
    agent = agent_on(store)
    await agent.run("first", run_id="r", data={"cart": [1]})
    async with agent.resume("r", "one") as unread:
        pass
    async with agent.resume("r", "two") as run:
        (await run.wait()).data["cart"].append("from a result")
    run.data["cart"].append("from a handle")
    async with agent.resume("r", "ask") as last:
        last.data["cart"].append(2)
    assert (await last.wait()).data == {"cart": [1, 2]}
    result = await unread.wait()
    assert (result.text, len(result.messages), result.usage.input_tokens) == ("Seen 3.", 4, 6)
    assert result.data == unread.data == {"cart": [1]}
    assert (unread.state.status, unread.state.round.current_round) == ("completed", 2)


async def test_a_users_own_acquire_is_still_called_and_gives_all(path):
    lengths = []

    class Counting(sp.SqliteStore):
        async def acquire(self, *arguments, **options):
            claim, stored = await super().acquire(*arguments, **options)
            lengths.append((len(stored.entries), stored.info.length))
            return claim, stored

    await chat(agent_on(Counting(path)), "one", "two")
    assert lengths == [(0, 0), (2, 2), (4, 4)]


async def test_it_is_thrown_away_if_a_users_own_append_has_saved_something_else(path):
    class Masking(sp.SqliteStore):
        async def append(self, claim, write):
            masked = codec.encode(json.loads(write.entry[4:].replace(b"secret", b"******")))
            return await super().append(claim, replace(write, entry=masked))

    result = await chat(agent_on(Masking(path)), "secret", "two")
    assert said(result.messages) == ["first", "******", "two"]


@pytest.mark.parametrize("limit", ["MOST_RUNS", "MOST_BYTES"])
async def test_the_oldest_go_first_and_a_deleted_run_at_once(store, monkeypatch, limit):
    agent, kept = agent_on(store), ledgers.ledgers_of(store)
    await chat(agent, "one")
    size = sum(map(len, (await store.read("r")).entries))
    monkeypatch.setattr(ledgers, limit, 2 if limit == "MOST_RUNS" else size * 5 // 2)
    for run_id in "st":
        await agent.run("first", run_id=run_id)
        await agent.resume(run_id, "one")
    assert [kept.known(each) for each in "rst"] == [0, 3, 3]
    await agent.runs.delete("s")
    assert kept.known("s") == 0


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(
            st.booleans(), st.sampled_from(["pay", "ask", "hi", "answer", "cancel", "restore"])
        ),
        max_size=8,
    )
)
def test_it_equals_the_fold_whoever_wrote_last(turns):
    class Theirs:
        """The same runs, as another process has them."""

        def __getattr__(self, name):
            return getattr(store, name)

    async def main():
        agents = [agent_on(each, max_result=4) for each in (store, Theirs())]
        result = await chat(agents[0], "pay")
        checkpoint = await agents[0].runs.checkpoint("r")
        for who, what in turns:
            if what == "restore":
                result = await agents[who].runs.restore(checkpoint, rewind=True)
                continue
            answers = {each.id: True for each in result.questions}
            options = {"answers": answers} if what == "answer" else {"prompt": what}
            async with agents[who].resume("r", **options) as run:
                if what == "cancel":
                    run.cancel()
            result = await run.wait()
            assert differences_from_fold(run, (await store.read("r")).entries) == []
            assert result == await agents[who].runs.result("r")

    store = sp.MemoryStore()
    anyio.run(main)
