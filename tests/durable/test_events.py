"""`Runs.events`: a run's events from its store, with live text and cursors."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import anyio
import anyio.lowlevel
import pytest
from pydantic import BaseModel

import safepoint as sp
from safepoint._api import cursors
from safepoint._errors import InvalidCursor
from safepoint._journal import codec, limits
from safepoint.stores import Store, Write
from safepoint.stores._open import open_store
from safepoint.testing import ScriptedModel, call
from tests.support.readers import (
    COMPLETED,
    FAILED,
    events_of,
    in_turn,
    others_of,
    read_all,
    read_now,
    read_until,
    saved_text,
    text_of,
    thinking_of,
)
from tests.support.runs import Effects, Gate, crashed

pytestmark = [pytest.mark.anyio, pytest.mark.rule("V3")]

in_memory = pytest.mark.parametrize("setting", [("memory", "asyncio")], ids=["memory"])
RETRY = sp.Retry(backoff=0)


class Ticket(BaseModel):
    number: int


def prompt(text):
    return sp.MessageDelivered(None, "prompt", sp.Message("user", (sp.Text(text),)))


async def streams_of(store):
    return {
        piece.stream.rpartition(".")[2] for piece in (await store._follow_run("r", None)).pieces
    }


async def test_a_finished_run_is_replayed_and_each_cursor_gives_the_rest(store, runs):
    model = ScriptedModel([[sp.ThinkingDelta("Hm."), "Let me ", "see.", call("look")], "Done."])
    result = await sp.Agent(model, tools=[Effects().tool("look")], store=store).run(
        "Go.", run_id="r"
    )
    items = await read_all(runs)
    assert events_of(items) == [
        prompt("Go."),
        sp.ThinkingDelta("Hm."),
        sp.TextDelta("Let me see."),
        sp.ToolStarted(result.messages[1].tool_calls[0]),
        sp.ToolFinished(result.messages[2].content[0]),
        sp.TextDelta("Done."),
        COMPLETED,
    ]
    for position, (cursor, _) in enumerate(items, 1):
        assert re.fullmatch(r"[A-Za-z0-9_-]{1,32}", cursor)
        assert await read_all(runs, cursor) == items[position:]


async def test_a_reply_is_read_in_flight_and_its_record_adds_only_the_rest(store, runs):
    gate = Gate()
    model = ScriptedModel([[sp.ThinkingDelta("Hm"), "One ", gate, sp.ThinkingDelta("m"), "two."]])
    async with sp.Agent(model, store=store).start("Go.", run_id="r"):
        seen = await read_until(runs.events("r"), "HmOne ")
        gate.open()
    assert events_of(await read_all(runs, seen[-1][0])) == [
        sp.ThinkingDelta("m"),
        sp.TextDelta("two."),
        COMPLETED,
    ]
    assert await streams_of(store) == {"thinking"}


async def test_a_failed_attempt_is_withdrawn_also_from_a_reader_who_was_away(store, runs):
    gate = Gate()
    model = in_turn(["Wrong", gate, " more", ConnectionError()], "Wrong, no: right.")
    async with sp.Agent(model, store=store, retry=RETRY).start("Go.", run_id="r"):
        seen = await read_until(runs.events("r"), "Wrong")
        gate.open()
    rest = await read_all(runs, seen[-1][0])
    assert events_of(rest) == [
        sp.ReplyDiscarded("Wrong"),
        sp.TextDelta("Wrong, no: right."),
        COMPLETED,
    ]
    assert await read_all(runs, rest[0][0]) == rest[1:]


@in_memory
@pytest.mark.parametrize(
    ("shown", "kept"), [(" \n", ""), ("x" * 10_001, "x" * 10_000)], ids=["blank", "overlong"]
)
async def test_text_that_the_history_does_not_keep_is_withdrawn(
    store, runs, monkeypatch, shown, kept
):
    monkeypatch.setattr(limits, "REPLY_CHARACTERS", 20_000)
    gate = Gate()
    async with sp.Agent(in_turn([shown, gate, shown]), store=store).start("Go.", run_id="r") as run:
        seen = await read_until(reader := runs.events("r"), shown)
        gate.open()
        with pytest.raises(sp.ModelError) if kept else ExitStack():
            await run.wait()
    rest = [event async for _, event in reader][:-1]
    assert rest == [sp.ReplyDiscarded(shown), *[sp.TextDelta(kept)] * bool(kept)]
    assert events_of(await read_all(runs, seen[-1][0]))[:-1] == rest


@in_memory
async def test_a_summary_is_not_shown(store, runs):
    compact = sp.Summarize(at_tokens=1, keep=0, model=ScriptedModel(lambda request: "SUMMARY"))
    model = in_turn(["Long. " * 200, call("look")], call("look"), "Done.")
    agent = sp.Agent(model, tools=[Effects().tool("look")], store=store, compact=compact)
    async with agent.start("Go.", run_id="r"):
        items = await read_all(runs)
    assert any("SUMMARY" in message.text for message in model.requests[-1].messages)
    assert text_of(items) == {(): "Long. " * 200 + "Done."}


@in_memory
async def test_sub_agents_are_left_out_but_for_their_questions(store, runs):
    pay = Effects().tool("pay", needs_approval=True)
    child = sp.Agent(ScriptedModel([["Paying.", call("pay")]]), tools=[pay])
    model = ScriptedModel([call("clerk", task="Pay.")])
    agent = sp.Agent(model, tools=[child.as_tool("clerk", "Pays.")], store=store)
    [question] = (await agent.run("Go.", run_id="r")).questions
    own, everyones = events_of(await read_all(runs)), await read_all(runs, children=True)
    assert [each for each in own if each.address] == [sp.QuestionAsked(question, ("clerk-1",))]
    assert text_of(everyones) == {("clerk-1",): "Paying."}


@in_memory
async def test_messages_come_with_their_ids_media_and_types(store):
    gate, image = Gate(), sp.Media(b"picture", "image/png")
    model = ScriptedModel([[gate, "One."], "Two.", "Three."])
    agent = sp.Agent(model, store=store, message_types=[Ticket])
    async with agent.start(["See.", image], run_id="r") as run:
        await gate.reached()
        await run.follow_up("Later.", id="f")
        await run.steer(Ticket(number=7), id="t")
        await run.steer("Now.", id="s")
        gate.open()
    said = [m for m in (await run.wait()).messages if m.role != "assistant"]
    labels = [(None, "prompt"), ("t", "steer"), ("s", "steer"), ("f", "follow_up")]
    expected = [sp.MessageDelivered(*label, m) for label, m in zip(labels, said, strict=True)]
    assert others_of(await read_all(agent.runs)) == [*expected, COMPLETED]
    assert said[1].content[0].value == Ticket(number=7)


@in_memory
async def test_iterations_are_those_that_the_owner_saw(store, runs):
    agent = sp.Agent(ScriptedModel(lambda request: "Better."), store=store)
    async with agent.start("Polish.", run_id="r", iterations=2) as run:
        own = [each async for each in run if isinstance(each, sp.IterationStarted)]
    assert len(own) == 2
    assert others_of(await read_all(runs)) == [*own, COMPLETED]


@in_memory
async def test_an_imported_history_is_replayed_from_any_of_its_events(store, runs):
    look, seen = sp.ToolCall("c", "look", "{}"), sp.ToolResult("c", "look", "seen")
    history = [
        prompt("Old.").message,
        sp.Message("assistant", (sp.Text("Looking."), look)),
        sp.Message("tool", (seen,)),
    ]
    await sp.Agent(in_turn("New."), store=store).run("Go.", run_id="r", history=history)
    items = await read_all(runs)
    assert events_of(items) == [
        prompt("Old."),
        sp.TextDelta("Looking."),
        sp.ToolStarted(look),
        sp.ToolFinished(seen),
        prompt("Go."),
        sp.TextDelta("New."),
        COMPLETED,
    ]
    for position, (cursor, _) in enumerate(items, 1):
        assert await read_all(runs, cursor) == items[position:]


async def test_a_restore_outdates_cursors_and_readers(store, runs):
    gate = Gate()
    agent = sp.Agent(in_turn("One.", [gate, "Two."], "Three."), store=store)
    await agent.run("Go.", run_id="r")
    saved = await runs.checkpoint("r")
    async with agent.resume("r", "More."):
        cursor, _ = await anext(reader := runs.events("r"))
        gate.open()
    await runs.restore(saved, rewind=True)
    await agent.resume("r", "Other.")
    with pytest.raises(InvalidCursor, match="restored"):
        await anext(runs.events("r", after=cursor))
    for _ in range(2):
        with pytest.raises(InvalidCursor, match="restored"):
            [item async for item in reader]
    assert text_of(await read_all(runs)) == {(): "One.Three."}


async def test_a_fork_has_its_own_streams_and_cursors(store, runs):
    """The fork's owner has the token of an activation that its journal was copied from."""
    gate, elsewhere = Gate(), sp.MemoryStore()
    origin = sp.Agent(in_turn("One.", "Two."), store=elsewhere)
    await origin.run("Go.", run_id="r")
    await origin.resume("r", "More.")
    await runs.fork(await origin.runs.checkpoint("r"), "r")
    model = in_turn([sp.ThinkingDelta("Hm."), "Three", gate, "."])
    async with sp.Agent(model, store=store).resume("r", "Again."):
        seen = await read_until(runs.events("r"), "Three")
        gate.open()
    assert events_of(seen)[-4:-2] == [COMPLETED, prompt("Again.")]
    assert thinking_of(await read_all(runs)) == {(): "Hm."}
    with pytest.raises(InvalidCursor):
        await anext(origin.runs.events("r", after=seen[0][0]))


