import asyncio
import itertools
import threading

import anyio
import pytest

import safepoint as sp
from safepoint.testing import ScriptedModel, call
from tests.support.runs import SAFE_POINTS, Gate, Hooked, outcomes, resume, rule, said, until

pytestmark = pytest.mark.anyio

MODEL, TOOLS = sp.Mode.AFTER_MODEL, sp.Mode.AFTER_TOOLS


@rule("C9", "H3", "R1")
@pytest.mark.parametrize(("mode", "ran"), [(MODEL, 0), (TOOLS, 1), (SAFE_POINTS, 0)])
async def test_a_run_stops_at_its_safe_point_and_resumes_there(effects, mode, ran):
    model = ScriptedModel([call("pay"), "Paid."])
    agent = sp.Agent(model, tools=[effects.tool("pay")])
    async with agent.start("Pay.", run_id="r") as run:
        handle = run.cancel(mode)
        stopped = await run.wait()
    assert (stopped.status, await handle.wait()) == ("cancelled", "cancelled")
    assert (stopped.cancel.mode, stopped.cancel.escalated) == (mode, False)
    assert (effects["pay"], len(model.requests)) == (ran, 1)
    done = await resume(agent)
    assert (done.status, done.text, done.cancel) == ("completed", "Paid.", None)
    assert (effects["pay"], len(model.requests)) == (1, 2)
    assert (await resume(agent)).status == "completed" and len(model.requests) == 2


@rule("C9", "H2")
@pytest.mark.parametrize("mode", [MODEL, sp.Mode.IMMEDIATE])
async def test_a_stop_during_the_reply_s_write_withdraws_the_marks(effects, mode):
    store = Hooked()
    model = ScriptedModel([[call("pay"), call("pay", what="b")], "Paid."])
    agent = sp.Agent(model, tools=[effects.tool("pay")], store=store)

    async def cancel(write):
        if b'"start"' in write.entry:
            run.cancel(mode)

    async with agent.start("Pay.", run_id="r") as run:
        store.after = cancel
    store.after = None
    assert effects["pay"] == 0
    assert outcomes((await resume(agent)).messages) == ["ok", "ok"]


@rule("C9", "C8")
async def test_a_final_answer_is_no_safe_point_unless_work_follows():
    agent = sp.Agent(ScriptedModel(["One.", "Two."]))
    async with agent.start("Go.") as run:
        handle = run.cancel(SAFE_POINTS)
    assert ((await run.wait()).status, await handle.wait()) == ("completed", "already_ended")
    for mode in (MODEL, TOOLS):
        async with agent.start("Go.") as run:
            await run.follow_up("More.")
            run.cancel(mode)
        assert ((await run.wait()).status, (await run.wait()).text) == ("cancelled", "One.")


@rule("C11")
async def test_a_cancel_before_the_first_call_makes_none():
    model = ScriptedModel(["Hi."])
    async with sp.Agent(model).start("Go.") as run:
        handle = run.cancel()
    assert (await handle.wait(), model.requests) == ("cancelled", [])
    assert (await run.wait()).usage == sp.Usage()


@rule("H5", "H6", "C11")
async def test_streamed_text_survives_a_cancel_with_an_estimate(effects, gate, tmp_path):
    words = ["one ", "two ", "three ", "four ", "five ", "six"]
    first = [call("look"), sp.Usage(input_tokens=1000, output_tokens=100)]
    model = ScriptedModel([first, [*words, call("look"), gate, " seven"], "End."])
    store = sp.SqliteStore(tmp_path / "runs.db")
    agent = sp.Agent(model, tools=[effects.tool("look")], store=store)
    async with agent.start("Count.", run_id="r") as run:
        await gate.reached()
        run.cancel()
    usage = (await run.wait()).usage
    assert usage.estimated and usage.input_tokens > 1000 and usage.output_tokens == 107
    store.close()
    await resume(agent)
    *_, cut, nudge = model.requests[-1].messages
    assert (cut.content, cut.partial) == ((sp.Text("".join(words)),), True)
    assert (nudge.role, nudge.synthetic, effects["look"]) == ("user", True, 1)
    store.close()


@rule("C11")
async def test_a_model_that_never_waits_can_be_cancelled_by_a_task():
    class Endless:
        name = "endless"

        async def stream(self, request):
            for _ in itertools.count():
                yield sp.TextDelta("x")

    async with sp.Agent(Endless()).start("Go.") as run:
        await until(run, sp.TextDelta)
        run.cancel()
    assert (await run.wait()).messages[-1].partial


@rule("H5")
async def test_a_model_that_swallows_its_cancellation_gave_no_answer(gate):
    class Quiet:
        name = "quiet"

        async def stream(self, request):
            yield sp.TextDelta("Half")
            try:
                await gate()
            except BaseException:
                return

    async with sp.Agent(Quiet()).start("Go.") as run:
        await gate.reached()
        run.cancel()
    assert (await run.wait()).status == "cancelled" and (await run.wait()).messages[-1].partial


@rule("C4", "C5", "C6")
def test_a_timeout_escalates(on_virtual_clock, effects):
    async def main():
        agent = sp.Agent(ScriptedModel([call("slow")]), tools=[effects.tool("slow", Gate())])
        fired = []
        async with agent.start("Go.") as run:
            run.on_interrupt(lambda: fired.append(anyio.current_time()))
            handle = run.cancel(TOOLS, timeout=5)
        info = (await run.wait()).cancel
        return await handle.wait(), info.mode, info.escalated, info.timed_out, fired

    assert on_virtual_clock(main) == ("timed_out", TOOLS, True, True, [5])


