"""Resumable tools: their steps, their waits, and the signals that end those."""

import asyncio
import json
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

import anyio
import pytest
from pydantic import TypeAdapter

import safepoint as sp
from safepoint._engine import ledger
from safepoint._journal import records
from safepoint._verify.auditor import audit
from safepoint.testing import ScriptedModel, call
from tests.support.runs import Hooked, crashed, outcomes, results, resume, rule

pytestmark = pytest.mark.anyio


class Declined(Exception):
    def __init__(self, code, *, bank):
        super().__init__(f"declined with {code}")
        self.code, self.bank = code, bank


class Shop(Counter):
    """Counts each step's effect. A step with a gate waits there after it has acted."""

    def __init__(self):
        super().__init__()
        self.gates, self.keys_seen = {}, []

    async def act(self, name, ctx: sp.ToolContext):
        self[name] += 1
        self.keys_seen.append(ctx.idempotency_key)
        if gate := self.gates.pop(name, None):
            await gate()
        return (name, self[name])

    def three_steps(self, act=None):
        async def order(ctx: sp.ToolContext):
            return [await ctx.step(name, act or self.act, name) for name in "abc"]

        return order


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def clock(monkeypatch):
    """Seconds to add to the wall clock."""
    real, ahead = time.time_ns, []
    monkeypatch.setattr(time, "time_ns", lambda: real() + sum(ahead) * 10**9)
    return ahead


def agent_of(body, calls=1, store=None, **options):
    model = ScriptedModel([*[call("order")] * calls, "Done."])
    tools = [sp.tool(body, name="order", resumable=True)]
    return sp.Agent(model, tools=tools, store=store or sp.MemoryStore(), **options)


async def crash_at(gate, body, **options):
    store = sp.MemoryStore()
    async with agent_of(body, store=store, **options).start("Go.", run_id="r") as run:
        await gate.reached()
        copy = await crashed(store, "r")
        run.cancel()
    return agent_of(body, store=copy, **options)


async def approve(agent, result):
    return await resume(agent, answers={result.questions[0].id: True})


@rule("D1", "D2")
async def test_a_crash_between_steps_repeats_none(shop, gate):
    async def order(ctx: sp.ToolContext):
        first = await ctx.step("a", shop.act, "a")
        await gate()
        return first, await ctx.step("b", shop.act, "b")

    agent = await crash_at(gate, order, on_unknown="ask")
    gate.open()
    [result] = results((await resume(agent)).messages)
    assert (result.text.replace(" ", ""), shop) == ('[["a",1],["b",1]]', {"a": 1, "b": 1})
    assert len(set(shop.keys_seen)) == 2


@rule("D1", "D2")
async def test_a_cut_step_is_unknown_and_an_approved_repeat_runs_only_that_again(shop, gate):
    shop.gates["b"] = gate
    agent = await crash_at(gate, shop.three_steps(), calls=2)
    result = await resume(agent)
    assert (outcomes(result.messages), shop) == (["unknown"], {"a": 1, "b": 1})
    result = await approve(agent, result)
    assert (outcomes(result.messages), shop) == (["unknown", "ok"], {"a": 1, "b": 2, "c": 1})
    assert shop.keys_seen[1] == shop.keys_seen[2]


@rule("D1")
async def test_a_cut_step_of_an_idempotent_tool_runs_again(shop, gate):
    shop.gates["b"] = gate
    agent = await crash_at(gate, shop.three_steps(sp.tool(shop.act, idempotent=True)))
    assert outcomes((await resume(agent)).messages) == ["ok"]
    assert shop == {"a": 1, "b": 2, "c": 1}


@rule("D1", "D2")
async def test_an_exception_comes_again_as_it_was_and_only_the_last_is_retried(shop):
    seen = []

    def decline(name):
        shop[name] += 1
        if shop[name] == 1:
            raise Declined(51, bank=name)

    async def order(ctx: sp.ToolContext):
        try:
            await ctx.step("card", decline, "card")
        except Declined as error:
            seen.append((str(error), error.code, error.bank))
        await ctx.step("invoice", decline, "invoice")

    agent = agent_of(order, calls=2)
    result = await approve(agent, await agent.run("Go.", run_id="r"))
    assert (outcomes(result.messages), shop) == (["unknown", "ok"], {"card": 1, "invoice": 2})
    assert seen == [("declined with 51", 51, "card")] * 2


