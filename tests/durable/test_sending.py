"""`Host.send`, `answer` and `wait`, in every state of a run and on every store."""

import anyio
import pytest

import safepoint as sp
from safepoint._api.queueing import enqueue
from safepoint._engine.inputs import Opening
from safepoint._verify import auditor
from safepoint.testing import ScriptedModel, call
from tests.durable.support import Ticket, stored
from tests.support.hosts import chat_agent, doomed, talk
from tests.support.runs import Effects, Gate, outcomes, results, rule, said

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
async def audited(store, anyio_backend):
    yield
    for info in await store.runs():
        assert auditor.audit((await store.read(info.run_id)).entries) == []


async def question_of(host, count=1):
    """The run's `count`th question, which may come while the run is active."""
    async for _, event in host.runs.events("r"):
        count -= isinstance(event, sp.QuestionAsked)
        if not count:
            return event.question
    raise AssertionError("the run came to rest without that question")


@rule("V1", "Q1")
async def test_a_send_creates_the_run_and_goes_on_with_it_and_a_known_id_changes_nothing(store):
    async with chat_agent(store, instructions="Be brief.").serve() as host:
        assert await host.send("r", "one", id="m1") == "m1"
        assert (await host.wait("r")).text == "Re: one"
        before = await stored(store)
        await host.send("r", "one again", id="m1", labels={"user": "u7"})
        assert await stored(store) == before
        await host.send("r", "two")
        result = await host.wait("r")
    assert (result.status, talk(result)) == ("completed", ["one", "Re: one", "two", "Re: two"])
    assert (await host.runs.checkpoint("r")).instructions == "Be brief."
    assert await host.runs.labels("r") == {}


@rule("V1", "Q3")
async def test_messages_from_two_hosts_are_each_answered_once_and_in_order(store):
    texts = [f"m{number}" for number in range(12)]
    async with chat_agent(store).serve() as one, chat_agent(store).serve() as other:
        for number, text in enumerate(texts):
            async with anyio.create_task_group() as group:
                for host in (one, other):
                    group.start_soon(lambda host=host, text=text: host.send("r", text, id=text))
            if number % 5 == 0:
                await other.wait("r")
        result = await one.wait("r")
    assert talk(result) == [line for text in texts for line in (text, f"Re: {text}")]


@rule("V1", "Q2")
@pytest.mark.parametrize(
    ("how", "expected", "outcome"),
    [
        ({}, ["pay", "Done.", "wait", "Re: wait"], "ok"),
        ({"steer": True}, ["pay", "wait", "Re: wait"], "ok"),
        ({"interrupt": True}, ["pay", "wait", "Re: wait"], "unknown"),
    ],
)
async def test_a_send_to_an_active_run_follows_up_steers_or_cuts(store, how, expected, outcome):
    gate, effects = Gate(), Effects()
    async with chat_agent(store, effects.tool("pay", gate)).serve() as host:
        await host.send("r", "pay")
        await gate.reached()
        assert (await host.send("r", "wait", **how)).run_active
        if outcome == "ok":
            gate.open()
        result = await host.wait("r")
    assert (talk(result), outcomes(result.messages), effects) == (expected, [outcome], {"pay": 1})


@rule("V1", "H4")
async def test_a_send_closes_an_open_question_for_good(store):
    effects = Effects()
    async with chat_agent(store, effects.tool("pay", needs_approval=True)).serve() as host:
        await host.send("r", "pay")
        [question] = (await host.wait("r")).questions
        await host.send("r", "never mind")
        with pytest.raises(sp.Refused, match=r"closed|not an open question"):
            await host.answer("r", {question.id: True})
        result = await host.wait("r")
    assert (result.text, outcomes(result.messages), effects) == ("Re: never mind", ["not_run"], {})


@rule("V1")
async def test_a_message_from_before_a_question_waits_for_the_answer(store):
    gate, effects = Gate(), Effects()
    agent = chat_agent(store, effects.tool("pay", needs_approval=True), before=gate)
    async with agent.serve() as host:
        await host.send("r", "pay")
        await gate.reached()
        await host.send("r", "next")
        gate.open()
        [question] = (await host.wait("r")).questions
        await host.answer("r", {question.id: True})
        result = await host.wait("r")
    assert (talk(result), effects) == (["pay", "Done.", "next", "Re: next"], {"pay": 1})


@rule("V1")
async def test_a_message_from_after_a_question_closes_it_once_the_siblings_have_ended(store):
    gate, effects = Gate(), Effects()
    tools = effects.tool("pay", needs_approval=True), effects.tool("look", gate)
    async with chat_agent(store, *tools).serve() as host:
        await host.send("r", "pay+look")
        question = await question_of(host)
        await gate.reached()
        await host.send("r", "never mind")
        with pytest.raises(sp.Refused, match="later message"):
            await host.answer("r", {question.id: True})
        gate.open()
        result = await host.wait("r")
    assert (result.text, outcomes(result.messages)) == ("Re: never mind", ["not_run", "ok"])


