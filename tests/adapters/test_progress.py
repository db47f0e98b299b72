"""What an adapter does for a caller that retries, and watches for stalls, itself."""

import anthropic
import openai
import pytest

from safepoint._errors import ModelError
from safepoint._failures import on_content
from tests.adapters.helpers import ask, fragment, raw
from tests.support.provider_server import KEY, Status

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def count_content(model, error):
    seen = []
    token = on_content.set(lambda: seen.append(None))
    try:
        with pytest.raises(error):
            await ask(model)
    finally:
        on_content.reset(token)
    return len(seen)


async def test_the_sdk_does_not_retry_even_on_a_client_that_was_given(server, model, protocol):
    sdk = anthropic.AsyncAnthropic if protocol == "messages" else openai.AsyncOpenAI
    errors = (openai.RateLimitError, anthropic.RateLimitError)
    server.default = Status(429)
    async with sdk(base_url=server.url, api_key=KEY, max_retries=1) as client:
        given = type(model)("scripted", client=client)
        await count_content(model, errors)
        await count_content(given, errors)
        assert len(server.requests) == 2
        with pytest.raises(errors):
            await ask(given)
        assert len(server.requests) == 4


def chunk(delta):
    return {"choices": [{"index": 0, "delta": delta}]}


def start(index, kind, **fields):
    block = {"type": kind, **fields}
    return {"type": "content_block_start", "index": index, "content_block": block}


def delta(index, kind, **fields):
    fields["type"] = f"{kind}_delta"
    return {"type": "content_block_delta", "index": index, "delta": fields}


def event(kind, **fields):
    return {"type": f"response.{kind}", "output_index": 0, **fields}


# For each protocol: events that are content and yield nothing, and then events that are none.
EVENTS = {
    "chat": (
        [
            chunk({"reasoning_details": [{"type": "reasoning.encrypted", "data": "x"}]}),
            chunk({"executed_tools": [{"type": "search"}]}),
            chunk(fragment(0, "a", "look", "")),
            chunk(fragment(0, None, None, '{"a"')),
            chunk({"tool_calls": [{"index": 0, "extra_content": {"google": {}}}]}),
        ],
        [
            {"choices": []},
            {"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 0}},
            chunk({"role": "assistant", "content": "", "reasoning": "", "tool_calls": []}),
            chunk({"reasoning_details": [{"type": "reasoning.text", "text": ""}]}),
            chunk(fragment(0, "a", "look", "")),
        ],
    ),
    "messages": (
        [
            start(0, "thinking"),
            delta(0, "signature", signature="x"),
            start(1, "server_tool_use", id="s"),
            delta(1, "input_json", partial_json="{"),
            start(2, "tool_use", id="a", name="look"),
            delta(2, "input_json", partial_json="{"),
            delta(3, "text", text="Held behind the call."),
        ],
        [
            {"type": "ping"},
            start(4, "text", text=""),
            delta(4, "text", text=""),
            delta(0, "thinking", thinking=""),
            delta(0, "signature", signature=""),
            delta(1, "input_json", partial_json=""),
            delta(2, "input_json", partial_json=""),
        ],
    ),
    "responses": (
        [
            event("web_search_call.searching"),
            event("code_interpreter_call_code.delta", delta="1"),
            event("output_item.added", item={"type": "function_call", "name": "look"}),
            event("function_call_arguments.delta", delta="{"),
            event("output_item.done", item={"type": "function_call", "name": "look"}),
            event("output_text.delta", delta="Held behind the call."),
        ],
        [
            {"type": "keepalive"},
            event("in_progress"),
            event("queued"),
            event("output_item.added", item={"type": "message"}),
            event("content_part.added"),
            event("output_text.delta", delta=""),
            event("reasoning_text.delta", delta=""),
            event("function_call_arguments.delta", delta=""),
            event("code_interpreter_call_code.delta", delta=""),
        ],
    ),
}


async def test_content_that_yields_no_item_is_reported_and_nothing_else(server, model, protocol):
    content, idle = EVENTS[protocol]
    server.script(raw(*content), raw(*content, *idle) + b": keep-alive\n\n")
    assert [await count_content(model, ModelError) for _ in range(2)] == [len(content)] * 2
