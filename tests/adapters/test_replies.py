"""From the bytes of a stream to the items of the model protocol."""

import json
from pathlib import Path

import pytest

from safepoint._errors import ModelError
from safepoint._messages import Finish, Opaque, TextDelta, ToolCall, Usage
from tests.adapters.helpers import ask, assistant, only, result, user
from tests.support.provider_server import Call, Counts, Limit, Refuse, Think
from tests.support.provider_server_wire import frame

pytestmark = pytest.mark.anyio

STREAMS = Path(__file__).parent / "streams"
PARIS = '{"city": "Paris"}'


@pytest.fixture
def anyio_backend():
    return "asyncio"  # reading is the same on both; test_runs.py covers the I/O on each


def raw(*events):
    return b"".join(map(frame, events))


def chat(*deltas, reason="tool_calls", **last):
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    return raw(*chunks, {"choices": [{"index": 0, "finish_reason": reason}], **last})


def fragment(index, call_id, name, arguments):
    function = {"name": name, "arguments": arguments}
    return {"tool_calls": [{"index": index, "id": call_id, "function": function}]}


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
    assert only(Usage, items) == [Usage(*counts[:2], cache_read_tokens=counts[2])]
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
    assert only(Usage, await ask(model)) == [
        Usage(100, 40, cache_read_tokens=60, cache_write_tokens=25, reasoning_tokens=30)
    ]


async def test_reasoning_that_is_counted_in_the_total_alone_is_output(server, connect):
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 50}
    server.script(chat({"content": "Hi"}, reason="stop", usage=usage))
    assert only(Usage, await ask(connect("chat"))) == [Usage(10, 40)]


async def test_parallel_calls_come_whole_and_in_order(server, model):
    server.script(["Both.", Call("a", {"n": 1}, id="x"), Call("b", "", id="y")])
    assert [item for item in await ask(model) if not isinstance(item, Usage)] == [
        TextDelta("Both."),
        ToolCall("x", "a", '{"n": 1}'),
        ToolCall("y", "b", ""),
        Finish("tool_calls"),
    ]


@pytest.mark.parametrize(
    ("fragments", "calls"),
    [
        pytest.param(
            [(0, "x", "a", ""), (0, "y", "a", "")], [("x", "a", ""), ("y", "a", "")], id="index 0"
        ),
        pytest.param(
            [(None, None, "a", "{}"), (None, None, "a", "{"), (None, None, None, "}")],
            [("", "a", "{}"), ("", "a", "{}")],
            id="no index and no id",
        ),
        pytest.param(
            [(0, "x", "a", "{}"), (0, "x", "b", "{}")],
            [("x", "a", "{}"), ("x", "b", "{}")],
            id="one index and one id",
        ),
        pytest.param(
            [(0, "x", "a", '{"k":'), (0, "x", "a", "{}"), (0, "x", "a", "}")],
            [("x", "a", '{"k":{}}')],
            id="id and name in every fragment",
        ),
        pytest.param(
            [(0, "x", "a", "{"), (0, "y", None, "}")], [("x", "a", "{}")], id="an id a fragment"
        ),
        pytest.param(
            [(0, "x", "a", "{"), (1, "y", "b", "["), (0, None, None, "}"), (1, None, None, "]")],
            [("x", "a", "{}"), ("y", "b", "[]")],
            id="interleaved",
        ),
        pytest.param(
            [(0, "x", "get_", ""), (0, None, "time", "{}")],
            [("x", "get_time", "{}")],
            id="a name in pieces",
        ),
        pytest.param([(0, "x", "a", {"k": 1})], [("x", "a", '{"k": 1}')], id="an object"),
    ],
)
async def test_chat_calls_from_careless_servers(server, connect, fragments, calls):
    server.script(chat(*(fragment(*f) for f in fragments), reason="stop"))
    assert await ask(connect("chat")) == [*(ToolCall(*c) for c in calls), Finish("tool_calls")]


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
    assert await ask(model) == [TextDelta("I can't help."), Usage(10, 5), Finish("refusal")]
    assert await ask(model) == [TextDelta("No."), Usage(10, 5), Finish("refusal")]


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
            raw({"type": "message_delta", "delta": {"stop_reason": "pause_turn"}})
            + raw({"type": "message_stop"}),
            "pause_turn",
        ),
    ],
)
async def test_a_final_event_that_reports_a_failure_is_an_error(server, model, body, message):
    server.script(body)
    with pytest.raises(ModelError, match=message):
        await ask(model)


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
    assert await ask(connect("messages")) == [Finish("stop")]


async def test_any_text_arrives_as_it_was_sent(server, model):
    pieces = ["\x00", "\ud83d", "é\u2028", "\n\ndata: [DONE]\n\n", json.dumps({"error": 1})]
    server.script(pieces)
    assert [delta.text for delta in only(TextDelta, await ask(model))] == pieces