@rule("V1")
@pytest.mark.parametrize("how", ["cancel", "pause", "give up"])
async def test_a_stop_lets_no_answer_pass_a_later_message(store, how):
    effects = Effects()
    agent = chat_agent(store, effects.tool("pay", needs_approval=True))
    async with agent.serve() as idle:
        await idle.send("r", "pay")
        yes = {(await idle.wait("r")).questions[0].id: True}
    await idle.send("r", "never mind")
    if how == "give up":
        async with agent.serve(deps=lambda run_id: 1 / 0, max_attempts=1) as host:
            assert (await host.wait("r")).status == "failed"
    else:
        await getattr(agent.runs, how)("r")
    with pytest.raises(sp.Refused, match="later message"):
        await idle.answer("r", yes)
    with pytest.raises(sp.Refused, match="later message"):
        await agent.resume("r", answers=yes)
    with pytest.raises(sp.Refused, match="later message"):
        await enqueue(store, "r", Opening(answers=yes))
    async with agent.serve() as host:
        await host.send("r", "hello")
        assert (said((await host.wait("r")).messages), effects) == (
            ["pay", "never mind", "hello"],
            {},
        )


@rule("V1")
async def test_a_stop_leaves_a_question_open_that_came_after_the_message(store):
    effects = Effects()
    async with (
        agent := chat_agent(store, effects.tool("pay", needs_approval=True))
    ).serve() as idle:
        pass
    for message in ("pay", "next"):
        await idle.send("r", message)
    async with agent.serve() as host:
        [question] = (await host.wait("r")).questions
        await host.runs.cancel("r")
        await host.answer("r", {question.id: True})
        assert ((await host.wait("r")).text, effects) == ("Re: next", {"pay": 1})


@rule("V1")
async def test_a_later_message_closes_a_question_though_the_owner_has_crashed(store):
    gate, effects = Gate(), Effects()
    tools = effects.tool("pay", needs_approval=True), effects.tool("look", gate)
    async with doomed(store, lambda via: chat_agent(via, *tools)) as host:
        await host.send("r", "pay+look")
        question = await question_of(host)
        await gate.reached()
    async with chat_agent(store, *tools).serve() as idle:
        pass
    await idle.send("r", "never mind")
    with pytest.raises(sp.Refused, match="later message"):
        await idle.answer("r", {question.id: True})
    async with chat_agent(store, *tools).serve() as host:
        assert ((await host.wait("r")).text, effects) == ("Re: never mind", {"look": 1})


@rule("V1", "K2")
@pytest.mark.parametrize("how", ["fork", "restore"])
async def test_a_copy_of_a_run_knows_the_ids_of_its_messages(store, runs, how):
    gate, effects = Gate(), Effects()
    async with chat_agent(sp.MemoryStore(), effects.tool("pay", gate)).serve() as host:
        await host.send("r", "pay", id="m1")
        await gate.reached()
        await host.send("r", "next", id="m2")
        checkpoint = await host.runs.pause("r", sp.Mode.IMMEDIATE)
    await (runs.fork(checkpoint, "r") if how == "fork" else runs.restore(checkpoint))
    before = await stored(store)
    async with chat_agent(store).serve() as host:
        for message_id in ("m1", "m2"):
            await host.send("r", "again", id=message_id)
    assert await stored(store) == before


@rule("V1", "V2")
@pytest.mark.parametrize(("verb", "status"), [("cancel", "cancelled"), ("pause", "suspended")])
async def test_a_message_from_before_a_stop_waits_for_the_next_send(store, verb, status):
    gate, effects = Gate(), Effects()
    async with chat_agent(store, effects.tool("pay", gate)).serve() as host:
        await host.send("r", "pay")
        await gate.reached()
        await host.send("r", "early")
        await getattr(host.runs, verb)("r", sp.Mode.IMMEDIATE)
        assert (await host.wait("r")).status == status
        assert len(await host.runs.waiting("r")) == 1
        await host.send("r", "late")
        result = await host.wait("r")
    assert talk(result) == ["pay", "early", "Re: early", "late", "Re: late"]
    assert (outcomes(result.messages), effects) == (["unknown"], {"pay": 1})


@rule("V1", "H9")
async def test_a_message_from_before_an_error_waits_for_a_resume(store):
    gate, replies = Gate(), iter([sp.ModelError("down"), "First.", "Second."])
    agent = sp.Agent(ScriptedModel(lambda _: [gate, next(replies)]), store=store)
    async with agent.serve() as host:
        await host.send("r", "one")
        await gate.reached()
        await host.send("r", "two")
        gate.open()
        result = await host.wait("r")
        assert (result.status, result.error, talk(result)) == ("failed", "ModelError", ["one"])
        assert talk(await agent.resume("r")) == ["one", "First.", "two", "Second."]


@rule("V1", "S4")
async def test_after_max_rounds_waiting_messages_are_answered_and_then_the_run_rests(store):
    gate, effects = Gate(), Effects()

    def for_ever(request):
        return [gate, call("look") if said(request.messages)[-1] == "spin" else "Fine."]

    agent = sp.Agent(
        ScriptedModel(for_ever), tools=[effects.tool("look")], store=store, max_rounds=2
    )
    async with agent.serve() as host:
        await host.send("r", "spin")
        await gate.reached()
        for text in ("a", "b", "c", "spin"):
            await host.send("r", text)
        gate.open()
        result = await host.wait("r")
    assert (result.status, result.suspension.reason) == ("suspended", "max_rounds")
    assert talk(result) == ["spin", "a", "Fine.", "b", "Fine.", "c", "Fine.", "spin"]


