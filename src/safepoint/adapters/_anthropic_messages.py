"""The Messages protocol."""

import json
import re
from collections.abc import Iterator, Sequence

from safepoint._messages import Message, ModelItem, Opaque, Text, ToolCall, ToolResult, Usage
from safepoint.adapters._history import Dialect, Json, parse_arguments
from safepoint.adapters._reply import Reply
from safepoint.machines.call import Outcome

PROVIDER = "anthropic"

_THINKING = ("thinking", "redacted_thinking")
_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "error",
    "schema_enforcement_failed": "error",
}


def _items(message: Message) -> Iterator[Json]:
    blocks = list(_blocks(message))
    if message.role != "assistant":
        yield {"role": "user", "content": blocks or [{"type": "text", "text": "(empty)"}]}
        return
    while blocks and blocks[-1]["type"] in _THINKING:  # a message may not end on thinking
        blocks.pop()
    if blocks:
        yield {"role": "assistant", "content": blocks}


def _blocks(message: Message) -> Iterator[Json]:
    for part in message.content:
        if isinstance(part, Text) and part.text.strip():
            yield {"type": "text", "text": part.text}
        elif isinstance(part, ToolCall):
            arguments = parse_arguments(part.arguments)
            yield {"type": "tool_use", "id": part.id, "name": part.name, "input": arguments}
        elif isinstance(part, ToolResult):
            block: Json = {"type": "tool_result", "tool_use_id": part.call_id}
            if part.outcome != Outcome.OK:
                block |= {"is_error": True, "content": part.outcome.value}
            if part.text.strip():
                block["content"] = part.text
            yield block
        elif (
            isinstance(part, Opaque)
            and part.provider == PROVIDER
            # A cut may have parted the call of one of the server's own tools from its result.
            and (not message.partial or part.data["type"] in _THINKING)
        ):
            yield part.data


def _absorb(last: Json, item: Json) -> bool:
    """Roles alternate, and all the results of a reply go into the one message after it."""
    if last["role"] != item["role"]:
        return False
    last["content"] += item["content"]
    return True


DIALECT = Dialect(re.compile(r"[a-zA-Z0-9_-]{1,64}"), _items, _absorb)


class MessagesReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._open: dict[int, tuple[Json, list[str]]] = {}
        """Each unfinished block, with the pieces of its thinking or its input."""
        self._counts: Json = {}
        self._stop_reason = "end_turn"

    def read(self, event: Json) -> Sequence[ModelItem]:
        kind = event.get("type")
        if kind == "content_block_delta":
            delta = event["delta"]
            if delta["type"] == "text_delta":
                return self.text(delta["text"])
            if delta["type"] == "signature_delta":
                self._open[event["index"]][0]["signature"] = delta["signature"]
            elif piece := delta.get("partial_json") or delta.get("thinking"):
                self._open[event["index"]][1].append(piece)
        elif kind == "content_block_start":
            block = event["content_block"]
            if block["type"] == "text":
                return self.text(block.get("text"))
            self._open[event["index"]] = (block, [])
        elif kind == "content_block_stop":
            if event["index"] in self._open:
                return self._read_block(*self._open.pop(event["index"]))
        elif kind == "message_start":
            self._count(event["message"].get("usage"))
        elif kind == "message_delta":
            self._read_ending(event)
        elif kind == "message_stop":
            self.reason = _REASONS.get(self._stop_reason, self._stop_reason)
            for block, pieces in self._open.values():
                if block["type"] == "tool_use":  # the token limit may leave it without its stop
                    self._read_block(block, pieces)
        return ()

    def _read_block(self, block: Json, pieces: list[str]) -> Sequence[ModelItem]:
        text = "".join(pieces)
        if block["type"] == "tool_use":
            if not text and block.get("input"):
                text = json.dumps(block["input"])
            return self.part(ToolCall(block.get("id") or "", block.get("name") or "", text))
        if block["type"] == "thinking":
            if not block.get("signature"):
                return ()
            block["thinking"] = (block.get("thinking") or "") + text
        elif text:
            try:
                block["input"] = parse_arguments(text)
            except ValueError:  # the token limit cut the call of one of the server's own tools
                return ()
        return self.part(Opaque(PROVIDER, block))

    def _count(self, usage: Json | None) -> None:
        """Counts are cumulative, and a later event may leave some out."""
        self._counts |= {name: n for name, n in (usage or {}).items() if n is not None}

    def _read_ending(self, event: Json) -> None:
        delta = event["delta"]
        self._stop_reason = delta.get("stop_reason") or self._stop_reason
        details = delta.get("stop_details") or {}
        self.explanation = details.get("explanation") or details.get("category") or ""
        if _REASONS.get(self._stop_reason) == "error":
            self.explanation = self._stop_reason
        if event.get("usage"):
            self._count(event["usage"])
            counts = self._counts
            read = counts.get("cache_read_input_tokens", 0)
            written = counts.get("cache_creation_input_tokens", 0)
            self.usage = Usage(
                counts.get("input_tokens", 0) + read + written,
                counts.get("output_tokens", 0),
                cache_read_tokens=read,
                cache_write_tokens=written,
                reasoning_tokens=counts.get("output_tokens_details", {}).get("thinking_tokens")
                or 0,
            )
