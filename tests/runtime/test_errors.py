"""Errors of a model, a store or a tool, and cancels that come from unusual places."""

import asyncio
import logging
import sys
import threading
import types

import anyio
import pytest

import safepoint as sp
from safepoint.testing import ScriptedModel, call
from tests.support.runs import Gate, Hooked, outcomes, results, resume, rule, until
from tests.support.tools import told

pytestmark = pytest.mark.anyio

on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


def team(effects, gate):
    """One sub-agent's model fails, once, while a second streams and a third's tool runs."""
    stream = Gate()
    errors = [ConnectionError("overloaded")]

    def failing(request):
        return [gate.reached, stream.reached, errors.pop()] if errors else "Done."

    models = {
        "payer": ScriptedModel([call("charge"), call("ship"), "Done."]),
        "writer": ScriptedModel([["Once", stream], "Done."]),
        "failing": ScriptedModel(failing),
    }
    tools = [effects.tool("charge", gate), effects.tool("ship")]
    children = [sp.Agent(model, tools=tools).as_tool(name, name) for name, model in models.items()]
    script = [[call(name, task="Go.") for name in models], "Done."]
    return sp.Agent(ScriptedModel(script), tools=children), models["payer"]


@rule("H13")
@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_after_a_model_s_error_a_running_tool_finishes_unless_a_cancel_comes(
    effects, gate, is_cancelled
):
    agent, payer = team(effects, gate)
    with pytest.raises(ConnectionError):
        async with agent.start("Go.", run_id="r") as run:
            await gate.reached()
            await anyio.wait_all_tasks_blocked()
            run.cancel() if is_cancelled else gate.open()
    assert (effects, len(payer.requests)) == ({"charge": 1}, 1)

    assert (await resume(agent)).status == "completed"
    assert outcomes(payer.requests[-1].messages) == ["unknown" if is_cancelled else "ok", "ok"]
    assert effects == {"charge": 1, "ship": 1}


@rule("H13")
@pytest.mark.parametrize("when", ["before", "after"])
async def test_after_a_store_s_error_a_running_tool_finishes_and_is_saved(effects, gate, when):
    store, failed = Hooked(), anyio.Event()

    async def fail_once(write):
        if effects["quick"] and not failed.is_set():
            failed.set()
            raise sp.StoreError("the disk is full")

    setattr(store, when, fail_once)
    model = ScriptedModel([[call("slow"), call("quick")], "Done."])
    agent = sp.Agent(model, tools=[effects.tool("slow", gate), effects.tool("quick")], store=store)
    with pytest.raises(sp.StoreError):
        async with agent.start("Go.", run_id="r"):
            await failed.wait()
            await anyio.wait_all_tasks_blocked()
            gate.open()
    assert len(model.requests) == 1
    assert outcomes((await resume(agent)).messages) == ["ok", "ok"]
    assert effects == {"slow": 1, "quick": 1}


@rule("H13")
async def test_a_background_child_s_error_stops_no_other_agent(effects, gate):
    inner, _ = team(effects, gate)
    script = [call("team", task="Go."), call("other"), call("wait_for_children"), "Done."]
    other = Gate()
    tools = [inner.as_tool("team", "Works.", background=True), effects.tool("other", other)]
    async with sp.Agent(ScriptedModel(script), tools=tools).start("Go.") as run:
        await gate.reached()
        await anyio.wait_all_tasks_blocked()
        gate.open()
        other.open()
    result = await run.wait()
    assert (result.status, effects) == ("completed", {"charge": 1, "other": 1})
    assert "took effect: charge({})" in results(result.messages)[-1].text


@rule("H8")
async def test_a_tool_s_exception_is_logged_with_its_traceback_and_the_run_s_id(caplog):
    def look_up():
        return {}["price"]

    def quote():
        return look_up()

    await sp.Agent(ScriptedModel([call("quote"), "Done."]), tools=[quote]).run("Go.", run_id="r")
    (record,) = [record for record in caplog.records if record.levelno == logging.WARNING]
    assert (record.name, record.run_id) == ("safepoint", "r")
    assert "in look_up" in caplog.text


