import pydantic
import pytest

import safepoint as sp
from safepoint.testing import ScriptedModel, call
from tests.support.runs import Gate, Hooked, crashed, outcomes, resume, rule, said

pytestmark = pytest.mark.anyio


def always(text="Yes."):
    return ScriptedModel(lambda request: text)


@rule("Q2", "Q3")
@pytest.mark.parametrize(
    ("options", "batches"),
    [
        ({}, [3, 4, 5]),
        ({"steering": "one", "follow_ups": "all"}, [2, 3, 5]),
    ],
)
async def test_queues_drain_in_order(options, batches):
    model = always()
    async with sp.Agent(model, **options).start("Go.") as run:
        for send, text in [(run.follow_up, "f1"), (run.steer, "s1")]:
            await send(text)
        await run.follow_up("f2")
        await run.steer("s2")
    assert said((await run.wait()).messages) == ["Go.", "s1", "s2", "f1", "f2"]
    assert [len(said(request.messages)) for request in model.requests] == batches


@rule("Q1")
async def test_a_steer_during_a_tool_survives_a_crash_and_a_failed_call(effects, gate):
    store, tools = sp.MemoryStore(), [effects.tool("slow", gate)]
    async with sp.Agent(ScriptedModel([call("slow")]), tools=tools, store=store).start(
        "Go.", run_id="r"
    ) as run:
        await gate.reached()
        assert await run.steer("Be brief.", id="m") == "m"
        left = await crashed(store, "r")
        run.cancel()
    with pytest.raises(OSError):
        await resume(sp.Agent(always(OSError()), tools=tools, store=left))
    async with sp.Agent(always(), tools=tools, store=left).resume("r") as run:
        await run.steer("Again.", id="m")
    assert said((await run.wait()).messages) == ["Go.", "Be brief."]


@rule("Q2")
async def test_an_interrupting_steer_cuts_only_the_round(effects, gate):
    slow, fired = Gate(), []
    model = ScriptedModel([["Half", gate], call("slow"), "Done."])
    async with sp.Agent(model, tools=[effects.tool("slow", slow)]).start("Go.") as run:
        run.on_interrupt(lambda: fired.append(1))
        await gate.reached()
        await run.steer("No, this.", interrupt=True)
        await slow.reached()
        await run.steer("No, that.", interrupt=True)
    result = await run.wait()
    assert (result.status, fired, outcomes(result.messages)) == ("completed", [], ["unknown"])
    assert said(result.messages) == ["Go.", "No, this.", "No, that."]
    assert result.messages[1].partial


@rule("Q2", "Q4")
async def test_a_pending_cancel_wins_over_an_interrupting_steer(effects, gate):
    agent = sp.Agent(ScriptedModel([call("slow"), "Done."]), tools=[effects.tool("slow", gate)])
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        run.cancel(sp.Mode.AFTER_TOOLS)
        assert (await run.steer("No.", interrupt=True)).run_active
        gate.open()
    stopped = await run.wait()
    assert (outcomes(stopped.messages), said(stopped.messages)) == (["ok"], ["Go."])
    assert not (await run.follow_up("Later.")).run_active
    agent._definition.models[0]._script.append("Done too.")
    assert said((await resume(agent)).messages) == ["Go.", "No.", "Later."]


@rule("Q4", "Q2")
async def test_a_message_that_races_the_completing_write_is_delivered():
    store = Hooked()

    async def sneak_in(write):
        if write.must_drain:
            store.before = None
            assert (await run.steer("Wait.")).run_active

    store.before = sneak_in
    async with sp.Agent(always(), store=store).start("Go.") as run:
        pass
    assert [m.text for m in (await run.wait()).messages] == ["Go.", "Yes.", "Wait.", "Yes."]


@rule("Q4")
async def test_a_withdrawal_that_races_the_delivery_holds():
    store = Hooked()

    async def take_back(write):
        if write.take:
            store.before = None
            assert await run.withdraw("a")

    store.before = take_back
    async with sp.Agent(always(), store=store).start("Go.") as run:
        await run.steer("Withdrawn.", id="a")
        await run.steer("Kept.", id="b")
    assert said((await run.wait()).messages) == ["Go.", "Kept."]
    assert not await run.withdraw("b")


class Bookmark(pydantic.BaseModel):
    page: int


class Alert(pydantic.BaseModel):
    level: int

    def for_model(self):
        return f"Alert {self.level}."


@rule("K5")
async def test_custom_messages_keep_their_places_registered_or_not():
    store, model = sp.MemoryStore(), always()
    agent = sp.Agent(model, store=store, message_types=[Bookmark, Alert])
    async with agent.start("Go.", run_id="r") as run:
        await run.follow_up(Bookmark(page=3))
        await run.follow_up(Alert(level=2))
    customs = [m.content[0] for m in (await run.wait()).messages if m.role == "custom"]
    assert [custom.value for custom in customs] == [Bookmark(page=3), Alert(level=2)]
    assert [said(request.messages) for request in model.requests] == [["Go."], ["Go.", "Alert 2."]]
    unregistered = await resume(sp.Agent(model, store=store), "More.")
    assert unregistered.messages[2].content == (sp.Custom("Bookmark", {"page": 3}, None),)
    assert (await resume(agent)).messages[2].content[0].value == Bookmark(page=3)


@rule("Q4")
async def test_a_late_message_to_a_run_in_the_implicit_store_is_kept():
    agent = sp.Agent(always())
    async with agent.start("Go.") as run:
        await run.wait()
        assert not (await run.steer("Late.")).run_active
    assert said((await agent.resume(run.run_id)).messages) == ["Go.", "Late."]


@rule("Q1", "K2")
async def test_an_id_stays_spent_when_the_run_moves_to_another_store():
    here, there = sp.Agent(always()), sp.Agent(always())
    async with here.start("Go.", run_id="r") as run:
        await run.steer("Once.", id="m")
    await there.runs.restore(await run.checkpoint())
    await there.runs.steer("r", "Once.", id="m")
    assert said((await resume(there)).messages) == ["Go.", "Once."]


@rule("Q1", "A1")
async def test_readers_are_told_of_each_delivered_message_and_each_question(gate, effects):
    model = ScriptedModel([[gate, "One."], call("pay")])
    async with sp.Agent(model, tools=[effects.tool("pay", needs_approval=True)]).start(
        "Go."
    ) as run:
        await gate.reached()
        await run.follow_up("Pay.", id="m1")
        gate.open()
        kinds = (sp.MessageDelivered, sp.QuestionAsked)
        delivered, asked = [event async for event in run if isinstance(event, kinds)]
    assert (delivered.id, delivered.message.text) == ("m1", "Pay.")
    assert [asked.question] == (await run.wait()).questions
