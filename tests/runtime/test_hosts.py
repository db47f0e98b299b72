"""A host's own limits and times, on a virtual clock."""

import logging

import anyio
import pytest

import safepoint as sp
from safepoint._api import sending
from safepoint.stores import Letter
from safepoint.stores._serving import as_serving
from safepoint.testing import ScriptedModel, call
from tests.support.hosts import Mortal, Plain, chat_agent, talk
from tests.support.runs import Hooked, outcomes, results, rule

pytestmark = rule("V2")


def test_no_more_than_max_active_run_at_once_and_the_oldest_come_first(on_virtual_clock):
    store, began = sp.MemoryStore(), []

    @sp.tool
    async def work(ctx: sp.ToolContext):
        """Takes a minute."""
        began.append((ctx.run_id, anyio.current_time() // 60))
        await anyio.sleep(60)

    async def main():
        async with chat_agent(store, work).serve(max_active=2) as host:
            for run_id in "abcde":
                await host.send(run_id, "work")
            assert [(await host.wait(run_id)).text for run_id in "abcde"] == ["Done."] * 5

    on_virtual_clock(main)
    assert sorted(began) == list(zip("abcde", [0, 0, 1, 1, 2], strict=True))


@pytest.mark.parametrize("leaving", ["plainly", "by a cancel", "by an error"])
def test_a_run_with_no_safe_point_in_time_is_interrupted_and_handed_over(
    on_virtual_clock, gate, effects, leaving
):
    agent = chat_agent(sp.MemoryStore(), effects.tool("pay", gate))

    async def leave():
        with anyio.CancelScope() as scope:
            async with agent.serve(drain=20) as host:
                await host.send("r", "pay")
                await gate.reached()
                if leaving == "by an error":
                    raise KeyError
                if leaving == "by a cancel":
                    scope.cancel()
                    await anyio.sleep_forever()

    async def main():
        try:
            await leave()
        except KeyError:
            assert leaving == "by an error"
        assert anyio.current_time() == pytest.approx(20, abs=0.5)
        async with agent.serve() as host:
            return await host.wait("r")

    result = on_virtual_clock(main)
    assert (result.text, outcomes(result.messages), effects) == ("Done.", ["unknown"], {"pay": 1})


def test_a_message_that_is_sent_after_the_block_waits_for_the_next_host(on_virtual_clock):
    agent = chat_agent(sp.MemoryStore())

    async def main():
        async with agent.serve() as host:
            pass
        await host.send("r", "hello")
        await anyio.sleep(5)
        assert (await host.runs.result("r")).status == "idle"
        async with agent.serve() as host:
            return await host.wait("r")

    assert on_virtual_clock(main).text == "Re: hello"


@pytest.mark.parametrize(
    ("verb", "status"), [("cancel", "cancelled"), ("pause", "suspended"), ("withdraw", "completed")]
)
def test_a_queued_run_that_is_stopped_or_has_lost_its_message_calls_no_model(
    on_virtual_clock, gate, verb, status
):
    agent = chat_agent(sp.MemoryStore(), before=gate)

    async def main():
        async with agent.serve(max_active=1) as host:
            await host.send("first", "hello")
            await host.send("r", "hello", id="m1")
            await gate.reached()
            await getattr(host.runs, verb)("r", *(["m1"] if verb == "withdraw" else []))
            gate.open()
            await anyio.sleep(5)
            result = await host.wait("r")
            assert result.status == status
            assert (result.suspension and result.suspension.reason) == {"pause": verb}.get(verb)
            assert (await host.runs.state("r")).round.current_round == 0
            assert gate.arrivals == 1
            await host.send("r", "again")
            return await host.wait("r")

    assert talk(on_virtual_clock(main))[-2:] == ["again", "Re: again"]


@pytest.mark.anyio
async def test_a_wait_whose_time_has_come_is_taken_up(gate):
    @sp.tool(resumable=True)
    async def nap(ctx: sp.ToolContext):
        """Sleeps."""
        await ctx.sleep(0.05)
        await gate()

    async with chat_agent(sp.MemoryStore(), nap).serve() as host:
        await host.send("r", "nap")
        await gate.reached()
        gate.open()
        assert (await host.wait("r")).text == "Done."


@pytest.mark.parametrize("is_async", [False, True])
def test_each_activation_gets_the_deps_of_its_run(on_virtual_clock, is_async):
    @sp.tool
    async def whose(ctx: sp.ToolContext):
        """Tells the deps."""
        return ctx.deps

    async def later(run_id):
        return run_id.upper()

    async def main():
        agent = chat_agent(sp.MemoryStore(), whose)
        async with agent.serve(deps=later if is_async else str.upper) as host:
            await host.send("r", "whose")
            return await host.wait("r")

    assert results(on_virtual_clock(main).messages)[0].text == "R"


def test_a_run_that_cannot_be_opened_fails_after_max_attempts_and_keeps_its_message(
    on_virtual_clock, caplog
):
    tries = []

    def deps(run_id):
        tries.append(run_id)
        if len(tries) <= 3:
            raise ConnectionError("password=secret")

    async def main():
        async with chat_agent(sp.MemoryStore(), instructions="Hi.").serve(deps=deps) as host:
            await host.send("r", "one")
            result = await host.wait("r")
            assert (result.status, result.error, len(tries)) == ("failed", "ConnectionError", 3)
            await host.send("r", "two")
            assert talk(await host.wait("r")) == ["one", "Re: one", "two", "Re: two"]
            assert (await host.runs.checkpoint("r")).instructions == "Hi."

    with caplog.at_level(logging.INFO, "safepoint"):
        on_virtual_clock(main)
    assert "'r' could not be opened (ConnectionError)" in caplog.text
    assert "secret" not in caplog.text


def test_a_host_outlives_an_outage_of_its_store(on_virtual_clock, gate, effects, caplog):
    store = Mortal(sp.MemoryStore())

    async def main():
        async with chat_agent(store, effects.tool("pay", gate)).serve() as host:
            await host.send("r", "pay")
            await gate.reached()
            await store.die()
            gate.open()
            await anyio.sleep(120)
            store.is_dead = False
            return await host.wait("r")

    assert (on_virtual_clock(main).text, effects) == ("Done.", {"pay": 1})
    assert caplog.text.count("cannot look for due runs") == 1


@pytest.mark.anyio
async def test_a_signal_does_not_undo_a_first_send_and_a_stop_that_pass_it():
    @sp.tool(resumable=True)
    async def refund(ctx: sp.ToolContext) -> None:
        await ctx.wait_for("bank")

    async def pass_it(write):
        store.before = None
        await sending.send(as_serving(store), "", "r", "follow_up", "Hello.", None, None, False)
        await as_serving(store).stop_run("r", Letter("stop", "control", b""), pauses=False)

    store = Hooked()
    agent = sp.Agent(ScriptedModel([call("refund"), "Done."]), tools=[refund], store=store)
    await agent.run("Refund.", run_id="r")
    store.before = pass_it
    await agent.runs.signal("r", "bank")
    assert await as_serving(store).due_runs("", 2**60, 1) == []


@pytest.mark.anyio
async def test_a_host_says_what_it_needs():
    agent = chat_agent(Plain(sp.MemoryStore()))
    for refused in (agent.serve, lambda: agent.start("hello", labels={"user": "u7"})):
        with pytest.raises(sp.Refused, match="Plain lacks"):
            refused()
    agent = chat_agent(sp.MemoryStore())
    for bad in ({"drain": -1}, {"max_attempts": 0}, {"max_active": 0}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            agent.serve(**bad)
    with pytest.raises(TypeError, match="function of the run's id"):
        agent.serve(deps={"db": None})
    with pytest.raises(sp.Refused, match="async with"):
        await agent.serve().send("r", "hello")
    async with agent.serve() as host:
        with pytest.raises(sp.Refused, match="one block"):
            await host.__aenter__()