@rule("D1")
async def test_a_step_whose_result_is_not_json_is_never_run_again(shop):
    async def act():
        shop["a"] += 1
        return object()

    async def order(ctx: sp.ToolContext):
        await ctx.step("a", act)

    agent = agent_of(order, calls=2)
    result = await approve(agent, await agent.run("Go.", run_id="r"))
    assert shop == {"a": 1}
    assert all("must be JSON" in each.text for each in results(result.messages))


@rule("D1", "D2")
async def test_misuse_is_named(shop):
    async def twice(ctx: sp.ToolContext):
        await ctx.step("a", shop.act, "a")
        await ctx.step("a", shop.act, "a")

    async def nested(ctx: sp.ToolContext):
        await ctx.step("outer", ctx.sleep, 1)

    async def awaited(ctx: sp.ToolContext):
        await ctx.step("a", shop.act("a", ctx))

    async def plain(ctx: sp.ToolContext):
        await ctx.sleep(1)

    tools = [*(sp.tool(each, resumable=True) for each in (twice, nested, awaited)), sp.tool(plain)]
    model = ScriptedModel([[call(tool.name) for tool in tools], "Done."])
    texts = [
        each.text for each in results((await sp.Agent(model, tools=tools).run("Go.")).messages)
    ]
    causes = ["named 'a' already", "inside a step", "a function and its", "resumable=True"]
    assert all(cause in text for cause, text in zip(causes, texts, strict=True)), texts
    assert shop == {"a": 1}
    with pytest.raises(TypeError, match="must be async"):
        sp.tool(lambda: None, name="sync", resumable=True)


@rule("D1", "H13")
@pytest.mark.parametrize("failing", range(2, 7))
async def test_no_step_is_repeated_whichever_write_fails(shop, failing):
    store = Hooked()

    async def before(write):
        if write.position == failing:
            store.before = None
            raise sp.StoreError("full")

    store.before = before
    agent = agent_of(shop.three_steps(), store=store)
    with pytest.raises(sp.StoreError):
        await agent.run("Go.", run_id="r")
    assert outcomes((await resume(agent)).messages) == ["ok"]
    assert shop == dict.fromkeys("abc", 1)


@rule("D1", "D3")
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_step_that_runs_beside_a_wait_is_not_cut_by_it(shop, gate, anyio_backend):
    async def order(ctx: sp.ToolContext):
        return await asyncio.gather(ctx.step("a", shop.act, "a"), ctx.wait_for("go"))

    shop.gates["a"], agent = gate, agent_of(order)
    async with agent.start("Go.", run_id="r"):
        await gate.reached()
        await anyio.wait_all_tasks_blocked()
        gate.open()
    await agent.runs.signal("r", "go")
    assert (outcomes((await resume(agent)).messages), shop) == (["ok"], {"a": 1})


@rule("D2")
async def test_a_tool_with_open_steps_must_stay_resumable(shop, gate):
    shop.gates["b"], store = gate, sp.MemoryStore()
    async with agent_of(shop.three_steps(), store=store).start("Go.", run_id="r") as run:
        await gate.reached()
        run.cancel()
    other = sp.Agent(ScriptedModel([]), tools=[shop.three_steps()], store=store)
    with pytest.raises(sp.Refused, match="not resumable now"):
        await resume(other)


def waiting(shop, timeout=None):
    async def order(ctx: sp.ToolContext):
        await ctx.step("a", shop.act, "a")
        try:
            return [await ctx.wait_for("paid", timeout=timeout) for _ in range(2)]
        except TimeoutError:
            return "late"

    return order


@rule("D3")
async def test_signals_are_kept_and_delivered_once_in_order(shop):
    agent = agent_of(waiting(shop))
    result = await agent.run("Go.", run_id="r")
    assert (result.suspension.reason, result.wake_at) == ("wait", None)
    assert [wait.signal for wait in result.waits] == ["paid"]
    await agent.runs.signal("r", "other")
    assert (await agent.runs.result("r")).status == "suspended"
    for _ in range(2):
        await agent.runs.signal("r", "paid", 1, id="first")
    assert (await agent.runs.result("r")).status == "idle"
    assert (await resume(agent)).status == "suspended"
    await agent.runs.signal("r", "paid", 2)
    [result] = results((await resume(agent)).messages)
    assert (result.text.replace(" ", ""), shop) == ("[1,2]", {"a": 1})


@rule("D3")
async def test_a_live_run_takes_signals_before_and_while_it_waits(shop, gate, effects):
    model = ScriptedModel([[call("order"), call("slow")], "Done."])
    tools = [sp.tool(waiting(shop), resumable=True), effects.tool("slow", gate)]
    agent = sp.Agent(model, tools=tools)
    async with agent.start("Go.", run_id="r") as run:
        await agent.runs.signal("r", "paid", 1)
        await gate.reached()
        await anyio.wait_all_tasks_blocked()
        await agent.runs.signal("r", "paid", 2)
        gate.open()
        assert outcomes((await run.wait()).messages) == ["ok", "ok"]


