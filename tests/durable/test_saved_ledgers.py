"""The store saves a compacted run's ledger for other processes, and it is never a second truth."""

import copy
import dataclasses
import enum
import os
import pickle
import random
import zlib
from contextlib import closing, suppress

import pytest

import safepoint as sp
from safepoint._api.seam import driver_of
from safepoint._engine.ledger import load
from safepoint._verify.simulator.internals import differences_from_fold
from safepoint.stores import _ledger_codec, _ledgers
from safepoint.stores._open import open_store
from tests.support.runs import Effects

pytestmark = [pytest.mark.anyio, pytest.mark.rule("K1")]

PICTURE = sp.Media(b"a picture", "image/png")
TOOLS = ("pay", "ask", "long", "unsure", "help")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def store(location, monkeypatch):
    monkeypatch.setattr(_ledgers, "LEAST_SAVED", 4)
    with closing(open_store(location)) as opened:
        yield opened


class Echo:
    """Calls the tool that a prompt names, and then answers."""

    name = "echo"

    def __init__(self):
        self.requests = []

    async def stream(self, request):
        self.requests.append(list(request.messages))
        last = request.messages[-1]
        yield sp.Opaque("nobody", {"signed": len(request.messages)})
        if last.role == "user" and last.text in TOOLS:
            yield sp.ToolCall("same", last.text, '{"task": "Help."}' * (last.text == "help"))
        else:
            yield sp.TextDelta("Seen.")
            yield sp.Finish("length" if last.text == "cut" else "stop")
        yield sp.Usage(3, 1)


def keep_few(messages, tokens):
    if len(messages) < 10:
        return None
    return messages[max(at for at, each in enumerate(messages[:-3]) if each.role == "user") :]


def agent_on(store, model=None, compact=keep_few, **options):
    async def long():
        return "x" * 500

    async def unsure():
        raise sp.OutcomeUnknown("It timed out.")

    effects, child = Effects(), sp.Agent(Echo()).as_tool("help", "Helps.")
    tools = [effects.tool("pay"), effects.tool("ask", needs_approval=True), long, unsure, child]
    options |= {"store": store, "compact": compact, "max_result": 200}
    return sp.Agent(model or Echo(), tools=tools, **options)


async def chat(agent, turns=12):
    await agent.run(["first", PICTURE], run_id="r", data={"cart": [1]})
    for _ in range(turns):
        await agent.resume("r", "pay")


def as_another_process(store):
    _ledgers.ledgers_of(store).take("r")


async def test_another_process_folds_only_the_latest_entries(store, decoded):
    await chat(agent := agent_on(store))
    as_another_process(store)
    decoded.clear()
    result = await agent.resume("r", "pay")
    assert (result.text, result.usage.input_tokens, result.data) == ("Seen.", 81, {"cart": [1]})
    assert len(decoded) <= 16  # of 50
    await agent.resume("r", "later")
    assert (len(result.messages), result.messages[0].content[1]) == (54, PICTURE)


@pytest.mark.parametrize("use", [copy.deepcopy, dataclasses.asdict, repr, pickle.dumps])
async def test_its_result_is_like_any_other(store, use):
    await chat(agent := agent_on(store))
    as_another_process(store)
    found, expected = use(await agent.resume("r", "cut")), await agent.runs.result("r")
    assert pickle.loads(found) == expected if use is pickle.dumps else found == use(expected)


async def test_a_host_opens_it_and_waits_for_it_without_the_whole_fold(store, decoded):
    await chat(agent := agent_on(store))
    second = (await store.read("r")).entries[1]
    async with agent.serve() as host:
        as_another_process(store)
        decoded.clear()
        await host.send("r", "hello")
        await host.wait("r")
        as_another_process(store)
        assert ((await host.wait("r")).text, second in decoded) == ("Seen.", False)


@pytest.mark.parametrize("seed", range(3))
async def test_it_equals_the_fold_whatever_has_happened(store, seed, monkeypatch):
    monkeypatch.setattr(_ledgers, "_next_save", lambda size, body: size + dice.randrange(2000))
    dice, model, opened_from_saved = random.Random(seed), Echo(), 0
    agent, hooked = agent_on(store, model), agent_on(store, model, stop_hooks=[sp.MaxCalls(999)])
    await chat(agent, 3)
    checkpoint, result = await agent.runs.checkpoint("r"), await agent.runs.result("r")
    for _ in range(30):
        what = dice.choice([*TOOLS, "cut", "answer", "cancel", "picture", "hook", "restore"])
        if what == "restore" and dice.random() < 0.5:
            result = await agent.runs.restore(checkpoint, rewind=True)
            continue
        options = {"prompt": ["again", PICTURE] if what == "picture" else what}
        if what == "answer":
            options = {"answers": {each.id: True for each in result.questions}}
        if dice.random() < 0.7:
            as_another_process(store)
        async with (hooked if what == "hook" else agent).resume("r", **options) as run:
            opened_from_saved += driver_of(run).ledger.transcript.root.past is not None
            if what == "cancel":
                run.cancel()
        result, entries = await run.wait(), (await store.read("r")).entries
        assert (result, run.state) == (await agent.runs.result("r"), await agent.runs.state("r"))
        ours, whole = driver_of(run).ledger.transcript, load(entries, "r").transcript
        assert seen_of(ours) == seen_of(whole)
        if dice.random() < 0.3:  # which has it fold its past
            assert differences_from_fold(run, entries) == []
    assert opened_from_saved > 5


