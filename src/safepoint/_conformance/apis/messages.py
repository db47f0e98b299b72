"""Anthropic's Messages."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from safepoint._conformance.apis import common
from safepoint._conformance.apis.common import Json, Piece, Reply, Request, ToolCall, event
from safepoint._conformance.cases import Place
from safepoint._conformance.history import Message, past_call


class AnthropicMessages:
    title = "Anthropic Messages"

    def read(self, body: Json, number: int) -> Request:
        messages = common.join_replies(m for turn in body["messages"] for m in _read_turn(turn))
        tools = {tool["name"]: tool.get("input_schema") for tool in body.get("tools") or ()}
        return Request(common.history_of(messages, common.text_of(body.get("system"))), tools)

    def whole(self, reply: Reply) -> Json:
        calls = [_call(call, json.loads(call.arguments)) for call in reply.calls]
        content = [{"type": "text", "text": reply.text}, *calls]
        return _message(reply, common.OUTPUT_TOKENS) | {"content": content} | _stop(reply)

    def stream(self, reply: Reply) -> Iterator[Piece]:
        yield event({"type": "message_start", "message": _message(reply, 1)})
        yield _block("start", 0, content_block={"type": "text", "text": ""})
        yield _block("delta", 0, delta={"type": "text_delta", "text": reply.opening})
        yield Place.IN_TEXT
        yield _block("delta", 0, delta={"type": "text_delta", "text": reply.rest})
        yield _block("stop", 0)
        for index, call in enumerate(reply.calls, 1):
            yield _block("start", index, content_block=_call(call, {}))
            yield from common.in_two(reply, call, partial(_arguments, index))
            yield _block("stop", index)

    def ending(self, reply: Reply) -> bytes:
        usage = {"output_tokens": common.OUTPUT_TOKENS}
        last = event({"type": "message_delta", "delta": _stop(reply), "usage": usage})
        return last + event({"type": "message_stop"})

    def error_event(self, reply: Reply, message: str) -> bytes:
        return event(common.error_body(500, message))


def _read_turn(turn: Any) -> Iterator[Message]:
    """A message for each block, so that a result which follows text is seen to be out of place."""
    role, content = str(turn["role"]), turn["content"]
    if isinstance(content, str) or not content:
        yield Message(role, content or "")
        return
    for block in content:
        if block["type"] == "tool_result":
            text = common.text_of(block.get("content"))
            yield Message("tool", text, result_of=str(block["tool_use_id"]))
        elif block["type"] == "tool_use":
            call = past_call(block["id"], block.get("name"), block["input"])
            yield Message(role, "", (call._replace(is_json=isinstance(block["input"], dict)),))
        elif block["type"] == "text":
            yield Message(role, common.text_of(block["text"]))


def _message(reply: Reply, output_tokens: int) -> Json:
    return {
        "id": f"msg_{reply.number}",
        "type": "message",
        "role": "assistant",
        "model": common.MODEL_NAME,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {"input_tokens": common.INPUT_TOKENS, "output_tokens": output_tokens},
    }


def _stop(reply: Reply) -> Json:
    return {"stop_reason": "tool_use" if reply.calls else "end_turn", "stop_sequence": None}


def _call(call: ToolCall, arguments: Json) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def _arguments(index: int, piece: str) -> bytes:
    return _block("delta", index, delta={"type": "input_json_delta", "partial_json": piece})


def _block(what: str, index: int, **fields: Json) -> bytes:
    return event({"type": f"content_block_{what}", "index": index, **fields})