@rule("D3")
async def test_a_signal_that_meets_the_end_of_an_activation_is_not_lost(shop, gate):
    store = Hooked()

    async def before(write):
        if write.status == "suspended":
            await gate()

    store.before, agent = before, agent_of(waiting(shop), store=store)
    async with anyio.create_task_group() as group, agent.start("Go.", run_id="r"):
        await gate.reached()
        group.start_soon(agent.runs.signal, "r", "paid")
        await anyio.wait_all_tasks_blocked()
        gate.open()
    assert (await agent.runs.result("r")).status == "idle"


@rule("D3")
async def test_a_wake_time_is_fixed_and_a_late_signal_does_not_count(shop, clock):
    agent = agent_of(waiting(shop, timeout=100))
    wake_at = (await agent.run("Go.", run_id="r")).wake_at
    clock.append(60)
    assert (await resume(agent)).wake_at == wake_at
    clock.append(60)
    await agent.runs.signal("r", "paid")
    assert results((await resume(agent)).messages)[0].text == "late"


@rule("D3", "T3")
@pytest.mark.parametrize("background", [False, True])
async def test_a_sub_agents_sleep_suspends_the_run(clock, background):
    async def order(ctx: sp.ToolContext):
        await ctx.sleep(50)

    child = agent_of(order).as_tool("child", "Sleeps.", background=background)
    script = [call("child", task="Go."), *[call("wait_for_children")] * background, "Done."]
    agent = sp.Agent(ScriptedModel(script), tools=[child])
    result = await agent.run("Go.", run_id="r")
    assert (result.suspension.reason, result.waits[0].address) == ("wait", ("child-1",))
    clock.append(50)
    assert (await resume(agent)).status == "completed"


@rule("D3", "O4")
async def test_a_cancelled_wait_is_not_made_due(shop):
    agent = agent_of(waiting(shop, timeout=100))
    await agent.run("Go.", run_id="r")
    assert await agent.runs.cancel("r") == "cancelled"
    await agent.runs.signal("r", "paid")
    result = await agent.runs.result("r")
    assert (result.status, result.wake_at) == ("cancelled", None)


@rule("D3", "O4")
async def test_a_cancel_that_meets_the_suspension_ends_the_wait(shop, gate):
    store, told = Hooked(), []

    async def before(write):
        if write.status == "suspended":
            await gate()

    async def cancel():
        told.append(await agent.runs.cancel("r"))

    store.before, agent = before, agent_of(waiting(shop, timeout=100), store=store)
    async with anyio.create_task_group() as group, agent.start("Go.", run_id="r"):
        await gate.reached()
        group.start_soon(cancel)
        await anyio.wait_all_tasks_blocked()
        gate.open()
    result = await agent.runs.result("r")
    assert (told, result.status, result.wake_at) == (["cancelled"], "cancelled", None)


@rule("D2", "H4")
@pytest.mark.parametrize(("steps", "outcome"), [("", "not_run"), ("a", "unknown")])
async def test_a_prompt_closes_a_wait_truthfully(shop, steps, outcome):
    async def order(ctx: sp.ToolContext):
        for name in steps:
            await ctx.step(name, shop.act, name)
        await ctx.wait_for("never")

    agent = agent_of(order)
    await agent.run("Go.", run_id="r")
    result = await resume(agent, "Forget it.")
    assert (outcomes(result.messages), result.waits) == ([outcome], [])


@rule("D1", "K4")
async def test_a_rewind_keeps_steps_and_signals(shop):
    async def order(ctx: sp.ToolContext):
        value = await ctx.wait_for("go")
        return value, await ctx.step("a", shop.act, "a")

    agent = agent_of(order)
    await agent.run("Go.", run_id="r")
    checkpoint = sp.Checkpoint.from_json((await agent.runs.checkpoint("r")).to_json())
    await agent.runs.signal("r", "go", 7)
    first = await resume(agent)
    with pytest.raises(sp.Refused, match="started a call"):
        await agent.runs.restore(checkpoint)
    await agent.runs.restore(checkpoint, rewind=True)
    sp.Checkpoint.from_json((await agent.runs.checkpoint("r")).to_json())
    assert (results((await resume(agent)).messages), shop) == (results(first.messages), {"a": 1})