async def test_a_cursor_is_for_one_run(store, runs):
    agent = sp.Agent(ScriptedModel(["Done."]), store=store)
    await agent.run("Go.", run_id="r")
    await agent.run("Go.", run_id="other")
    cursor, _ = await anext(runs.events("r"))
    await runs.delete("r")
    with pytest.raises(sp.UnknownRun):
        await anext(runs.events("r", after=cursor))
    await agent.run("Go.", run_id="r")
    for run_id in ("r", "other"):
        with pytest.raises(InvalidCursor, match="is not from run"):
            await anext(runs.events(run_id, after=cursor))


@in_memory
async def test_a_damaged_cursor_is_refused(store, runs):
    await sp.Agent(ScriptedModel(["Done."]), store=store).run("Go.", run_id="r")
    cursor, _ = await anext(runs.events("r"))
    tag, _ = cursors.read(cursor)
    changed = [f"{cursor[:at]}{'AB'[c == 'A']}{cursor[at + 1 :]}" for at, c in enumerate(cursor)]
    cut = [cursor[:at] for at in range(len(cursor))]
    odd = [f"{cursor}=", f" {cursor}", "é", "\ud800", "AAAAAA", "A" * 100_000]
    impossible = [
        cursors.write(tag, cursors.Place(records=1000)),
        cursors.write(tag, cursors.Place(records=2**80)),
        cursors.write(tag, cursors.Place(given={0: cursors.Given(text=2**24)})),
    ]
    for bad in (*changed, *cut, *odd, *impossible):
        with pytest.raises(InvalidCursor):
            await read_all(runs, bad)
    with pytest.raises(TypeError, match="after must be a cursor"):
        runs.events("r", after=3)


