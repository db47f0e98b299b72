"""From the bytes of a stream to the items of the model protocol."""

import json
from pathlib import Path

import pytest

from safepoint._errors import ModelError
from safepoint._messages import Finish, Opaque, TextDelta, ThinkingDelta, ToolCall, Usage
from tests.adapters.helpers import (
    DONE,
    answer,
    ask,
    assistant,
    chat,
    fragment,
    only,
    raw,
    result,
    user,
)
from tests.support.provider_server import Block, Call, Counts, Limit, Refuse, Think

pytestmark = pytest.mark.anyio

STREAMS = Path(__file__).parent / "streams"
USED = {"prompt_tokens": 9, "completion_tokens": 2}
PARIS = '{"city": "Paris"}'


@pytest.fixture
def anyio_backend():
    return "asyncio"  # reading is the same on both; test_runs.py covers the I/O on each


@pytest.mark.parametrize(
    ("capture", "start", "arguments", "counts", "reason"),
    [
        ("chat_text", "The capital of France", [], (16, 30, 10), "length"),
        ("chat_tool", "", [PARIS], (206, 31, 203), "tool_calls"),
        ("chat_tool_truncated", "", [PARIS[:-1]], (206, 23, 205), "length"),
        ("messages_tool", "", [PARIS], (206, 31, 205), "tool_calls"),
        ("messages_text_truncated", "<tools>", [], (143, 80, 142), "length"),
        ("responses_tool", "", [PARIS], (206, 31, 205), "tool_calls"),
        ("responses_text_truncated", "<tools>", [], (143, 80, 142), "length"),
    ],
)
async def test_streams_captured_from_llama_server(
    server, connect, capture, start, arguments, counts, reason
):
    server.script((STREAMS / f"{capture}.sse").read_bytes())
    items = await ask(connect(capture.split("_")[0], settings={"max_output_tokens": 80}))
    text = "".join(delta.text for delta in only(TextDelta, items))
    assert text.startswith(start) and bool(text) == bool(start)
    assert [(c.name, c.arguments) for c in only(ToolCall, items)] == [
        ("get_weather", text) for text in arguments
    ]
    assert only(Usage, items)[-1] == Usage(*counts[:2], cache_read_tokens=counts[2])
    assert items[-1] == Finish(reason)


async def test_a_stream_cut_anywhere_before_its_final_event_is_an_error(server, model, protocol):
    capture = (STREAMS / f"{protocol}_tool.sse").read_bytes()
    final = {"chat": b'reason":"tool_calls', "responses": b"response.completed"}
    end = capture.index(b"\n\n", capture.index(final.get(protocol, b"message_stop")))
    for cut in (*range(0, end, 173), end):
        server.script(capture[:cut])
        with pytest.raises(ModelError, match="ended before the reply did"):
            await ask(model)


async def test_tokens_are_counted_alike(server, model):
    server.script(["Hi", Counts(100, 40, read=60, written=25, reasoning=30)])
    assert only(Usage, await ask(model))[-1] == Usage(
        100, 40, cache_read_tokens=60, cache_write_tokens=25, reasoning_tokens=30
    )


async def test_reasoning_that_is_counted_in_the_total_alone_is_output(server, connect):
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 50}
    server.script(chat({"content": "Hi"}, reason="stop", usage=usage))
    assert only(Usage, await ask(connect("chat"))) == [Usage(10, 40)]


async def test_parallel_calls_come_whole_and_in_order(server, model):
    server.script(["Both.", Call("a", {"n": 1}, id="x"), Call("b", "", id="y")])
    assert await answer(model) == [
        TextDelta("Both."),
        ToolCall("x", "a", '{"n": 1}'),
        ToolCall("y", "b", ""),
        Finish("tool_calls"),
    ]


async def test_a_thought_signature_goes_back_to_its_own_model_alone(server, connect):
    delta = fragment(0, "x", "look", "{}")
    delta["tool_calls"][0]["extra_content"] = signature = {"google": {"thought_signature": "s"}}
    server.script(chat(delta), "Done.", "Done.")
    model = connect("chat")
    history = user("Go"), assistant(*(await ask(model))[:-1]), result("x")
    await ask(model, *history)
    await ask(connect("chat", "another"), *history)
    same, another = (seen.history[1]["tool_calls"][0] for seen in server.requests[1:])
    assert same == another | {"extra_content": signature}
    assert "extra_content" not in another


