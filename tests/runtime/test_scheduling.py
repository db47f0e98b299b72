"""Whose turn it is among a reply's calls, and calls that take too long."""

import threading

import anyio
import pytest

import safepoint as sp
from safepoint.testing import ScriptedModel, call
from tests.support.runs import Gate, Hooked, crashed, outcomes, results, resume, rule

pytestmark = pytest.mark.anyio


def agent_with(calls, *tools, **options):
    return sp.Agent(
        ScriptedModel([[call(name) for name in calls], "Done."]), tools=tools, **options
    )


@rule("E1")
async def test_a_slot_is_taken_as_soon_as_it_is_free_and_in_order(effects):
    gates = {name: Gate() for name in "abcd"}
    agent = agent_with("abcd", *(effects.tool(*each) for each in gates.items()), max_parallel=2)
    async with agent.start("Go.") as run:
        await gates["b"].reached()
        await anyio.wait_all_tasks_blocked()
        assert list(effects) == ["a", "b"]
        gates["b"].open()
        await gates["c"].reached()
        await anyio.wait_all_tasks_blocked()
        assert list(effects) == ["a", "b", "c"]
        for gate in gates.values():
            gate.open()
        assert outcomes((await run.wait()).messages) == ["ok"] * 4


@rule("E1")
@pytest.mark.parametrize("how", [{"max_parallel": 1}, {"sequential": True}])
async def test_a_crash_leaves_only_the_running_call_unknown(effects, gate, how):
    options = {"max_parallel": how.get("max_parallel")}
    tools = [
        effects.tool(n, gate if n == "b" else None, sequential="sequential" in how) for n in "abcd"
    ]
    store = sp.MemoryStore()
    async with agent_with("abcd", *tools, store=store, **options).start("Go.", run_id="r") as run:
        await gate.reached()
        copy = await crashed(store, "r")
        run.cancel()
    result = await resume(agent_with("abcd", *tools, store=copy, **options))
    assert outcomes(result.messages) == ["ok", "unknown", "ok", "ok"]
    assert effects == dict.fromkeys("abcd", 1)


@rule("E1")
async def test_a_sequential_call_runs_alone(effects):
    first, alone = Gate(), Gate()
    tools = effects.tool("a", first), effects.tool("s", alone, sequential=True), effects.tool("z")
    async with agent_with("aaszz", *tools).start("Go."):
        await first.reached(2)
        await anyio.wait_all_tasks_blocked()
        assert effects == {"a": 2}
        first.open()
        await alone.reached()
        await anyio.wait_all_tasks_blocked()
        assert effects == {"a": 2, "s": 1}
        alone.open()
    assert effects["z"] == 2


@rule("E1")
async def test_the_calls_after_a_sequential_one_wait_for_its_approval(effects):
    tools = effects.tool("s", sequential=True, needs_approval=True), effects.tool("z")
    agent = agent_with("sz", *tools)
    [question] = (await agent.run("Go.", run_id="r")).questions
    assert not effects
    await resume(agent, answers={question.id: True})
    assert list(effects) == ["s", "z"]


@rule("E1")
async def test_after_model_stops_the_calls_that_were_held_back(effects, gate):
    agent = agent_with("abb", effects.tool("a", gate), effects.tool("b"), max_parallel=1)
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        run.cancel(sp.Mode.AFTER_MODEL)
        gate.open()
        assert (await run.wait()).status == "cancelled"
    assert effects == {"a": 1}
    assert outcomes((await resume(agent, "Stop there.")).messages) == ["ok", "not_run", "not_run"]


@rule("E1", "A1")
async def test_a_sub_agent_takes_no_slot_and_its_question_holds_no_sibling_back(effects):
    child = sp.Agent(
        ScriptedModel([call("x"), "Ok."]), tools=[effects.tool("x", needs_approval=True)]
    )
    script = [[call("child", task="Ask."), call("a"), call("a"), call("a")], "Done."]
    tools = [child.as_tool("child", "Asks."), effects.tool("a")]
    result = await sp.Agent(ScriptedModel(script), tools=tools, max_parallel=1).run("Go.")
    assert (len(result.questions), effects) == (1, {"a": 3})