@in_memory
@pytest.mark.parametrize(
    ("record", "message"), [({"k": "new"}, "upgrade"), ({"k": "start", "i": 9}, "is damaged")]
)
async def test_a_damaged_journal_is_named(store, runs, record, message):
    await sp.Agent(ScriptedModel(["Done."]), store=store).run("Go.", run_id="r")
    claim, found = await store.acquire("r", lambda inbox: None)
    await store.append(claim, Write(found.info.length, codec.encode([record]), -1))
    with pytest.raises(sp.DamagedData, match=message):
        await read_all(runs)


async def test_a_reader_may_leave_or_be_cancelled_at_any_time(store, runs):
    gate = Gate()
    async with sp.Agent(in_turn(["One", gate, " two."]), store=store).start("Go.", run_id="r"):
        async for _ in runs.events("r"):
            break
        items = await read_until(reader := runs.events("r"), "One")
        for seconds in (0, 0.01):
            with anyio.move_on_after(seconds) as scope:
                await anext(reader)
            assert scope.cancelled_caught
        gate.open()
        items += [item async for item in reader]
    assert text_of(items) == {(): "One two."}


@in_memory
async def test_a_reader_who_stalls_gets_the_chunks_as_one(store, runs):
    first, second = Gate(), Gate()
    model = in_turn(["<", first, *"x" * 5000, second])
    async with sp.Agent(model, store=store).start("Go.", run_id="r"):
        await read_until(reader := runs.events("r"), "<")
        first.open()
        await second.reached()
        assert (await anext(reader))[1] == sp.TextDelta("x" * 5000)
        second.open()