async def test_a_refusal_in_words_is_the_answer_and_its_calls_are_dropped(server, model):
    server.script(["I can't help.", Call("look", ""), Refuse()], Refuse("No."))
    assert await answer(model) == [TextDelta("I can't help."), Finish("refusal")]
    assert await answer(model) == [TextDelta("No."), Finish("refusal")]


@pytest.mark.parametrize(
    ("steps", "message"), [([Refuse()], "refused to answer"), ([Think(), Limit()], "token limit")]
)
async def test_an_ending_with_nothing_to_show_is_an_error(server, model, steps, message):
    server.script(steps)
    with pytest.raises(ModelError, match=message):
        await ask(model)


@pytest.mark.parametrize(
    ("protocol", "body", "message"),
    [
        ("chat", chat({"content": "Hi"}, reason="abort"), "abort"),
        (
            "responses",
            raw({"type": "response.failed", "response": {"error": {"message": "Too long."}}}),
            "Too long",
        ),
        (
            "messages",
            raw({"type": "message_delta", "delta": {"stop_reason": "server_timeout"}})
            + raw({"type": "message_stop"}),
            "server_timeout",
        ),
        ("chat", chat({"content": "Hi"}, reason="network_error", usage=USED) + DONE, "network"),
        ("chat", chat({"content": "Hi"}, reason="error") + chat(reason="stop"), r"\(error"),
        ("chat", chat({"content": "Hi"}, reason="MALFORMED_FUNCTION_CALL") + DONE, "MALFORMED"),
        (
            "responses",
            raw({"type": "response.completed", "response": {"status": "cancelled"}}),
            "cancelled",
        ),
    ],
)
async def test_a_final_event_that_reports_a_failure_is_an_error(server, model, body, message):
    server.script(body)
    with pytest.raises(ModelError, match=message):
        await ask(model)


@pytest.mark.rule("H7")
@pytest.mark.parametrize("reason", [None, "stop", "EOS", "a_new_word"])
@pytest.mark.parametrize("usage", [None, USED])
@pytest.mark.parametrize("done", [b"", DONE])
async def test_a_chat_stream_is_whole_by_its_reason_or_by_usage_and_done(
    server, connect, reason, usage, done
):
    server.script(chat({"content": "Hi"}, reason=reason, usage=usage) + done)
    if reason in ("stop", "EOS") or (usage and done):
        items = await ask(connect("chat"))
        assert items[-1] == Finish("a_new_word" if reason == "a_new_word" else "stop")
        assert only(Usage, items)[-1:] == ([Usage(9, 2)] if usage else [])
    else:
        with pytest.raises(ModelError, match="ended before"):
            await ask(connect("chat"))


async def test_a_call_that_opens_after_the_finish_reason_needs_an_end_of_its_own(server, connect):
    first, second = fragment(0, "x", "a", "{}"), fragment(1, "y", "b", "")
    server.script(chat(first) + chat(second, reason=None))
    with pytest.raises(ModelError, match="ended before"):
        await ask(connect("chat"))


async def test_content_as_a_list_gives_its_text_apart_from_its_thinking(server, connect):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    deltas = [thinking], [thinking, {"type": "text", "text": "1"}], "44"
    server.script(chat(*({"content": content} for content in deltas), reason="stop"))
    assert await answer(connect("chat")) == [
        *[ThinkingDelta("Hm.")] * 2,
        TextDelta("1"),
        TextDelta("44"),
        Finish("stop"),
    ]


async def test_reasoning_details_go_back_in_whole_blocks(server, connect):
    def text(**fields):
        return {"type": "reasoning.text", "index": 0, **fields}

    sealed = {"type": "reasoning.encrypted", "index": 0, "data": "d"}
    pieces = [text(text="A", signature=""), text(text="b"), text(signature="s1")]
    pieces += [text(text="C"), text(signature="s2"), sealed, sealed]
    deltas = [{"reasoning_details": [piece]} for piece in pieces]
    server.script(chat(*deltas, fragment(0, "x", "look", "{}")), "Done.")
    model = connect("chat")
    await ask(model, user("Go"), assistant(*(await answer(model))[:-1]), result("x"))
    assert server.requests[1].history[1]["reasoning_details"] == [
        text(text="Ab", signature="s1"),
        text(text="C", signature="s2"),
        sealed,
    ]


