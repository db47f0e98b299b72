"""Whole runs on each protocol, against a server that refuses any history its provider would."""

import json

import anthropic
import anyio
import anyio.to_thread
import openai
import pytest

import safepoint as sp
from tests.support.provider_server import (
    PROTOCOLS,
    Call,
    Counts,
    Drop,
    ErrorEvent,
    Limit,
    Refuse,
    Stall,
    Status,
    Think,
)

pytestmark = pytest.mark.anyio


@pytest.fixture
def looked():
    return []


@pytest.fixture
def make_agent(looked):
    store = sp.MemoryStore()

    @sp.tool
    async def look(city: str = "nowhere") -> str:
        """Look at a city."""
        looked.append(city)
        return f"Saw {city}."

    return lambda model: sp.Agent(model, tools=[look], store=store)


@pytest.fixture
def agent(make_agent, model):
    return make_agent(model)


async def resume(agent, prompt=None, **options):
    async with agent.resume("r", prompt=prompt, **options) as run:
        return await run.wait()


async def cancel_after(agent, text, run_id="r"):
    """Starts a run, and cancels it once that much of its text has come."""
    async with agent.start("Go", run_id=run_id) as run:
        seen = ""
        async for event in run:
            if isinstance(event, sp.TextDelta) and (seen := seen + event.text) == text:
                run.cancel()
        return await run.wait()


def sent(server):
    return json.dumps(server.requests[-1].history, ensure_ascii=False)


def outcomes(result):
    return [message.content[0].outcome for message in result.messages if message.role == "tool"]


async def test_thinking_and_parallel_calls_go_back_as_the_provider_demands(
    server, agent, protocol, looked
):
    calls = Call("look", {"city": "Oslo"}), Call("look", {"city": "Rome"})
    server.script(
        [Think("First."), "Looking.", Think("Then.", redacted=True), *calls],
        [Think("Again."), Call("look")],
        [Think("Last."), "Done."],
        "Bye.",
    )
    result = await agent.run("Go", run_id="r")
    assert (result.text, sorted(looked)) == ("Done.", ["Oslo", "Rome", "nowhere"])
    assert result.usage == sp.Usage(30, 15)
    assert (await resume(agent, "More")).text == "Bye."
    assert "First." in sent(server) and "Again." in sent(server)
    assert sent(server).count("sealed-") == (0 if protocol == "chat" else 4)


async def test_a_cancel_keeps_the_words_hangs_up_and_counts_an_estimate(server, agent):
    words = ["One ", "two ", "three ", "four ", "five ", "six "]
    server.script([Call("look"), Counts(1000, 500)], [*words, Stall()], "Seven.")
    result = await cancel_after(agent, "".join(words))
    await anyio.to_thread.run_sync(server.wait_for_disconnects, 1)
    assert (result.status, result.messages[-1].partial) == ("cancelled", True)
    assert result.usage.estimated
    assert result.usage.input_tokens > 1000 and 500 < result.usage.output_tokens < 520
    assert (await resume(agent)).text == "Seven."
    assert "one two three four five six" in sent(server).lower()


@pytest.mark.parametrize("count", [10, pytest.param(200, marks=pytest.mark.slow)])
async def test_cancelled_streams_in_a_row_all_hang_up(server, agent, count):
    server.script(*(["word", Stall()] for _ in range(count)), "Still here.")
    for number in range(count):
        assert (await cancel_after(agent, "word", f"r{number}")).status == "cancelled"
    assert (await agent.run("Go")).text == "Still here."
    await anyio.to_thread.run_sync(server.wait_for_disconnects, count)


async def test_a_cancel_drops_the_chunks_that_are_already_buffered(server, agent):
    server.script([*["word "] * 5000, Stall()])
    async with agent.start("Go") as run:
        async for event in run:
            if isinstance(event, sp.TextDelta):
                run.cancel()
        assert 0 < (await run.wait()).messages[-1].text.count("word") < 5000


@pytest.mark.parametrize("signed", [False, True], ids=["in the block", "in the signature"])
async def test_thinking_that_a_cancel_cut_is_not_sent_back(server, agent, signed):
    server.script(["So.", Think("Secret", then=Stall(), signed=signed)], "Done.")
    await cancel_after(agent, "So.")
    assert (await resume(agent)).text == "Done."
    assert "So." in sent(server) and "Secret" not in sent(server)


@pytest.mark.parametrize(
    ("steps", "goes_back_on"),
    [
        ([Think("Kept", then=Drop())], ()),
        ([Think("Kept"), Drop()], ()),
        ([Think("Kept"), "So", Drop()], ("messages",)),
        ([Think("Kept"), Call("look", then=Drop())], ()),
        ([Think("Kept"), Call("look"), Drop()], ()),
        ([Think("Kept"), Call("look"), "So", Think(), Drop()], ("messages",)),
        ([Think("Kept"), "So", Think(), Call("look"), Drop()], ("messages", "responses")),
    ],
)
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_thinking_goes_back_after_a_cut_only_where_that_is_allowed(
    server, agent, protocol, looked, steps, goes_back_on
):
    server.script(steps, "Done.")
    with pytest.raises((openai.APIConnectionError, anthropic.APIConnectionError)):
        await agent.run("Go", run_id="r")
    assert (await resume(agent)).text == "Done."
    assert ("Kept" in sent(server)) == (protocol in goes_back_on)
    assert ("So" in sent(server)) == ("So" in steps)
    assert not looked