@in_memory
async def test_text_that_a_power_cut_took_is_withdrawn_by_its_length(store, runs):
    gate = Gate()
    async with sp.Agent(in_turn(["Half", gate]), store=store).start("Go.", run_id="r"):
        seen = await read_until(runs.events("r"), "Half")
        left = await crashed(store, "r")
        gate.open()
    assert events_of(await read_all(sp.Runs(left), seen[-1][0])) == [
        sp.ReplyDiscarded("\ufffd" * 4, (), "owner_lost"),
        FAILED,
    ]


@in_memory
async def test_a_long_way_to_a_cursor_lets_other_tasks_run(store, runs):
    model, turns = in_turn(*[call("look")] * 200, "Done."), 0
    agent = sp.Agent(model, tools=[Effects().tool("look")], store=store, max_rounds=201)
    await agent.run("Go.", run_id="r")
    cursor, _ = (await read_all(runs))[-2]

    async def count_turns():
        nonlocal turns
        while True:
            await anyio.lowlevel.checkpoint()
            turns += 1

    async with anyio.create_task_group() as group:
        group.start_soon(count_turns)
        assert events_of(await read_all(runs, cursor)) == [COMPLETED]
        group.cancel_scope.cancel()
    assert turns >= 4


class UsersStore:
    """Has only what `Store` asks for."""

    def __init__(self):
        inner = sp.MemoryStore()
        for name in vars(Store):
            if not name.startswith("_"):
                setattr(self, name, getattr(inner, name))


@in_memory
async def test_a_users_own_store_gives_whole_replies(setting):
    gate = Gate()
    agent = sp.Agent(in_turn(["One", gate, " two."], "New.", "Newer."), store=UsersStore())
    async with agent.start("Go.", run_id="r"):
        await gate.reached()
        reader, outlived = agent.runs.events("r"), agent.runs.events("r")
        assert (await anext(reader))[1] == (await anext(outlived))[1] == prompt("Go.")
        gate.open()
        assert [event async for _, event in reader] == [sp.TextDelta("One two."), COMPLETED]
    await agent.runs.delete("r")
    await agent.run("Go.", run_id="r")
    with pytest.raises(sp.UnknownRun):
        await anext(outlived)


@in_memory
async def test_the_runs_of_format_1_are_replayed(setting, tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "fixtures/format-1/sqlite.db", tmp_path)
    with closing(sp.SqliteStore(path)) as store:
        runs = sp.Runs(store)
        run_ids = [each.run_id for each in await runs.list()]
        assert len(run_ids) > 1
        for run_id in run_ids:
            items = await read_all(runs, run_id=run_id, children=True)
            assert text_of(items) == await saved_text(store, run_id)
            results = [
                m.content[0] for m in (await runs.result(run_id)).messages if m.role == "tool"
            ]
            finished = [
                e.result for e in others_of(items) if type(e) is sp.ToolFinished and not e.address
            ]
            assert sorted(finished, key=repr) == sorted(results, key=repr)


@pytest.mark.parametrize("setting", [("", "asyncio")], ids=["asyncio"])
async def test_text_crosses_processes_and_is_withdrawn_after_a_kill(setting, location):
    short_lease = "?lease=2" if "://" in location else ""
    command = [sys.executable, Path(__file__).with_name("streamer.py"), location + short_lease]
    with ExitStack() as stack:
        owner = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        stack.callback(owner.kill)
        assert owner.stdout.readline() == "streaming\n"
        store = stack.enter_context(closing(open_store(location)))
        runs, seen = sp.Runs(store), []
        reader = runs.events("r")
        for chunk in (
            ("ThinkingDelta", "Hm\0"),
            ("TextDelta", "a\ud83d"),
            ("TextDelta", "\ude00\r\n"),
        ):
            print(json.dumps(chunk), file=owner.stdin, flush=True)
            seen += await read_until(reader, chunk[1])
        owner.kill()
        rest = [item async for item in reader]
        lost = sp.ReplyDiscarded("a\ud83d\ude00\r\n", (), "owner_lost")
        assert events_of(rest) == [lost, FAILED]
        assert await read_all(runs, rest[0][0]) == rest[1:]
        assert await read_all(runs, rest[1][0]) == []

        await sp.Agent(in_turn("Whole."), store=store).resume("r")
        again = [sp.TextDelta("Whole."), COMPLETED]
        assert events_of(await read_all(runs, seen[-1][0])) == [lost, *again]
        assert events_of(await read_all(runs, rest[1][0])) == again
        assert events_of(await read_now(store)) == [prompt("Go."), sp.ThinkingDelta("Hm\0"), *again]
