import math
from decimal import Decimal

import anyio
import pytest

import safepoint as sp
from safepoint.testing import ScriptedModel, call
from tests.support.runs import resume, rule

pytestmark = pytest.mark.anyio

USED = sp.Usage(100, 10, cache_read_tokens=40, cache_write_tokens=20, reasoning_tokens=5)


def for_ever(name="scripted"):
    return ScriptedModel(lambda request: [call("work"), USED], name=name)


@rule("S1", "S3", "S4")
@pytest.mark.parametrize(
    ("hook", "calls"),
    [
        (sp.MaxCalls(3), 3),
        (sp.Budget(tokens=220), 2),
        (sp.Budget(tokens=221), 3),
        (sp.MaxRepeats(4), 4),
        # A call costs 40 * 1000 + 40 * 100 + 20 * 1000 + 10 * 3600 millionths, or 0.1.
        (
            sp.Budget(
                cost=0.3, prices={"scripted": sp.Price(input=1000, cache_read=100, output=3600)}
            ),
            3,
        ),
    ],
)
async def test_a_cap_suspends_after_that_reply_s_tools_and_holds_on_resume(effects, hook, calls):
    store, model, tools = sp.MemoryStore(), for_ever(), [effects.tool("work")]
    agent = sp.Agent(model, tools=tools, stop_hooks=[hook], store=store)
    for result in (await agent.run("Go.", run_id="r"), await resume(agent)):
        assert (result.status, result.suspension.reason) == ("suspended", "hook")
        assert result.suspension.hook == type(hook).__name__ and result.suspension.detail
        assert len(model.requests) == effects["work"] == calls
    await resume(sp.Agent(model, tools=tools, stop_hooks=[sp.MaxCalls(6)], store=store))
    assert len(model.requests) == 6


@rule("S4")
async def test_max_rounds_is_for_one_activation(effects):
    agent = sp.Agent(for_ever(), tools=[effects.tool("work")])
    assert (await agent.run("Go.", run_id="r")).suspension.reason == "max_rounds"
    await resume(agent)
    assert effects["work"] == 400


@rule("S1")
async def test_hooks_run_in_order_around_each_call_and_a_final_answer_completes(effects):
    seen = []

    def first(progress):
        seen.append((progress.calls, progress.usage.reasoning_tokens, progress.model))

    async def second(progress):
        return "Enough." if progress.calls == 2 else None

    def third(progress):
        seen.append("third")

    model = ScriptedModel([[call("work"), USED], ["Done.", USED]])
    agent = sp.Agent(model, tools=[effects.tool("work")], stop_hooks=[first, second, third])
    assert (await agent.run("Go.")).status == "completed"
    polls = [(0, 0, "scripted"), (1, 5, "scripted"), (1, 5, "scripted")]
    assert seen == [x for poll in polls for x in (poll, "third")] + [(2, 10, "scripted")]


@rule("S4", "S2", "T3")
@pytest.mark.parametrize("slow_hook", [True, False])
async def test_parallel_children_never_pass_a_shared_cap(effects, slow_hook):
    async def dawdle(progress):
        await anyio.lowlevel.checkpoint()

    inner = ScriptedModel(lambda request: [anyio.lowlevel.checkpoint, call("work"), USED])
    child = sp.Agent(inner, tools=[effects.tool("work")]).as_tool("c", "")
    root = ScriptedModel([[*(call("c", task=str(n)) for n in range(8)), USED]])
    for cap in (9, 5):
        inner.requests.clear()
        hooks = [sp.MaxCalls(cap), *[dawdle] * slow_hook]
        async with sp.Agent(root, tools=[child], stop_hooks=hooks).start("Go.") as run:
            ends = [event.status async for event in run if isinstance(event, sp.RunEnded)]
        result = await run.wait()
        assert (len(inner.requests), ends, result.suspension.hook) == (
            cap - 1,
            ["suspended"],
            "MaxCalls",
        )
        assert result.usage.output_tokens == 10 * cap


@rule("S3")
async def test_a_hook_that_raises_stops_the_run():
    model = for_ever()
    result = await sp.Agent(model, stop_hooks=[lambda progress: 1 / 0]).run("Go.")
    assert "ZeroDivisionError" in result.suspension.detail and not model.requests


@rule("C10", "C11")
async def test_a_cancel_absorbs_a_hook_s_stop_and_ends_a_stuck_hook(effects, gate):
    async def stuck(progress):
        await gate()

    async with sp.Agent(for_ever(), stop_hooks=[stuck]).start("Go.") as run:
        await gate.reached()
        assert await run.cancel().wait() == "cancelled"
    async with sp.Agent(for_ever(), stop_hooks=[lambda progress: "No."]).start("Go.") as run:
        run.cancel(sp.Mode.AFTER_TOOLS)
    assert (await run.wait()).status == "cancelled"


@rule("S3")
async def test_prices_come_from_genai_prices_or_the_run_never_starts(effects):
    costs, known, unknown = [], for_ever("gpt-4o"), for_ever("my-own-model")
    hooks = [lambda progress: costs.append(progress.cost), sp.Budget(cost="0.0000001")]
    await sp.Agent(known, tools=[effects.tool("work")], stop_hooks=hooks).run("Go.")
    assert costs[0] == 0 and isinstance(costs[1], Decimal) and 0 < costs[1] < Decimal("0.01")
    child = sp.Agent(unknown).as_tool("c", "")
    with pytest.raises(sp.Refused, match="my-own-model"):
        await sp.Agent(known, tools=[child], stop_hooks=hooks).run("Go.")
    assert len(known.requests) == 1


@rule("S3")
@pytest.mark.parametrize("cap", [0, -1, math.nan, math.inf])
def test_a_cap_must_be_positive_and_finite(cap):
    for make in (
        sp.MaxCalls,
        sp.MaxRepeats,
        lambda n: sp.Budget(tokens=n),
        lambda n: sp.Budget(cost=n),
    ):
        with pytest.raises(ValueError):
            make(cap)


@rule("H2")
async def test_a_reply_is_saved_before_any_hook_waits(effects):
    store, saved = sp.MemoryStore(), []

    async def look(progress):
        saved.append(b"".join((await store.read("r")).entries).count(b'"reply"') == progress.calls)

    model = ScriptedModel([call("work"), "Done."])
    hooks = [lambda progress: look(progress)]
    await sp.Agent(model, tools=[effects.tool("work")], stop_hooks=hooks, store=store).run(
        "Go.", run_id="r"
    )
    assert saved == [True] * 4