@rule("D3", "K9")
@pytest.mark.parametrize(
    ("name", "value", "cause"), [(" ", 1, "blank"), ("s", {1}, "JSON"), ("s", "x" * 2**18, "limit")]
)
async def test_a_bad_signal_is_refused(name, value, cause):
    with pytest.raises(ValueError, match=cause):
        await sp.Runs(sp.MemoryStore()).signal("r", name, value)


@rule("D3", "O4")
def test_a_cancel_of_a_waiting_run_outwaits_whoever_holds_it(on_virtual_clock, shop):
    async def main():
        store = sp.MemoryStore()
        agent = agent_of(waiting(shop), store=store)
        await agent.run("Go.", run_id="r")
        claim, _ = await store.acquire("r", lambda inbox: None)
        async with anyio.create_task_group() as group:
            group.start_soon(agent.runs.cancel, "r")
            await anyio.sleep(15)  # as long as a dead process's lease may last
            await store.release(claim)
        return (await agent.runs.result("r")).status

    assert on_virtual_clock(main) == "cancelled"


@rule("D3")
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_wait_that_lost_a_race_does_not_hide_a_failure(anyio_backend):
    async def order(ctx: sp.ToolContext):
        waits = [asyncio.create_task(ctx.wait_for(name)) for name in ("paid", "declined")]
        await asyncio.wait(waits)
        came = [each for each in waits if each.exception() is None]
        raise ValueError((came or waits)[0].result())

    agent = agent_of(order)
    assert len((await agent.run("Go.", run_id="r")).waits) == 2
    await agent.runs.signal("r", "declined", "No funds.")
    assert outcomes((await resume(agent)).messages) == ["failed"]


@rule("D3", "T7")
@pytest.mark.parametrize("nested", [False, True])
async def test_a_background_childs_wait_ends_while_its_parent_waits(shop, gate, nested):
    async def order(ctx: sp.ToolContext):
        gate.open()
        await ctx.wait_for("stock")
        return await ctx.step("ship", shop.act, "ship")

    @sp.tool(resumable=True)
    async def collect(ctx: sp.ToolContext):
        await gate()
        return await ctx.wait_for("paid")

    worker = agent_of(order).as_tool("worker", "Orders.", background=True)
    model = ScriptedModel([call("worker", task="Order."), call("collect"), "Done."])
    tools = [worker, collect]
    if nested:
        tools = [sp.Agent(model, tools=tools).as_tool("clerk", "Collects.")]
        model = ScriptedModel([call("clerk", task="Collect."), "Done."])
    agent = sp.Agent(model, tools=tools, store=sp.MemoryStore())
    assert len((await agent.run("Go.", run_id="r")).waits) == 2
    await agent.runs.signal("r", "stock", True)
    assert (len((await resume(agent)).waits), shop) == (1, {"ship": 1})


_WAIT = {"k": "await", "i": 0, "name": "#0 "}
_WAKE = {"k": "wake", "i": 0, "name": "#0 "}


@rule("K7")
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ([{"k": "step", "i": 0, "name": "a", "event": "skip"}], "no event is called 'skip'"),
        ([records.signal(0, "s", "paid", "1")] * 2, "its id has been used"),
        ([_WAIT, _WAIT], "its wake time is fixed already"),
        ([_WAIT, _WAKE, _WAKE], "it has woken already"),
    ],
)
def test_records_that_no_body_can_have_made_are_refused(damage, cause):
    begun = [
        records.run("salt"),
        records.begin(0, 1, 200, None),
        records.user(0, "Go.", "prompt"),
        {"k": "reply", "t": 0, "parts": [["call", "c", "order", "{}"]], "usage": [0] * 5},
        records.start(0, 0, False, False, None, resumable=True),
    ]
    with pytest.raises(sp.DamagedData, match=cause):
        ledger.read([*begun, *damage], "the run")


@rule("D2")
async def test_a_failure_stands_though_the_step_after_it_had_begun_before():
    faults, ran = [sp.OutcomeUnknown, ValueError, ValueError, ValueError], []

    async def act(name):
        ran.append(name)
        if faults:
            raise faults.pop(0)

    async def order(ctx: sp.ToolContext):
        with suppress(Exception):
            await ctx.step("mail", act, "mail")
        await ctx.step("charge", act, "charge")

    agent = agent_of(order, calls=3)
    result = await agent.run("Go.", run_id="r")
    while result.questions:
        result = await resume(agent, answers={result.questions[0].id: True})
    assert ran == ["mail", "charge", "mail", "charge", "charge"]