@rule("V1", "A2")
async def test_an_answer_is_taken_once_and_a_bad_one_changes_nothing(store):
    effects = Effects()
    async with chat_agent(store, effects.tool("pay", needs_approval=True)).serve() as host:
        await host.send("r", "pay")
        [question] = (await host.wait("r")).questions
        before = await stored(store)
        for bad in ({question.id: "yes"}, {question.id: sp.Edit({"what": 7})}, {"q0": True}):
            with pytest.raises(sp.Refused):
                await host.answer("r", bad)
        assert await stored(store) == before
        await host.answer("r", {question.id: sp.Edit({"what": "less"})})
        with pytest.raises(sp.Refused, match="already answered"):
            await host.answer("r", {question.id: True})
        result = await host.wait("r")
    assert (result.text, effects) == ("Done.", {"pay": 1})
    assert "less" in results(result.messages)[0].text


@rule("A2")
@pytest.mark.parametrize("depth", [0, 2])
async def test_an_answered_call_runs_while_its_sibling_still_does(store, depth):
    looking, paying, effects = Gate(), Gate(), Effects()
    tool, arguments = effects.tool("pay", paying, needs_approval=True), {}
    for _ in range(depth):
        helper = sp.Agent(ScriptedModel([call(tool.name, **arguments), "Helped."]), tools=[tool])
        tool, arguments = helper.as_tool("helper", "Helps."), {"task": "Pay."}
    model = ScriptedModel([[call(tool.name, **arguments), call("look")], "Done."])
    agent = sp.Agent(model, tools=[tool, effects.tool("look", looking)], store=store)
    async with agent.serve() as host:
        await host.send("r", "Go.")
        question = await question_of(host)
        await looking.reached()
        await host.answer("r", {question.id: True})
        await paying.reached()
        with pytest.raises(sp.Refused, match="already answered"):
            await host.answer("r", {question.id: False})
        paying.open()
        looking.open()
        result = await host.wait("r")
    assert (result.text, outcomes(result.messages)) == ("Done.", ["ok", "ok"])
    assert effects == {"pay": 1, "look": 1}


@rule("A2", "A3")
@pytest.mark.parametrize("is_active", [False, True])
async def test_of_two_answers_at_once_one_is_taken_and_the_other_is_told(store, is_active):
    gate, effects, taken = Gate(), Effects(), []
    tools = effects.tool("pay", needs_approval=True), effects.tool("look", gate)

    async def answer(given):
        with pytest.raises(sp.Refused, match="already answered"):
            await host.answer("r", {question.id: given})
            taken.append(given)
            await host.answer("r", {question.id: given})

    async with chat_agent(store, *tools).serve() as host:
        await host.send("r", "pay+look" if is_active else "pay")
        question = await question_of(host)
        await (gate.reached() if is_active else host.wait("r"))
        async with anyio.create_task_group() as group:
            group.start_soon(answer, False)
            group.start_soon(answer, True)
        gate.open()
        result = await host.wait("r")
    assert (len(taken), result.text, effects["pay"]) == (1, "Done.", int(taken[0]))


@rule("V1", "V2")
async def test_a_host_takes_up_a_run_that_was_started_without_one(store):
    effects = Effects()
    agent = chat_agent(store, effects.tool("pay", needs_approval=True))
    [question] = (await agent.run("pay", run_id="r")).questions
    await agent.run("hello", run_id="other")
    async with agent.serve() as host:
        assert (await host.wait("r")).questions == [question]
        await host.answer("r", {question.id: True})
        await host.send("other", "again")
        assert ((await host.wait("r")).text, effects) == ("Done.", {"pay": 1})
        assert (await host.wait("other")).text == "Re: again"


@rule("V1", "K5")
async def test_a_custom_message_is_sent_like_any_other(store):
    async with chat_agent(store, message_types=[Ticket]).serve() as host:
        await host.send("r", Ticket(number=7))
        assert (await host.wait("r")).text == "Re: Ticket 7"


@rule("V1", "V2")
async def test_a_bad_send_is_refused_and_leaves_nothing(store):
    async with chat_agent(store, name="a").serve() as host, chat_agent(store).serve() as other:
        with pytest.raises(sp.Refused, match="1 MiB"):
            await host.send("r", "x" * 2**21)
        with pytest.raises(TypeError, match="label"):
            await host.send("r", "hello", labels={"user": 7})
        with pytest.raises(sp.UnknownRun):
            await host.wait("r")
        assert await host.runs.list() == []
        await host.send("r", "hello")
        await host.wait("r")
        with pytest.raises(sp.Refused, match="another agent"):
            await other.send("r", "mine now")
        assert talk(await other.wait("r")) == ["hello", "Re: hello"]