async def test_two_calls_under_index_zero_are_two_calls(server, make_agent, connect, looked):
    server.script([Call("look", {"city": city}, index=0) for city in ("Oslo", "Rome")], "Done.")
    await make_agent(connect("chat")).run("Go")
    assert sorted(looked) == ["Oslo", "Rome"]


async def test_missing_and_repeated_ids_are_repaired(server, agent, looked):
    calls = [Call("look", {"city": str(n)}, id=i) for n, i in enumerate(["", "", "same", "same"])]
    server.script(calls, Call("look", id="same"), "Done.")
    assert outcomes(await agent.run("Go")) == [sp.Outcome.OK] * 5
    assert sorted(looked) == ["0", "1", "2", "3", "nowhere"]


async def test_empty_arguments_mean_an_empty_object(server, agent, looked):
    server.script(Call("look", ""), "Done.")
    result = await agent.run("Go")
    assert (looked, result.messages[1].tool_calls[0].arguments) == (["nowhere"], "{}")


@pytest.mark.parametrize(
    "steps",
    [[Call("look", '{"city": "Os'), Limit()], [Call("look", ""), Limit()], [Call("no.such tool")]],
    ids=["cut arguments", "cut before the arguments", "unknown name"],
)
async def test_a_broken_call_does_not_run_and_the_run_goes_on(server, agent, looked, steps):
    server.script([Think(), *steps], "Done.")
    result = await agent.run("Go")
    assert (result.text, outcomes(result), looked) == ("Done.", [sp.Outcome.FAILED], [])


async def test_a_lone_surrogate_is_replaced_on_the_wire_only(server, agent):
    server.script(["a\ud83d", Call("look", {"city": "\udc00"})], "Done.")
    result = await agent.run("b\ud83d\x00")
    assert [m.text for m in result.messages[:3]] == ["b\ud83d\x00", "a\ud83d", "Saw \udc00."]
    assert sent(server).count("\ufffd") == 4


@pytest.mark.parametrize("second", PROTOCOLS)
async def test_a_run_resumes_on_another_provider(
    server, make_agent, connect, agent, protocol, second, looked
):
    odd_id = "functions.look:0" if protocol == "chat" else "x" * 60
    server.script([Think(), "Looking.", Call("look", id=odd_id)], [Think(), "So", Stall()], "Done.")
    await cancel_after(agent, "Looking.So")
    other = connect(second, "other")
    assert (await resume(make_agent(other), model=other)).text == "Done."
    assert (server.requests[-1].protocol, looked) == (second, ["nowhere"])
    assert "Saw nowhere." in sent(server)
    assert ("sealed-" in sent(server)) == (second == protocol != "chat")


FAULTS = {
    "rate limit": ([Status(429, "Slow down")] * 3, "RateLimitError", "Slow down"),
    "overloaded": ([Status(529, "Busy")] * 3, "InternalServerError OverloadedError", "Busy"),
    "too long": ([Status(400, "prompt is too long")], "BadRequestError", "too long"),
    "dropped": ([["Half", Drop()]], "APIConnectionError", "Connection (error|to .* failed)"),
    "no final event": ([["Half", Drop(clean=True)]], "ModelError", "ended before"),
    "error event": ([["Half", ErrorEvent("Oops")]], "APIError APIStatusError ModelError", "Oops"),
    "wordless refusal": ([[Refuse()]], "ModelError", "refused"),
}


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_fault_is_raised_as_itself_and_the_run_resumes(server, agent, looked, fault):
    replies, kinds, words = FAULTS[fault]
    server.script(Call("look"), *replies, "Done.")
    with pytest.raises((openai.APIError, anthropic.APIError, sp.ModelError), match=words) as caught:
        await agent.run("Go", run_id="r")
    assert type(caught.value).__name__ in kinds.split()
    assert ((await resume(agent)).text, looked) == ("Done.", ["nowhere"])
    assert ("Half" in sent(server)) == ("Half" in repr(replies))


async def test_a_passing_rate_limit_is_retried_by_the_sdk(server, agent):
    server.script(Status(429), "Done.")
    assert (await agent.run("Go")).text == "Done."


@pytest.mark.parametrize(
    ("steps", "text"), [([], ""), ([" \n"], ""), ([Think()], ""), ([Refuse("No.")], "No.")]
)
async def test_an_empty_reply_or_a_refusal_is_a_result(server, agent, steps, text):
    server.script(steps, "Done.")
    result = await agent.run("Go", run_id="r")
    assert (result.status, result.text.strip()) == ("completed", text)
    assert (await resume(agent, "Try again")).text == "Done."
