"""What each adapter costs beside its bare SDK, for a chunk and for a request with a long history.

Run: python benchmarks/adapters.py [--json]

Replies come from an in-process HTTP transport, so no socket is opened and the figures are the
client's CPU time alone. Rivals take turns, and each figure is a median.
"""

import json
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial

import anthropic
import anyio
import httpx2
import openai

from safepoint._messages import Message, Request, Text, ToolCall, ToolResult
from safepoint.adapters.anthropic import AnthropicMessages
from safepoint.adapters.openai import OpenAIChat, OpenAIResponses

CHUNKS = 2000
ROUNDS = 1000
REPEATS = 9
ENDPOINT = {"base_url": "http://127.0.0.1:1", "api_key": "dummy"}


def chat_events(chunks: int) -> list[dict]:
    def chunk(delta: dict, reason: str | None) -> dict:
        head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

    return [chunk({"content": " word"}, None)] * chunks + [chunk({}, "stop")]


def responses_events(chunks: int) -> list[dict]:
    delta = {"type": "response.output_text.delta", "delta": " word", "item_id": "m", "logprobs": []}
    delta |= {"content_index": 0, "output_index": 0, "sequence_number": 1}
    return [delta] * chunks + [{"type": "response.completed", "response": {"output": []}}]


def messages_events(chunks: int) -> list[dict]:
    delta = {"type": "content_block_delta", "index": 0}
    delta["delta"] = {"type": "text_delta", "text": " word"}
    return [delta] * chunks + [{"type": "message_stop"}]


CASES = [
    (OpenAIChat, openai.AsyncOpenAI, lambda sdk: sdk.chat.completions, chat_events),
    (OpenAIResponses, openai.AsyncOpenAI, lambda sdk: sdk.responses, responses_events),
    (AnthropicMessages, anthropic.AsyncAnthropic, lambda sdk: sdk.messages, messages_events),
]


class Canned:
    """Answers every request with the same events, and keeps the last request's body."""

    def __init__(self, events: list[dict]) -> None:
        self.reply = "".join(
            (f"event: {e['type']}\n" if "type" in e else "") + f"data: {json.dumps(e)}\n\n"
            for e in events
        ).encode()
        self.sent = b""

    def __call__(self, request: httpx2.Request) -> httpx2.Response:
        self.sent = request.content
        headers = {"content-type": "text/event-stream"}
        return httpx2.Response(200, headers=headers, content=self.reply)


def history(rounds: int) -> list[Message]:
    messages = [Message("user", [Text("Look them all up.")])]
    for n in range(rounds):
        messages.append(Message("assistant", [ToolCall(f"call_{n}", "look", f'{{"n": {n}}}')]))
        messages.append(Message("tool", [ToolResult(f"call_{n}", "look", "x" * 200)]))
    return messages


async def medians(**rivals: Callable[[], Awaitable[object]]) -> dict[str, float]:
    """Seconds of CPU for each rival, after one turn that is not counted."""
    samples: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(REPEATS + 1):
        for name, rival in rivals.items():
            start = time.process_time()
            await rival()
            samples[name].append(time.process_time() - start)
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


async def through_adapter(model, messages: list[Message]) -> None:
    async for _ in model.stream(Request("Be brief.", (), messages)):
        pass


async def through_sdk(resource, body: dict) -> None:
    async with await resource.create(**body) as stream:
        async for _ in stream:
            pass


async def measure(adapter, sdk_class, resource_of, events_of) -> dict[str, float]:
    async def prepare(chunks: int, messages: list[Message]):
        canned = Canned(events_of(chunks))
        http_client = httpx2.AsyncClient(transport=httpx2.MockTransport(canned))
        sdk = sdk_class(**ENDPOINT, http_client=http_client)
        await through_adapter(adapter("m", client=sdk), messages)
        return sdk, json.loads(canned.sent)

    short = history(0)
    sdk, body = await prepare(CHUNKS, short)
    chunk = await medians(
        adapter=partial(through_adapter, adapter("m", client=sdk), short),
        sdk=partial(through_sdk, resource_of(sdk), body),
    )

    growing = history(ROUNDS + REPEATS)
    lengths = iter(range(2 * ROUNDS + 1, len(growing) + 1, 2))
    long = growing[: 2 * ROUNDS + 1]
    sdk, body = await prepare(1, long)
    model = adapter("m", client=sdk)

    async def encode() -> None:
        json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()

    request = await medians(
        adapter=lambda: through_adapter(model, growing[: next(lengths)]),  # a round more each time
        first=lambda: through_adapter(adapter("m", client=sdk), long),
        sdk=partial(through_sdk, resource_of(sdk), body),
        json=encode,
    )
    return {
        **{f"chunk_{name}_us": seconds / CHUNKS * 1e6 for name, seconds in chunk.items()},
        **{f"request_{name}_ms": seconds * 1e3 for name, seconds in request.items()},
        "request_to_json": request["adapter"] / request["json"],
    }


async def main() -> None:
    results = {case[0].__name__: await measure(*case) for case in CASES}
    if "--json" in sys.argv:
        print(json.dumps(results))
        return
    rows = {
        "chunk_adapter_us": "A chunk through the adapter, µs",
        "chunk_sdk_us": "  through the bare SDK, µs",
        "request_adapter_ms": f"A request of {ROUNDS} rounds, ms",
        "request_first_ms": "  the first after a resume, ms",
        "request_sdk_ms": "  through the bare SDK, ms",
        "request_json_ms": "  json.dumps of its body, ms",
        "request_to_json": "  adapter / json.dumps",
    }
    print(" " * 34, *(f"{name:>18}" for name in results))
    for key, label in rows.items():
        print(f"{label:<34}", *(f"{figures[key]:>18.2f}" for figures in results.values()))


if __name__ == "__main__":
    anyio.run(main)
