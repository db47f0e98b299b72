"""Retries, stalls, overflow, media and thinking, through a whole agent on each protocol."""

import asyncio
import json

import anthropic
import openai
import pytest

import safepoint as sp
from safepoint.adapters._providers.reader import Reader
from tests.adapters.helpers import ask, chat, only
from tests.support.provider_server import PROTOCOLS, Call, ErrorEvent, Status, Think, Trickle

pytestmark = pytest.mark.anyio

IMAGE, PDF = sp.Media(b"an image", "image/png"), sp.Media(b"%PDF-1.7", "application/pdf")


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def look(size: int = 1) -> list:
    return ["Seen." * size, PDF]


async def events_of(agent):
    async with agent.start("Go") as run:
        return [event async for event in run], await run.wait()


async def test_a_rate_limit_costs_exactly_the_attempts(server, model):
    server.default = Status(429, headers={"Retry-After": "0.01"})
    with pytest.raises((openai.RateLimitError, anthropic.RateLimitError)):
        await sp.Agent(model, retry=sp.Retry(attempts=4, backoff=0)).run("Go")
    assert len(server.requests) == 4


async def test_a_fallback_takes_over_in_a_tool_loop_if_the_wait_is_too_long(
    server, model, connect, protocol
):
    other = PROTOCOLS[PROTOCOLS.index(protocol) - 1]
    later = Status(429, headers={"Retry-After": "3600"})
    server.script([Think(), Call("look")], later, [Think(), Call("look")], "Done.")
    agent = sp.Agent(model, tools=[look], retry=sp.Retry(fallback=[connect(other, "other")]))
    assert (await agent.run("Go")).text == "Done."
    assert [seen.protocol for seen in server.requests] == [protocol, protocol, other, protocol]


@pytest.mark.parametrize("alive", [True, False], ids=["arguments", "keep-alives"])
async def test_only_content_puts_off_a_stall(server, model, monkeypatch, alive):
    """The loop's clock jumps ten minutes when the client has read each piece."""
    loop, skipped = asyncio.get_running_loop(), 0
    clock, read = loop.time, Reader.read

    def read_slowly(reader, event, size):
        nonlocal skipped
        items = read(reader, event, size)
        if "tick" in event:
            skipped += 600
            loop.call_later(0.001, trickle.wanted.release)  # after the timers that are now due
        return items

    monkeypatch.setattr(loop, "time", lambda: clock() + skipped)
    monkeypatch.setattr(Reader, "read", read_slowly)
    model._options["timeout"] = None
    trickle = Trickle(4, is_content=alive)
    server.script(Call("look", then=trickle), "Done.")
    agent = sp.Agent(model, tools=[look], retry=sp.Retry(stall=1000, backoff=0))
    result = await agent.run("Go")
    assert (result.text, len(server.requests)) == ("Done.", 2)
    assert any(message.tool_calls for message in result.messages) == alive


@pytest.mark.parametrize(
    "refusal",
    [Status(400, "prompt is too long"), ErrorEvent("No.", "context_length_exceeded")],
    ids=["400", "in the stream"],
)
async def test_a_run_recovers_from_an_overflow_at_the_price_of_one_refusal(server, model, refusal):
    server.objection = lambda seen: len(json.dumps(seen.body)) > 50_000 and refusal
    server.script([Think(), Call("look", {"size": 20_000})], "Done.")
    result = await sp.Agent(model, tools=[look]).run("Go")
    assert (result.text, len(server.requests)) == ("Done.", 3)


async def test_the_files_of_a_prompt_and_of_a_result_reach_the_server(server, model):
    server.script(Call("look"), "Done.")
    await sp.Agent(model, tools=[look]).run([IMAGE])
    assert server.requests[-1].files == [(one.media_type, one.data) for one in (IMAGE, PDF)]


async def test_a_refused_file_stays_out_after_a_resume(server, connect, protocol):
    server.objection = lambda seen: ("image/png", IMAGE.data) in seen.files and "Invalid image."
    server.script(Call("look"), "One.", "Two.")
    store = sp.MemoryStore()
    await sp.Agent(connect(protocol), tools=[look], store=store).run(["See", IMAGE], run_id="r")
    result = await sp.Agent(connect(protocol), tools=[look], store=store).resume("r", "More")
    assert (len(server.refusals), len(server.requests[-1].files)) == (1, 1)
    assert IMAGE in result.messages[0].content


async def test_thinking_reaches_the_reader_and_is_no_text(server, model):
    server.script([Think("Hm."), Think(""), Call("look")], [Think("So."), "Done."])
    events, result = await events_of(sp.Agent(model, tools=[look]))
    deltas = only(sp.ThinkingDelta | sp.TextDelta, events)
    assert deltas == [sp.ThinkingDelta("Hm."), sp.ThinkingDelta("So."), sp.TextDelta("Done.")]
    assert result.text == "Done." and "Hm." in json.dumps(server.requests[-1].history)


async def test_each_form_of_thinking_in_chat_is_handed_on_once(server, connect):
    def detail(kind, text):
        return {"type": f"reasoning.{kind}", kind: text}

    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "c"}]}]
    deltas = [
        {"reasoning": "a", "reasoning_content": "a"},
        {"reasoning": "b", "reasoning_details": [detail("text", "b")]},
        {"content": parts},
        {"reasoning_details": [detail("summary", "d"), detail("text", "e")]},
    ]
    server.script(chat(*deltas, {"content": "Done."}, reason="stop"))
    thoughts = only(sp.ThinkingDelta, await ask(connect("chat")))
    assert [thought.text for thought in thoughts] == ["a", "b", "c", "de"]