async def test_a_call_of_the_servers_code_goes_back_with_its_caller_and_container(server, connect):
    code = {"type": "server_tool_use", "id": "s", "name": "code_execution", "input": {}}
    call = {"type": "tool_use", "id": "x", "name": "look", "input": {"n": 1}}
    call["caller"] = {"type": "code_execution_20250825", "tool_id": "s"}
    whole = {"content": [call], "container": {"id": "box"}, "stop_reason": "tool_use"}
    server.script(
        Block(code), raw({"type": "message_start", "message": whole}, {"type": "message_stop"})
    )
    server.default = "Done."
    model = connect("messages")
    parts = (await answer(model))[:-1] + (await answer(model))[:-1]
    assert only(ToolCall, parts) == [ToolCall("x", "look", '{"n": 1}')]
    history = user("Go"), assistant(*parts), result("x")
    await ask(model, *history)
    await ask(model, *history, user("Stop that."))
    waiting, abandoned = server.requests[2:]
    assert (waiting.history[1]["content"], waiting.body["container"]) == ([code, call], "box")
    del call["caller"]
    assert abandoned.history[1]["content"] == [call] and "container" not in abandoned.body


async def test_a_call_of_the_servers_program_and_its_result_name_their_caller(server, connect):
    caller = {"type": "program", "caller_id": "p"}
    call = {"type": "function_call", "call_id": "x", "name": "look", "arguments": "{}"}
    response = {"output": [call | {"caller": caller}]}
    server.script(raw({"type": "response.completed", "response": response}), "Done.")
    model = connect("responses")
    await ask(model, user("Go"), assistant(*(await answer(model))[:-1]), result("x"))
    assert [item["caller"] for item in server.requests[1].history[1:]] == [caller] * 2


async def test_a_responses_stream_that_has_only_its_final_event(server, connect):
    message = {"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}
    server.script(raw({"type": "response.completed", "response": {"output": [message]}}))
    assert await ask(connect("responses")) == [TextDelta("Hi"), Finish("stop")]


@pytest.mark.parametrize("data", [b"{not json", b"[1]", b"null"])
async def test_an_unreadable_event_is_a_model_error(server, model, data):
    server.script(b"event: x\ndata: " + data + b"\n\n")
    with pytest.raises(ModelError, match="cannot read"):
        await ask(model)


async def test_responses_items_that_never_came_in_pieces(server, connect):
    message = {"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}
    call = {"type": "function_call", "call_id": "x", "name": "look", "arguments": '{"ci'}
    server.script(
        raw(
            {"type": "response.output_item.done", "item": message},
            {"type": "response.incomplete", "response": {"output": [message, call]}},
        )
    )
    assert await ask(connect("responses")) == [
        TextDelta("Hi"),
        ToolCall("x", "look", '{"ci'),
        Finish("length"),
    ]


async def test_a_phase_goes_back_and_reasoning_that_nobody_kept_does_not(server, connect):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": []}
    message = {"type": "message", "id": "msg_1", "phase": "commentary", "content": [{"text": "Hi"}]}
    done = [{"type": "response.output_item.done", "item": item} for item in (reasoning, message)]
    server.script(raw(*done, {"type": "response.completed", "response": {}}), "Done.")
    model = connect("responses")
    await ask(model, user("Go"), assistant("Hi", *only(Opaque, await ask(model))), user("On"))
    assert server.requests[1].history[1:-1] == [
        {"type": "message", "role": "assistant", "content": "Hi", "phase": "commentary"}
    ]


async def test_thinking_without_a_signature_is_not_kept(server, connect):
    block = {"type": "thinking", "thinking": "Hm.", "signature": ""}
    server.script(
        raw(
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_stop"},
        )
    )
    assert await answer(connect("messages")) == [ThinkingDelta("Hm."), Finish("stop")]


async def test_any_text_arrives_as_it_was_sent(server, model):
    pieces = ["\x00", "\ud83d", "é\u2028", "\n\ndata: [DONE]\n\n", json.dumps({"error": 1})]
    server.script(pieces)
    assert [delta.text for delta in only(TextDelta, await ask(model))] == pieces
