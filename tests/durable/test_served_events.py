"""`Runs.events` of a run that hosts serve: it goes on for as long as the run is due."""

import pytest

import safepoint as sp
from safepoint.testing import call
from tests.support.readers import (
    COMPLETED,
    events_of,
    in_turn,
    others_of,
    read_all,
    read_now,
    read_until,
    saved_text,
    text_of,
)
from tests.support.runs import Effects, Gate

pytestmark = [pytest.mark.anyio, pytest.mark.rule("V3")]

in_memory = pytest.mark.parametrize("setting", [("memory", "asyncio")], ids=["memory"])


def delivered(id, text):
    return sp.MessageDelivered(id, "follow_up", sp.Message("user", (sp.Text(text),)))


async def rest_of(reader):
    return [item async for item in reader]


async def test_each_turn_is_read_from_the_last_ones_cursor(store, runs):
    cursor = None
    async with sp.Agent(in_turn("One.", "Two."), store=store).serve() as host:
        for id, answer in (("a", "One."), ("b", "Two.")):
            await host.send("r", "Go.", id=id)
            items = await read_all(runs, cursor)
            assert events_of(items) == [delivered(id, "Go."), sp.TextDelta(answer), COMPLETED]
            cursor = items[-1][0]
    assert await read_all(runs, cursor) == []


async def test_a_reader_stays_through_a_hand_over(store, runs):
    agent = sp.Agent(in_turn(["Half", Gate()], "Whole."), store=store)
    async with agent.serve(drain=0) as host:
        await host.send("r", "Go.", id="a")
        items = await read_until(reader := runs.events("r"), "Half")
    assert await read_now(store, items[-1][0]) == []
    async with agent.serve():
        items += await rest_of(reader)
    assert text_of(items) == await saved_text(store) == {(): "HalfWhole."}
    assert others_of(items) == [delivered("a", "Go."), COMPLETED]


@in_memory
async def test_a_reader_stays_through_a_crash_and_its_recovery(store, runs):
    async with sp.Agent(in_turn(["Half", Gate()], "Whole."), store=store).serve() as host:
        await host.send("r", "Go.")
        await read_until(reader := runs.events("r"), "Half")
        store.close()
        rest = events_of(await rest_of(reader))
    assert rest == [sp.ReplyDiscarded("Half", (), "owner_lost"), sp.TextDelta("Whole."), COMPLETED]


@in_memory
async def test_a_run_that_stays_failed_ends_once(store, runs):
    agent = sp.Agent(in_turn(["Half", Gate()]), store=store)
    async with agent.serve(max_attempts=1) as host:
        await host.send("r", "Go.")
        await read_until(reader := runs.events("r"), "Half")
        store.close()
        rest = events_of(await rest_of(reader))
    assert rest == [sp.ReplyDiscarded("Half", (), "owner_lost"), sp.RunEnded(sp.Status.FAILED)]


@in_memory
async def test_an_answer_to_a_crashed_run_does_not_end_it(store, runs):
    gate, effects = Gate(), Effects()
    tools = [effects.tool("pay", needs_approval=True), effects.tool("look", gate, read_only=True)]
    agent = sp.Agent(in_turn([call("look"), call("pay")], "Done."), tools=tools, store=store)
    async with agent.serve(drain=0) as host:
        await host.send("r", "Go.")
        async for _, event in runs.events("r"):
            if isinstance(event, sp.QuestionAsked):
                break
        await gate.reached()
        store.close()
        gate.open()
        await host.answer("r", {event.question.id: True})
        ends = [each for each in events_of(await read_all(runs)) if type(each) is sp.RunEnded]
    assert ends == [COMPLETED]
    assert effects["pay"] == 1


async def test_a_reader_ends_when_a_queued_run_is_cancelled(store, runs):
    agent = sp.Agent(in_turn(["Half", Gate()]), store=store)
    async with agent.serve(drain=0) as host:
        await host.send("r", "Go.")
        await read_until(reader := runs.events("r"), "Half")
    await runs.cancel("r")
    assert await rest_of(reader) == []
    assert (await runs.result("r")).status == "cancelled"
