"""What hosts take up by themselves, and what they leave alone (V2)."""

import anyio
import pytest

import safepoint as sp
from tests.support.hosts import chat_agent, doomed, talk
from tests.support.runs import Effects, Gate, outcomes, rule

pytestmark = [pytest.mark.anyio, rule("V2")]


async def has_swept(host):
    """Returns once the host has been through all that was due before now."""
    await host.send("later", "hello")
    await host.wait("later")


async def test_a_crashed_run_goes_on_and_repeats_nothing(store):
    gate, effects = Gate(), Effects()
    async with doomed(store, lambda via: chat_agent(via, effects.tool("pay", gate))) as host:
        await host.send("r", "pay")
        await gate.reached()
        await host.send("r", "next")
    async with chat_agent(store, effects.tool("pay")).serve() as host:
        result = await host.wait("r")
    assert talk(result) == ["pay", "Done.", "next", "Re: next"]
    assert (outcomes(result.messages), effects) == (["unknown"], {"pay": 1})


@pytest.mark.parametrize("when", ["before the crash", "after the crash"])
async def test_a_crashed_run_that_a_person_has_stopped_stays_so(store, runs, when):
    gate, effects = Gate(), Effects()
    async with (
        anyio.create_task_group() as group,
        doomed(store, lambda via: chat_agent(via, effects.tool("pay"), before=gate)) as host,
    ):
        await host.send("r", "pay")
        await gate.reached()
        if when == "before the crash":
            group.start_soon(runs.cancel, "r", sp.Mode.AFTER_TOOLS)
            while (await store.read("r")).info.schedule.phase != "stopped":
                await anyio.lowlevel.checkpoint()
            group.cancel_scope.cancel()  # its sender dies too
    if when == "after the crash":
        assert await runs.cancel("r") == "already_ended"
    async with chat_agent(store, effects.tool("pay")).serve() as host:
        await has_swept(host)
        assert ((await host.wait("r")).error, effects) == ("owner_lost", {})
        await host.send("r", "hello")
        assert (talk(await host.wait("r")), effects) == (["pay", "hello", "Re: hello"], {})


async def test_a_run_that_keeps_crashing_its_owner_stays_failed_until_a_send(store):
    gate = Gate()
    for attempt in (1, 2):
        async with doomed(store, lambda via: chat_agent(via, before=gate), max_attempts=2) as host:
            await host.send("r", "poison", id="m1")
            await gate.reached(attempt)
    async with chat_agent(store).serve(max_attempts=2) as host:
        result = await host.wait("r")
        assert (result.status, result.error, talk(result)) == ("failed", "owner_lost", ["poison"])
        await host.send("r", "hello")
        assert (await host.wait("r")).text == "Re: hello"


async def test_crashes_with_progress_between_them_are_not_counted(store):
    gate = Gate()
    tools = [Effects().tool(name, gate) for name in "abc"]
    for attempt, name in enumerate("abc", 1):
        async with doomed(store, lambda via: chat_agent(via, *tools), max_attempts=2) as host:
            await host.send("r", name)
            await gate.reached(attempt)
    async with chat_agent(store, *tools).serve(max_attempts=2) as host:
        assert (await host.wait("r")).text == "Done."


async def test_leaving_hands_a_run_over_at_its_next_safe_point(store, runs):
    gate, effects = Gate(), Effects()
    agent = chat_agent(store, effects.tool("pay", gate))
    async with anyio.create_task_group() as group, agent.serve() as host:
        await host.send("r", "pay")
        await gate.reached()
        await host.send("r", "next")
        group.start_soon(anyio.to_thread.run_sync, anyio.from_thread.run_sync, gate.open)
    assert ((await runs.result("r")).status, talk(await runs.result("r"))) == ("idle", ["pay"])
    async with agent.serve() as host:
        result = await host.wait("r")
    assert talk(result) == ["pay", "Done.", "next", "Re: next"]
    assert (outcomes(result.messages), effects) == (["ok"], {"pay": 1})


async def test_a_stop_during_a_hand_over_stands(store, runs):
    gate, effects = Gate(), Effects()
    agent = chat_agent(store, effects.tool("pay", gate))
    async with anyio.create_task_group() as group, agent.serve() as host:
        await host.send("r", "pay")
        await gate.reached()
        group.start_soon(runs.cancel, "r")
    async with agent.serve() as host:
        await has_swept(host)
        result = await host.wait("r")
    assert (result.status, talk(result)) == ("cancelled", ["pay"])


async def test_a_signal_wakes_a_run_unless_it_was_cancelled(store, runs):
    @sp.tool(resumable=True)
    async def collect(ctx: sp.ToolContext):
        """Waits for the money."""
        return await ctx.wait_for("paid")

    async with chat_agent(store, collect).serve() as host:
        for run_id in ("r", "stopped"):
            await host.send(run_id, "collect")
            assert (await host.wait(run_id)).status == "suspended"
        assert await runs.cancel("stopped") == "cancelled"
        for run_id in ("stopped", "r"):
            await runs.signal(run_id, "paid", "yes")
        assert (await host.wait("r")).text == "Done."
        assert talk(await host.wait("stopped")) == ["collect"]


async def test_a_host_leaves_the_runs_of_other_agents_and_those_never_sent(store, runs):
    gate = Gate()
    async with doomed(store, lambda via: chat_agent(via, before=gate, name="a")) as host:
        await host.send("r", "hello")
        await gate.reached()
    await chat_agent(store, name="b").run("hello", run_id="plain")
    await runs.follow_up("plain", "more")
    async with chat_agent(store, name="b").serve() as host:
        await has_swept(host)
    assert talk(await runs.result("r")) == ["hello"]
    assert talk(await runs.result("plain")) == ["hello", "Re: hello"]
