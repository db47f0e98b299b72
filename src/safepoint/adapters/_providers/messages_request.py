"""Writes a history for the Messages protocol.

Besides the server's own blocks, a reply may hold two opaque parts that are no blocks: a "tool_use"
with the `caller` of the call before it, and a "container" in which the server's code waits.
"""

import re
from collections.abc import Iterator, Sequence

from safepoint._messages import Media, Message, Opaque, Text, ToolCall, ToolResult
from safepoint.adapters._providers import jsontext
from safepoint.adapters._providers.files import PDF, base64_of, parts_of
from safepoint.adapters._providers.history import Writer
from safepoint.adapters._providers.jsontext import Json
from safepoint.machines.call import Outcome

PROVIDER = "anthropic"

_THINKING = ("thinking", "redacted_thinking")
_NOT_BEFORE_A_FALLBACK = (*_THINKING, "connector_text")


class MessagesWriter(Writer):
    provider = PROVIDER
    call_id = re.compile(r"[a-zA-Z0-9_-]{1,64}")

    def __init__(self) -> None:
        self._open: set[str] = set()
        """The calls of the server's own tools that have no result yet."""
        self._abandoned: set[str] = set()
        """Those that will never get one. The server refuses a history that has them."""
        self._sent: set[str] = set()
        self._container: str | None = None
        self._ends_on_a_reply = False

    def look_ahead(self, messages: Sequence[Message]) -> bool:
        before = len(self._abandoned)
        for message in messages:
            if message.role == "user":
                self._abandon()
            for part in message.content:
                if isinstance(part, Opaque) and part.provider == PROVIDER:
                    if part.data["type"] == "fallback":
                        self._abandon()
                    elif _is_a_server_call(part.data):
                        self._open.add(part.data["id"])
                    self._open.discard(part.data.get("tool_use_id"))
        return len(self._abandoned) > before

    def _abandon(self) -> None:
        self._abandoned |= self._open
        self._open.clear()

    def entries(self, message: Message) -> Iterator[Json]:
        self._ends_on_a_reply = message.role == "assistant"
        blocks: list[Json] = []
        for part in message.content:
            if isinstance(part, Opaque):
                self._add_opaque(blocks, part.data)
            elif isinstance(part, Text) and part.text.strip():
                blocks.append({"type": "text", "text": part.text})
            elif isinstance(part, Media) and message.role == "user":
                blocks.append(_file(part))
            elif isinstance(part, ToolCall):
                value = jsontext.parse(part.arguments)
                blocks.append(
                    {"type": "tool_use", "id": part.id, "name": part.name, "input": value}
                )
            elif isinstance(part, ToolResult):
                blocks.append(_result(part))
        if message.role != "assistant":
            yield {"role": "user", "content": blocks or [{"type": "text", "text": "(empty)"}]}
            return
        while blocks and blocks[-1]["type"] in _THINKING:  # a message may not end on thinking
            blocks.pop()
        if blocks:
            yield {"role": "assistant", "content": blocks}

    def _add_opaque(self, blocks: list[Json], data: Json) -> None:
        kind = data["type"]
        if kind == "container":
            self._container = data["id"]
        elif kind == "tool_use":
            after_its_call = blocks and blocks[-1]["type"] == "tool_use"
            if after_its_call and data["caller"].get("tool_id") in self._sent:
                blocks[-1]["caller"] = data["caller"]
        elif _is_a_server_call(data):
            caller = (data.get("caller") or {}).get("tool_id")
            if data["id"] not in self._abandoned and (not caller or caller in self._sent):
                self._sent.add(data["id"])
                blocks.append(data)
        elif "tool_use_id" not in data or data["tool_use_id"] in self._sent:
            if kind == "fallback":
                blocks[:] = [b for b in blocks if b["type"] not in _NOT_BEFORE_A_FALLBACK]
            blocks.append(data)

    def is_thinking(self, data: Json) -> bool:
        return data["type"] in _THINKING

    def absorb(self, last: Json, entry: Json) -> bool:
        """Roles alternate, and all the results of a reply go into the one message after it."""
        if last["role"] != entry["role"]:
            return False
        last["content"] += entry["content"]
        return True

    def fields(self) -> Json:
        # Containers expire, so one is named only while the server has work in it.
        has_work = self._ends_on_a_reply or self._open & self._sent
        return {"container": self._container} if self._container and has_work else {}


def _is_a_server_call(block: Json) -> bool:
    return bool(block["type"].endswith("_tool_use") and block.get("id"))


def _result(result: ToolResult) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": result.call_id}
    if result.outcome != Outcome.OK:
        block |= {"is_error": True, "content": result.outcome.value}
    if result.media:
        block["content"] = parts_of([Text(result.text), *result.media], "text", _file)
    elif result.text.strip():
        block["content"] = result.text
    return block


def _file(file: Media) -> Json:
    source = {"type": "base64", "media_type": file.media_type, "data": base64_of(file)}
    return {"type": "document" if file.media_type == PDF else "image", "source": source}