def seen_of(transcript):
    return transcript.shortenings, [
        (each.view.for_model(each.model), each.view.characters, each.view.reported, each.unknown)
        for each in transcript.histories
    ]


async def test_a_users_own_kinds_of_text_and_numbers_come_back_plain(store, decoded):
    class Word(enum.StrEnum):
        PAY = "pay"

    class Count(enum.IntEnum):
        ONE = 1

    await (agent := agent_on(store)).run(Word.PAY, run_id="r")
    for _ in range(12):
        async with agent.resume("r", Word.PAY) as run:
            run.data[Word.PAY] = [Word.PAY, Count.ONE]
    assert repr((await agent.resume("r", "warm")).data) == "{'pay': ['pay', 1]}"
    as_another_process(store)
    decoded.clear()
    assert repr((await agent.resume("r", "cold")).data) == "{'pay': ['pay', 1]}"
    assert len(decoded) <= 16


class Harmful:
    def __reduce__(self):
        return exec, ("import os; os.environ['SAFEPOINT_HARMED'] = 'yes'",)


def sealed(body):
    return zlib.crc32(body).to_bytes(4) + body


DAMAGES = {
    "a changed byte": lambda saved: saved.replace(b"cart", b"dart"),
    "cut short": lambda saved: sealed(saved[4:-9]),
    "empty": lambda saved: b"",
    "of other code": lambda saved: sealed(bytes(32) + saved[36:].replace(b"cart", b"dart")),
    "not data": lambda saved: sealed(saved[4:36] + pickle.dumps(Harmful())),
}


@pytest.mark.parametrize("damage", DAMAGES)
async def test_a_damaged_one_is_thrown_away_and_replaced(store, damage, decoded, monkeypatch):
    monkeypatch.setenv("SAFEPOINT_HARMED", "no")
    await chat(agent := agent_on(store))
    await put(store, DAMAGES[damage](await store._load_ledger("r")))
    second = (await store.read("r")).entries[1]
    for folds_it_all in (True, False):
        as_another_process(store)
        decoded.clear()
        assert (await agent.resume("r", "pay")).data == {"cart": [1]}
        assert (second in decoded) == folds_it_all
    assert os.environ["SAFEPOINT_HARMED"] == "no"


async def put(store, body):
    claim, _ = await store.acquire("r", lambda inbox: None)
    store._save_ledger(claim, body)
    await store.release(claim)
    assert await store._load_ledger("r") == body


@pytest.mark.parametrize("turns", [2, 14])
async def test_that_of_another_journal_is_thrown_away(store, turns):
    await chat(agent := agent_on(store))
    saved = await store._load_ledger("r")
    await agent.runs.delete("r")
    await chat(agent, turns)
    await put(store, saved)
    as_another_process(store)
    async with agent.resume("r", "pay") as run:
        pass
    assert differences_from_fold(run, (await store.read("r")).entries) == []


async def test_so_is_that_of_a_journal_of_the_very_same_size(store):
    await chat(agent_on(store))
    saved, entries = await store._load_ledger("r"), (await store.read("r")).entries
    assert _ledger_codec.decode(saved, entries, {}, None) is not None
    assert _ledger_codec.decode(saved, [each[::-1] for each in entries], {}, None) is None


async def test_it_goes_with_its_run(store):
    await chat(agent := agent_on(store))
    await agent.runs.delete("r")
    await agent.run("first", run_id="r")
    assert await store._load_ledger("r") is None


async def test_only_the_owner_saves_one(store):
    await chat(agent_on(store))
    before = await store._load_ledger("r")
    claim, _ = await store.acquire("r", lambda inbox: None)
    await store.release(claim)
    store._save_ledger(claim, b"late")
    with suppress(sp.SafepointError):
        await store.withdraw("r", "nothing")  # waits behind it
    assert await store._load_ledger("r") == before


async def test_none_is_saved_of_a_run_that_needs_all_its_messages(store):
    await chat(agent_on(store, compact=None))
    assert await store._load_ledger("r") is None


async def test_saving_them_costs_a_bounded_share_of_the_journal(store, monkeypatch):
    sizes, encode = [], _ledger_codec.encode
    monkeypatch.setattr(
        _ledger_codec, "encode", lambda *given: sizes.append(len(made := encode(*given))) or made
    )
    await chat(agent_on(store), 60)
    assert 0 < sum(sizes[:-1]) <= 4 * sum(map(len, (await store.read("r")).entries))
