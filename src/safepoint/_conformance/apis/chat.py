"""OpenAI's Chat Completions."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from safepoint._conformance.apis import common
from safepoint._conformance.apis.common import Json, Piece, Reply, Request, ToolCall
from safepoint._conformance.cases import Place
from safepoint._conformance.history import Message

_USAGE = {
    "prompt_tokens": common.INPUT_TOKENS,
    "completion_tokens": common.OUTPUT_TOKENS,
    "total_tokens": common.INPUT_TOKENS + common.OUTPUT_TOKENS,
}


class ChatCompletions:
    title = "Chat Completions"

    def read(self, body: Json, number: int) -> Request:
        messages = [_read_message(message) for message in body["messages"]]
        functions = [tool["function"] for tool in body.get("tools") or () if "function" in tool]
        tools = {function["name"]: function.get("parameters") for function in functions}
        return Request(common.history_of(messages), tools)

    def whole(self, reply: Reply) -> Json:
        message: Json = {"role": "assistant", "content": reply.text}
        if reply.calls:
            message["tool_calls"] = [_call(call, call.arguments) for call in reply.calls]
        choice = {"index": 0, "message": message, "finish_reason": _finish(reply)}
        return _envelope(reply, "chat.completion", [choice]) | {"usage": _USAGE}

    def stream(self, reply: Reply) -> Iterator[Piece]:
        yield _delta(reply, {"role": "assistant", "content": ""})
        yield _delta(reply, {"content": reply.opening})
        yield Place.IN_TEXT
        yield _delta(reply, {"content": reply.rest})
        for index, call in enumerate(reply.calls):
            yield _delta(reply, {"tool_calls": [{"index": index} | _call(call, "")]})
            yield from common.in_two(reply, call, partial(_arguments, reply, index))

    def ending(self, reply: Reply) -> bytes:
        usage = _envelope(reply, "chat.completion.chunk", []) | {"usage": _USAGE}
        last = _delta(reply, {}, _finish(reply))
        return last + common.event(usage, named=False) + b"data: [DONE]\n\n"

    def error_event(self, reply: Reply, message: str) -> bytes:
        return common.event({"error": common.error_body(500, message)["error"]}, named=False)


def _read_message(message: Any) -> Message:
    calls = tuple(
        common.read_call(call["id"], call["function"].get("name"), call["function"]["arguments"])
        for call in message.get("tool_calls") or ()
    )
    text, result_of = common.text_of(message.get("content")), message.get("tool_call_id")
    return Message(str(message["role"]), text, calls, None if result_of is None else str(result_of))


def _finish(reply: Reply) -> str:
    return "tool_calls" if reply.calls else "stop"


def _call(call: ToolCall, arguments: str) -> Json:
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _arguments(reply: Reply, index: int, piece: str) -> bytes:
    return _delta(reply, {"tool_calls": [{"index": index, "function": {"arguments": piece}}]})


def _delta(reply: Reply, delta: Json, finish: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return common.event(_envelope(reply, "chat.completion.chunk", [choice]), named=False)


def _envelope(reply: Reply, kind: str, choices: list[Json]) -> Json:
    id = f"chatcmpl-{reply.number}"
    return {"id": id, "object": kind, "created": 1, "model": common.MODEL_NAME, "choices": choices}