@rule("E2", "H3")
@pytest.mark.parametrize(("read_only", "outcome"), [(False, "unknown"), (True, "failed")])
def test_a_timeout_cuts_one_call(on_virtual_clock, effects, gate, read_only, outcome):
    async def slow():
        await anyio.sleep(60)

    async def main():
        script = [[call("stuck"), call("slow")], *[call("stuck")] * (not read_only), "Done."]
        tools = [effects.tool("stuck", gate, timeout=30, read_only=read_only), slow]
        return await sp.Agent(ScriptedModel(script), tools=tools).run("Go.")

    result = on_virtual_clock(main)
    assert outcomes(result.messages) == [outcome, "ok"]
    assert "timed out after 30 s" in results(result.messages)[0].text
    assert [question.kind for question in result.questions] == ["repeat"] * (not read_only)
    assert effects == {"stuck": 1}


@rule("E2", "H11")
def test_a_sub_agent_that_times_out_has_its_calls_guarded(on_virtual_clock, effects, gate):
    async def main():
        pay = effects.tool("pay", gate)
        child = sp.Agent(ScriptedModel([call("pay")]), tools=[pay]).as_tool("child", "Pays.")
        script = [call("child", task="Pay."), call("pay")]
        return await sp.Agent(
            ScriptedModel(script), tools=[child.with_options(timeout=5), pay]
        ).run("Go.")

    result = on_virtual_clock(main)
    assert "by its timeout" in results(result.messages)[0].text
    assert ([question.kind for question in result.questions], effects) == (["repeat"], {"pay": 1})


@rule("E2")
def test_a_timeout_that_meets_the_save_of_a_sub_agents_end_changes_nothing(on_virtual_clock):
    async def slow_at_the_end(write):
        if b"child_end" in write.entry:
            await anyio.sleep(10)

    async def main():
        store = Hooked()
        store.before = slow_at_the_end
        child = sp.Agent(ScriptedModel(["Paid."])).as_tool("child", "Pays.").with_options(timeout=5)
        model = ScriptedModel([call("child", task="Pay."), "Done."])
        return await sp.Agent(model, tools=[child], store=store).run("Go.")

    result = on_virtual_clock(main)
    assert (result.status, results(result.messages)[0].text) == ("completed", "Paid.")


@rule("E2")
@pytest.mark.parametrize("delegated", [False, True])
async def test_no_sequential_call_runs_beside_an_abandoned_thread(effects, delegated):
    may_end, threads = threading.Event(), []

    @sp.tool(timeout=0.001)
    def stuck():
        threads.append(threading.current_thread())
        may_end.wait()

    async def release():
        may_end.set()
        await anyio.to_thread.run_sync(threads[0].join)

    first = call("stuck")
    if delegated:
        child = sp.Agent(ScriptedModel([first, "Gave up."]), tools=[stuck])
        first, stuck = call("child", task="Try."), child.as_tool("child", "Tries.")
    script = [[first, call("edit")], [release, call("edit")], "Done."]
    agent = sp.Agent(ScriptedModel(script), tools=[stuck, effects.tool("edit", sequential=True)])
    result = await agent.run("Go.")
    assert outcomes(result.messages) == ["ok" if delegated else "unknown", "not_run", "ok"]
    assert effects == {"edit": 1}


@rule("E1", "E2", "E4", "M2", "M3")
@pytest.mark.parametrize(
    "make",
    [
        lambda: sp.Agent(ScriptedModel([]), max_parallel=0),
        lambda: sp.Agent(ScriptedModel([]), max_result=-1),
        lambda: sp.tool(lambda: None, name="t", timeout=0),
        lambda: sp.Tool("t", "", {}, None, timeout=float("nan")),
        lambda: sp.Tool("t", "", {}, None, timeout=1, shield=True),
        lambda: sp.Tool("t", "", {}, None, timeout=1).with_options(shield=True),
        lambda: sp.Retry(attempts=0),
        lambda: sp.Retry(stall=0),
        lambda: sp.Retry(backoff=-1),
        lambda: sp.Summarize(at_tokens=0),
        lambda: sp.Summarize(at_tokens=10, keep=-1),
    ],
)
def test_an_option_out_of_range_is_refused(make):
    with pytest.raises(ValueError, match=r"must be|cannot have both"):
        make()


def test_a_subclass_keeps_a_timeout_of_its_own(on_virtual_clock):
    class Fetch(sp.Tool):
        def __init__(self):
            self.timeout = 1
            super().__init__("fetch", "", {}, self.fetch)

        async def fetch(self, arguments, ctx):
            await anyio.sleep(5)
            return self.timeout

    result = on_virtual_clock(lambda: agent_with(["fetch"], Fetch()).run("Go."))
    assert results(result.messages)[0].text == "1"
