"""What is past a limit is refused with its cause, and the run can be resumed."""

import itertools

import anyio
import pytest

import safepoint as sp
from safepoint.testing import ScriptedModel, call
from tests.support.runs import Gate, outcomes, results, resume, rule

pytestmark = [pytest.mark.anyio, rule("K9")]


@pytest.fixture
def lower(monkeypatch):
    return lambda name, value: monkeypatch.setattr(f"safepoint._journal.limits.{name}", value)


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


async def told_of(arguments):
    async def take(x: object):
        raise sp.OutcomeUnknown("so that the arguments are read again")

    model = ScriptedModel([sp.ToolCall("c", "take", arguments), "Done.", "Done again."])
    agent = sp.Agent(model, tools=[take])
    await agent.run("Go.", run_id="r")
    return results((await resume(agent, "More.")).messages)[0]


@pytest.mark.parametrize("depth", [100, 101, 980, 100_000])
async def test_arguments_may_be_100_deep(depth):
    told = await told_of('{"x":' + "[" * (depth - 1) + "]" * (depth - 1) + "}")
    assert told.outcome == ("unknown" if depth == 100 else "failed")
    assert ("limit of 100" in told.text) == (depth > 100)


async def test_brackets_in_a_string_are_no_depth():
    assert (await told_of('{"x":"\\"' + "[" * 200 + '"}')).outcome == "unknown"


async def test_arguments_that_are_too_long_fail_the_call(lower):
    lower("ARGUMENT_CHARACTERS", 50)
    assert (await told_of('{"x":1}'.ljust(50))).outcome == "unknown"
    told = await told_of('{"x":1}'.ljust(51))
    assert told.outcome == "failed"
    assert "limit of 50 characters" in told.text


@pytest.mark.parametrize(
    ("limit", "item", "cause"),
    [
        ("CALLS_IN_A_REPLY", call("charge"), "calls"),
        ("REPLY_CHARACTERS", sp.TextDelta("word "), "characters"),
        ("REPLY_CHARACTERS", call("charge", what="word"), "characters"),
        ("REPLY_CHARACTERS", sp.ToolCall("", "a long name", ""), "characters"),
        ("REPLY_CHARACTERS", sp.ToolCall("a long id", "", ""), "characters"),
        ("REPLY_ITEMS", sp.TextDelta(""), "chunks"),
    ],
)
async def test_a_reply_without_end_is_closed_and_runs_no_call(effects, lower, limit, item, cause):
    lower(limit, 500)
    sent = itertools.count()

    class Model:
        name = "endless"
        is_closed = False

        async def stream(self, request):
            if self.is_closed:
                yield sp.TextDelta("Done.")
                return
            try:
                yield sp.TextDelta("Well.")
                yield call("charge")
                while next(sent) < 20_000:
                    yield item
            finally:
                self.is_closed = True

    agent = sp.Agent(Model(), tools=[effects.tool("charge")])
    with pytest.raises(sp.ModelError, match=f"500 {cause}"):
        await agent.run("Go.", run_id="r")
    assert next(sent) < (20_000 if limit == "REPLY_ITEMS" else 501)
    result = await resume(agent)
    assert (result.text, effects["charge"]) == ("Done.", 0)
    assert result.messages[1].text.startswith("Well.")


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [
        (None, nested(65), "64 deep"),
        (None, 10**4000, "bits"),
        ("DATA_VALUES", [0] * 101, "100 values"),
        ("DATA_CHARACTERS", "a" * 101, "100 characters"),
    ],
    ids=["depth", "integer", "values", "characters"],
)
async def test_data_past_a_limit_is_not_saved_but_the_result_is(lower, limit, value, cause):
    if limit:
        lower(limit, 100)
    runs = []

    async def keep(ctx: sp.ToolContext):
        runs.append(1)
        ctx.data["k"] = value

    agent = sp.Agent(ScriptedModel([call("keep"), "Done."]), tools=[keep])
    with pytest.raises(ValueError, match=cause):
        await agent.start("Go.", run_id="r", data={"k": 1})
    assert (outcomes((await resume(agent)).messages), runs) == (["ok"], [1])
    assert (await agent.runs.checkpoint("r")).data == {"k": 1}


async def test_an_agent_with_no_store_keeps_its_latest_unfinished_runs():
    agent = sp.Agent(ScriptedModel([ConnectionError("overloaded")]))
    ids = []
    for run_id in ["named", *[None] * 103]:
        run = agent.start("Go.", run_id=run_id)
        with pytest.raises(ConnectionError):
            await run
        ids.append(run.run_id)
    assert {summary.run_id for summary in await agent.runs.list()} == {"named", *ids[-100:]}


async def test_cancels_that_were_carried_out_leave_room_for_more(monkeypatch, gate):
    monkeypatch.setattr("safepoint.machines.inbox.MAX_WAITING", 3)
    child = sp.Agent(ScriptedModel([[gate]])).as_tool("child", "Works.", background=True)
    agent = sp.Agent(ScriptedModel([[call("child", task="Go.")] * 6, [Gate()]]), tools=[child])
    async with agent.start("Go.", run_id="r"):
        await gate.reached(6)
        for number in range(1, 7):
            assert await agent.runs.cancel("r", address=(f"child-{number}",)) == "cancelled"
        assert await agent.runs.cancel("r") == "cancelled"


async def test_waiting_for_each_child_in_turn_grows_the_history_in_proportion():
    async def characters(children):
        ends = [anyio.Event() for _ in range(children)]
        child = ScriptedModel(lambda request: [ends[int(request.messages[0].text)].wait, "Done."])
        script = [
            [call("child", task=str(number)) for number in range(children)],
            *([end.set, call("wait_for_children", until="any")] for end in ends),
            "Done.",
        ]
        tools = [sp.Agent(child).as_tool("child", "Works.", background=True)]
        result = await sp.Agent(ScriptedModel(script), tools=tools).run("Go.")
        return sum(len(message.text) for message in result.messages)

    assert await characters(90) < 5 * await characters(30)
