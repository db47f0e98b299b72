"""OpenAI's Responses, with the server's memory of responses and items."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from safepoint._conformance.apis import common
from safepoint._conformance.apis.common import Json, NotStored, Piece, Reply, Request, ToolCall
from safepoint._conformance.cases import Place
from safepoint._conformance.history import Message

_USAGE = {
    "input_tokens": common.INPUT_TOKENS,
    "input_tokens_details": {"cached_tokens": 0},
    "output_tokens": common.OUTPUT_TOKENS,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": common.INPUT_TOKENS + common.OUTPUT_TOKENS,
}


class Responses:
    title = "Responses"

    def __init__(self) -> None:
        self._inputs: dict[int, list[Any]] = {}
        self._stored: dict[str, list[Any]] = {}
        """The items that an id stands for: a finished item, or a response and all before it."""
        self._sequences: dict[int, Iterator[int]] = defaultdict(itertools.count)

    def read(self, body: Json, number: int) -> Request:
        given = body.get("input", [])
        previous = body.get("previous_response_id")
        items = [*self._recall(previous)] if previous else []
        for item in [{"role": "user", "content": given}] if isinstance(given, str) else given:
            is_reference = item.get("type") == "item_reference" or item.keys() == {"id"}
            items += self._recall(item["id"]) if is_reference else [item]
        self._inputs[number] = items
        messages = common.join_replies(filter(None, map(_read_item, items)))
        tools = {t["name"]: t.get("parameters") for t in body.get("tools") or () if "name" in t}
        return Request(common.history_of(messages, common.text_of(body.get("instructions"))), tools)

    def whole(self, reply: Reply) -> Json:
        output = [_message(reply), *map(_call, reply.calls)]
        response: Json = _response(reply, "completed") | {"output": output, "usage": _USAGE}
        self._stored |= {item["id"]: [item] for item in output}
        self._stored[response["id"]] = self._inputs[reply.number] + output
        return response

    def stream(self, reply: Reply) -> Iterator[Piece]:
        send = partial(self._event, reply)
        message, begun = _message(reply), {"status": "in_progress"}
        [part] = message["content"]
        in_text = partial(send, item_id=message["id"], output_index=0, content_index=0)
        yield send("created", response=_response(reply, "in_progress"))
        yield send("output_item.added", output_index=0, item=message | begun | {"content": []})
        yield in_text("content_part.added", part=part | {"text": ""})
        yield in_text("output_text.delta", delta=reply.opening, logprobs=[])
        yield Place.IN_TEXT
        yield in_text("output_text.delta", delta=reply.rest, logprobs=[])
        yield in_text("output_text.done", text=reply.text, logprobs=[])
        yield in_text("content_part.done", part=part)
        yield self._done(reply, 0, message)
        for index, call in enumerate(reply.calls, 1):
            item = _call(call)
            yield send(
                "output_item.added", output_index=index, item=item | begun | {"arguments": ""}
            )
            yield from common.in_two(reply, call, partial(self._arguments, reply, index, item))
            where = {"item_id": item["id"], "output_index": index, "name": call.name}
            yield send("function_call_arguments.done", **where, arguments=call.arguments)
            yield self._done(reply, index, item)

    def ending(self, reply: Reply) -> bytes:
        return self._event(reply, "completed", response=self.whole(reply))

    def error_event(self, reply: Reply, message: str) -> bytes:
        error = {"code": "server_error", "message": message}
        return self._event(reply, "failed", response=_response(reply, "failed") | {"error": error})

    def _recall(self, id: str) -> list[Any]:
        if id not in self._stored:
            raise NotStored(f"{id!r:.80} was not found; only finished responses and items are kept")
        return self._stored[id]

    def _arguments(self, reply: Reply, index: int, item: Json, piece: str) -> bytes:
        where = {"item_id": item["id"], "output_index": index}
        return self._event(reply, "function_call_arguments.delta", **where, delta=piece)

    def _done(self, reply: Reply, index: int, item: Json) -> bytes:
        self._stored[item["id"]] = [item]
        return self._event(reply, "output_item.done", output_index=index, item=item)

    def _event(self, reply: Reply, kind: str, **fields: Any) -> bytes:
        number = next(self._sequences[reply.number])
        return common.event({"type": f"response.{kind}", "sequence_number": number, **fields})


def _read_item(item: Any) -> Message | None:
    match item.get("type", "message"):
        case "message":
            return Message(str(item["role"]), common.text_of(item.get("content")))
        case "function_call":
            call = common.read_call(item["call_id"], item.get("name"), item["arguments"])
            return Message("assistant", "", (call,))
        case "function_call_output":
            return Message("tool", common.text_of(item["output"]), result_of=str(item["call_id"]))
    return None


def _response(reply: Reply, status: str) -> Json:
    return {
        "id": f"resp_{reply.number}",
        "object": "response",
        "created_at": 1,
        "model": common.MODEL_NAME,
        "status": status,
        "error": None,
        "incomplete_details": None,
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


def _message(reply: Reply) -> Json:
    return {
        "type": "message",
        "id": f"msg_{reply.number}",
        "role": "assistant",
        "status": "completed",
        "content": [{"type": "output_text", "text": reply.text, "annotations": []}],
    }


def _call(call: ToolCall) -> Json:
    return {
        "type": "function_call",
        "id": f"fc_{call.id}",
        "call_id": call.id,
        "name": call.name,
        "arguments": call.arguments,
        "status": "completed",
    }