@rule("H12")
async def test_a_group_of_errors_names_its_causes_and_keeps_a_doubt():
    async def fetch(is_in_doubt: bool):
        second = sp.OutcomeUnknown if is_in_doubt else LookupError
        raise ExceptionGroup("both", [KeyError("page a"), ExceptionGroup("b", [second("page b")])])

    failed = await told(fetch, is_in_doubt=False)
    assert failed.outcome == "failed"
    assert "page a" in failed.text
    assert "page b" in failed.text
    assert (await told(fetch, is_in_doubt=True)).outcome == "unknown"


@rule("C12")
@on_asyncio
@pytest.mark.parametrize("when", ["before", "after"])
async def test_a_task_that_is_cancelled_during_the_first_write_saves_the_cancel(gate, when):
    async def cancel_the_host(write):
        if write.position == 0:
            host.cancel()
            await asyncio.sleep(0)

    store = Hooked()
    setattr(store, when, cancel_the_host)
    agent = sp.Agent(ScriptedModel([[gate, "Hello."]]), store=store)
    host = asyncio.create_task(agent.run("Hi.", run_id="r"))
    await asyncio.wait([host])
    assert host.cancelled()
    assert [(run.status, run.owner_lost) for run in await agent.runs.list()] == [
        ("cancelled", False)
    ]
    gate.open()
    assert (await resume(agent)).text == "Hello."


@rule("C3")
def test_a_child_s_handle_ends_when_a_shutdown_cancels_the_run_s_tasks(gate):
    async def hook(progress):
        await gate()

    child = sp.Agent(ScriptedModel(["Done."]), stop_hooks=[hook]).as_tool("child", "Works.")
    agent = sp.Agent(ScriptedModel([call("child", task="Go."), "Done."]), tools=[child])

    async def main():
        run = agent.start("Go.", run_id="r")
        host = asyncio.ensure_future(run)
        await gate.reached()
        handle = run.cancel(sp.Mode.AFTER_TOOLS, address=("child-1",))
        for task in asyncio.all_tasks() - {asyncio.current_task(), host}:
            task.cancel()
        await asyncio.gather(host, return_exceptions=True)
        assert await asyncio.wait_for(handle.wait(), 10) == "already_ended"
        gate.open()
        assert (await resume(agent)).status == "completed"

    asyncio.run(main())


@rule("C3")
@pytest.mark.parametrize("other_loop", ["asyncio", "trio"])
async def test_a_handle_is_awaited_in_another_thread_s_loop(effects, gate, other_loop):
    waiting, heard = threading.Event(), []

    async def stop(run):
        async def listen(handle):
            heard.append(await handle.wait())

        async with anyio.create_task_group() as group:
            group.start_soon(listen, run.cancel(sp.Mode.AFTER_TOOLS))
            await anyio.wait_all_tasks_blocked()
            waiting.set()

    agent = sp.Agent(ScriptedModel([call("work"), "Done."]), tools=[effects.tool("work", gate)])
    async with agent.start("Go.") as run:
        await gate.reached()
        options = {"backend": other_loop}
        thread = threading.Thread(target=anyio.run, args=(stop, run), kwargs=options, daemon=True)
        thread.start()
        await anyio.to_thread.run_sync(waiting.wait, 10)
        gate.open()
        await until(run, sp.RunEnded)
    await anyio.to_thread.run_sync(thread.join, 10)
    assert heard == ["cancelled"]
    assert outcomes((await run.wait()).messages) == ["ok"]


def test_a_run_starts_on_asyncio_while_trio_is_half_imported(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("trio.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "trio", types.ModuleType("trio"))
    assert asyncio.run(sp.Agent(ScriptedModel(["Hello."])).run("Hi.")).text == "Hello."