@rule("D1", "H12")
async def test_what_an_aborted_step_raises_is_not_passed_off_as_its_failure(shop, gate):
    async def charge():
        shop["charge"] += 1
        try:
            await gate()
        except anyio.get_cancelled_exc_class():
            raise ConnectionError("closed") from None

    async def order(ctx: sp.ToolContext):
        try:
            await ctx.step("charge", charge)
        except ConnectionError:
            return "Nothing was charged."

    agent = agent_of(order)
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        run.cancel()
    assert (outcomes((await resume(agent)).messages), shop) == (["unknown"], {"charge": 1})


@rule("D3")
async def test_each_branch_keeps_its_own_wait_in_whichever_order_they_come():
    got, sent = {}, anyio.Event()

    async def order(ctx: sp.ToolContext):
        async def early():
            await sent.wait()

        async def branch(name, first):
            await ctx.step(f"ask {name}", first)
            got.setdefault(name, []).append(await ctx.wait_for("answer"))

        async def late():
            await sent.wait()
            await anyio.wait_all_tasks_blocked()

        async with anyio.create_task_group() as group:
            group.start_soon(branch, "a", late)
            group.start_soon(branch, "b", early)
        await ctx.wait_for("end")

    agent = agent_of(order)
    async with agent.start("Go.", run_id="r"):
        for value in (1, 2):
            await agent.runs.signal("r", "answer", value)
        sent.set()
    await agent.runs.signal("r", "end")
    await resume(agent)
    assert got == {"b": [1, 1], "a": [2, 2]}


@rule("D1")
@pytest.mark.parametrize(
    "fail",
    [
        lambda: Path("absent").read_text(),
        lambda: b"\xff".decode(),
        lambda: {}["key"],
        lambda: json.loads("{"),
        lambda: TypeAdapter(int).validate_python("x"),
        lambda: throw(ExceptionGroup("two", [KeyError(1), OSError(5, "io")])),
        lambda: throw(Declined(51, bank=object())),
    ],
)
async def test_a_step_raises_the_same_the_first_time_and_on_replay(fail):
    seen = []

    def facts(error):
        inner = list(map(facts, getattr(error, "exceptions", ())))
        return type(error), str(error), getattr(error, "errno", None), list(vars(error)), inner

    async def order(ctx: sp.ToolContext):
        try:
            await ctx.step("a", fail)
        except Exception as error:
            seen.append(error)
        await ctx.wait_for("end")

    agent = agent_of(order)
    await agent.run("Go.", run_id="r")
    await agent.runs.signal("r", "end")
    await resume(agent)
    first, again = seen
    assert facts(first) == facts(again)
    assert isinstance(first.__cause__, type(first)) and type(first) is not Exception
    assert getattr(first, "errno", None) == getattr(first.__cause__, "errno", None)
    assert str(first.__cause__) in "".join(traceback.format_exception_only(again))


def throw(error):
    raise error


@rule("D2", "H10")
async def test_two_equal_repeats_each_go_on_from_their_own_steps(shop):
    async def order(ctx: sp.ToolContext):
        await ctx.step("a", shop.act, "a")
        await ctx.step("b", shop.act, f"b{await ctx.wait_for('go')}")

    twice = [call("order"), call("order")]
    agent = sp.Agent(ScriptedModel([twice, twice, "Done."]), tools=[sp.tool(order, resumable=True)])
    await agent.run("Go.", run_id="r")
    questions = (await resume(agent, "Again.")).questions
    for value in (1, 2):
        await agent.runs.signal("r", "go", value)
    await resume(agent, answers={question.id: True for question in questions})
    assert shop == {"a": 2, "b1": 1, "b2": 1}


@rule("D2", "D3")
async def test_an_approved_repeat_waits_anew_where_a_timeout_ended_the_call(shop, clock):
    async def order(ctx: sp.ToolContext):
        with suppress(TimeoutError):
            await ctx.wait_for("veto", timeout=0)
        await ctx.step("a", shop.act, "a")
        return await ctx.wait_for("paid", timeout=100)

    agent = agent_of(order, calls=2, store=(store := sp.MemoryStore()))
    await agent.run("Go.", run_id="r")
    clock.append(200)
    result, timed_out = await resume(agent), await agent.runs.checkpoint("r")
    await agent.runs.signal("r", "paid", "Late.")
    result = await approve(agent, result)
    assert (results(result.messages)[1].text, shop) == ("Late.", {"a": 1})
    await agent.runs.restore(timed_out, rewind=True)
    assert audit((await store.read("r")).entries) == []
