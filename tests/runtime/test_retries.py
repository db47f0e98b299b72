"""Model calls that fail or stall, and are made again."""

from types import SimpleNamespace

import anyio
import pytest

import safepoint as sp
from safepoint.testing import ScriptedModel, call
from tests.support.runs import outcomes, resume, rule, said, until

pytestmark = rule("E4")

DOWN = ConnectionError("down")


def in_turn(*replies, name="first"):
    """Notes in `times` when each attempt is made."""
    left = list(replies)

    def reply(request):
        model.times.append(anyio.current_time())
        return left.pop(0)

    model = ScriptedModel(reply, name=name)
    model.times = []
    return model


def limited(seconds):
    error = RuntimeError("rate limit")
    error.status_code = 429
    error.response = SimpleNamespace(status_code=429, headers={"retry-after": str(seconds)})
    return error


@pytest.fixture
def play(on_virtual_clock):
    """Runs the agent, and gives its result or its error, and its events."""

    def play(agent):
        async def main():
            async with agent.start("Go.", run_id="r") as run:
                events = [event async for event in run.events(children=True)]
                try:
                    return await run.wait(), events
                except Exception as error:
                    return error, events

        return on_virtual_clock(main)

    return play


def test_a_failed_reply_is_withdrawn_and_none_of_its_calls_runs(play, effects):
    model = in_turn(["Half", call("pay"), sp.Usage(7, 1), DOWN], DOWN, ["Whole.", sp.Usage(7, 2)])
    result, events = play(sp.Agent(model, tools=[effects.tool("pay")], retry=sp.Retry()))
    assert (said(result.messages, "assistant"), said(result.messages)) == (["Whole."], ["Go."])
    assert (effects, result.usage.input_tokens) == ({}, 14)
    assert events[:2] == [sp.TextDelta("Half"), sp.ReplyDiscarded("Half", (), "ConnectionError")]
    first, second, third = model.times
    assert 0.75 <= second - first <= 1 and 1.5 <= third - second <= 2


def test_the_last_attempts_error_is_raised_and_its_text_kept(play, on_virtual_clock):
    last = ConnectionError("still down")
    agent = sp.Agent(in_turn(["One", DOWN], ["Two", last]), retry=sp.Retry(attempts=2))
    assert play(agent)[0] is last
    stored = on_virtual_clock(lambda: agent.runs.result("r"))
    assert (said(stored.messages, "assistant"), stored.error) == (["Two"], "ConnectionError")


def test_a_model_that_yields_a_wrong_item_is_not_retried(play):
    model = in_turn([7], "Never.")
    assert "yielded int" in str(play(sp.Agent(model, retry=sp.Retry()))[0])


def test_an_error_that_will_recur_is_not_retried(play):
    bug, other = TypeError("a bug"), in_turn("Never.", name="other")
    assert play(sp.Agent(in_turn(bug), retry=sp.Retry(fallback=[other])))[0] is bug
    assert not other.requests


@rule("K6", "S4")
def test_a_fallback_serves_one_call_at_its_own_price(play, effects):
    own = in_turn([sp.Opaque("own", 1), call("a")], DOWN, DOWN, ["Done.", sp.Usage(0, 0)])
    other = in_turn([sp.Opaque("other", 2), call("a"), sp.Usage(10**6, 0)], name="other")
    costs, prices = [], {"first": sp.Price(input=0, output=0), "other": sp.Price(input=3, output=0)}
    hooks = [sp.Budget(cost=9, prices=prices), lambda progress: costs.append(progress.cost)]
    retry = sp.Retry(attempts=2, fallback=[other])
    result, _ = play(sp.Agent(own, tools=[effects.tool("a")], retry=retry, stop_hooks=hooks))
    assert (result.text, costs[-1], other.times) == ("Done.", 3, own.times[2:3])

    def opaque(request):
        return [p.data for m in request.messages for p in m.content if isinstance(p, sp.Opaque)]

    assert (opaque(other.requests[0]), opaque(own.requests[-1])) == ([], [1])


def test_retry_after_is_honoured_or_else_the_model_is_given_up(play):
    own, other = in_turn(limited(40), limited(3600)), in_turn("Done.", name="other")
    assert play(sp.Agent(own, retry=sp.Retry(attempts=5, fallback=[other])))[0].text == "Done."
    assert [time - own.times[0] for time in (*own.times, *other.times)] == [0, 40, 40]


def test_only_content_puts_a_stall_off(play):
    async def pause():
        await anyio.sleep(6)

    empty = [pause, "", pause, sp.Usage(1, 0), pause, "Late."]
    slow = [pause, sp.ThinkingDelta("Hm."), pause, "In ", pause, "time."]
    model = in_turn(empty, slow)
    result, _ = play(sp.Agent(model, retry=sp.Retry(stall=10, backoff=0)))
    assert (result.text, model.times[1] - model.times[0]) == ("In time.", 10)


@rule("S4")
def test_every_attempt_counts_for_the_hooks(play):
    model = in_turn(*[DOWN] * 9)
    result, _ = play(sp.Agent(model, retry=sp.Retry(attempts=9), stop_hooks=[sp.MaxCalls(2)]))
    assert (result.suspension.reason, len(model.requests)) == ("hook", 2)


@pytest.mark.parametrize("mode", list(sp.Mode.__members__.values()))
def test_the_backoff_is_a_safe_point(on_virtual_clock, mode):
    async def main():
        agent = sp.Agent(in_turn(DOWN, "Done."), retry=sp.Retry(backoff=50))
        began = anyio.current_time()
        async with agent.start("Go.", run_id="r") as run:
            await until(run, sp.ReplyDiscarded)
            assert await run.cancel(mode).wait() == "cancelled"
        return anyio.current_time() - began, (await resume(agent)).text

    assert on_virtual_clock(main) == (0, "Done.")


def test_a_sub_agent_retries_as_its_parent_does(play):
    child = sp.Agent(in_turn(["Half", DOWN], "Found.")).as_tool("child", "Finds.")
    model = ScriptedModel([call("child", task="Find."), "Done."])
    result, events = play(sp.Agent(model, tools=[child], retry=sp.Retry()))
    assert outcomes(result.messages) == ["ok"]
    assert sp.ReplyDiscarded("Half", ("child-1",), "ConnectionError") in events


def test_a_child_that_is_stopped_and_started_again_gets_no_more_attempts(on_virtual_clock):
    failing = in_turn(*[DOWN] * 9)
    worker = sp.Agent(failing, retry=sp.Retry(attempts=2, backoff=50))
    replies = [call("worker", task="Find."), "Started.", call("wait_for_children"), "Done."]
    tools = [worker.as_tool("worker", "Finds.", background=True)]

    async def main():
        store = sp.MemoryStore()
        agent, write = sp.Agent(ScriptedModel(replies), tools=tools, store=store), store.append

        async def write_after_a_follow_up(claim, batch):
            if batch.status == "completed":
                store.append = write
                await agent.runs.follow_up("r", "And?")
            return await write(claim, batch)

        store.append = write_after_a_follow_up
        return await agent.run("Go.", run_id="r")

    assert (on_virtual_clock(main).text, len(failing.requests)) == ("Done.", 2)