@rule("H8", "C12")
async def test_a_shielded_tool_is_waited_for(effects, gate):
    model = ScriptedModel([[call("commit"), call("slow")], "Done."])
    tools = [effects.tool("commit", gate, shield=True), effects.tool("slow", Gate())]
    async with sp.Agent(model, tools=tools).start("Go.", run_id="r") as run:
        await gate.reached()
        run.cancel()
        await anyio.wait_all_tasks_blocked()
        gate.open()
    result = await run.wait()
    assert (result.status, said(result.messages, "tool")) == ("cancelled", ["commit done"])


@rule("H8", "H2")
async def test_busy_threads_are_abandoned_and_hold_up_no_save(tmp_path):
    release, arrived = threading.Event(), threading.Semaphore(0)

    def block(n: int):
        arrived.release()
        release.wait()

    store = sp.SqliteStore(tmp_path / "runs.db")
    model = ScriptedModel([[call("block", n=n) for n in range(50)], "Done."])
    agent = sp.Agent(model, tools=[block], store=store)
    async with agent.start("Go.", run_id="r") as run:
        await anyio.to_thread.run_sync(lambda: [arrived.acquire() for _ in range(50)])
        await run.steer("Hurry.")
        assert await run.cancel().wait() == "cancelled"
    release.set()
    assert outcomes((await resume(agent)).messages) == ["unknown"] * 50
    store.close()


@rule("C11", "H8")
async def test_a_streaming_tool_is_closed(gate):
    closed = []

    async def tail():
        try:
            yield "line 1\n"
            await gate()
        finally:
            closed.append(True)

    async with sp.Agent(ScriptedModel([call("tail")]), tools=[tail]).start("Go.") as run:
        assert (await until(run, sp.ToolOutput)).text == "line 1\n"
        run.cancel()
    assert closed and (await run.wait()).status == "cancelled"


@rule("C12")
@pytest.mark.parametrize("how", ["exception", "scope in the block", "scope while leaving"])
async def test_leaving_abruptly_saves_and_propagates(gate, how):
    agent = sp.Agent(ScriptedModel([["Half", gate], "Rest."]))

    async def cancel_later():
        await gate.reached()
        scope.cancel()

    async with anyio.create_task_group() as tasks:
        with anyio.CancelScope() as scope:
            try:
                async with agent.start("Go.", run_id="r") as run:
                    if how == "exception":
                        await gate.reached()
                        raise KeyError
                    tasks.start_soon(cancel_later)
                    if how == "scope in the block":
                        await anyio.sleep_forever()
            except KeyError:
                scope.cancel()
                await anyio.lowlevel.checkpoint()
    assert scope.cancelled_caught and (await run.wait()).status == "cancelled"
    assert said((await resume(agent)).messages, "assistant") == ["Half", "Rest."]


@rule("C12")
def test_asyncio_s_own_cancel_saves_even_if_repeated(effects, gate):
    async def main():
        model = ScriptedModel([call("commit"), "Done."])
        agent = sp.Agent(model, tools=[effects.tool("commit", gate, shield=True)])
        task = asyncio.create_task(agent.run("Go.", run_id="r"))
        await gate.reached()
        for _ in range(3):
            task.cancel()
            await anyio.wait_all_tasks_blocked()
        gate.open()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert asyncio.all_tasks() == {asyncio.current_task()}
        return await resume(agent)

    assert outcomes(asyncio.run(main()).messages) == ["ok"]


@rule("C13", "C12")
async def test_an_error_outranks_a_cancel_and_handles_wait_for_the_save(gate):
    store = Hooked()
    agent = sp.Agent(ScriptedModel([["Half", gate, OSError("down")]]), store=store)
    async with agent.start("Go.", run_id="r") as run:
        handle = run.cancel(MODEL)
        gate.open()
        assert await handle.wait() == "already_ended"
        assert (await store.read("r")).info.status == "failed"
        with pytest.raises(OSError, match="down"):
            await run.wait()
    assert [e.status async for e in run if isinstance(e, sp.RunEnded)] == ["failed"]


@rule("C13", "K3")
async def test_a_cancel_outranks_a_pause(effects, gate):
    agent = sp.Agent(ScriptedModel([call("slow")]), tools=[effects.tool("slow", gate)])
    async with agent.start("Go.") as run, anyio.create_task_group() as tasks:
        await gate.reached()
        tasks.start_soon(run.pause)
        await anyio.wait_all_tasks_blocked()
        run.cancel(TOOLS)
        gate.open()
    assert (await run.wait()).status == "cancelled"


@rule("C12")
@pytest.mark.parametrize("ticks", range(10))
def test_a_loop_that_shuts_down_under_a_run_leaves_it_resumable(effects, ticks):
    async def parting():
        try:
            await anyio.sleep_forever()
        except asyncio.CancelledError:
            with anyio.CancelScope(shield=True):
                for _ in range(10):
                    await asyncio.sleep(0)
            return "kept"

    model = ScriptedModel(lambda r: [call("parting")] * 2 if len(r.messages) == 1 else "Done.")
    agent = sp.Agent(model, tools=[parting])

    async def main():
        effects["task"] = asyncio.create_task(agent.run("Go.", run_id="r"))
        for _ in range(ticks + 1):
            await asyncio.sleep(0)

    asyncio.run(main())
    assert set(outcomes(asyncio.run(resume(agent, "Stop.")).messages)) <= {"ok", "not_run"}
