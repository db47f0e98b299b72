"""The Chat Completions protocol, with the habits of the servers that imitate it."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from safepoint._messages import Message, ModelItem, Opaque, ToolCall, ToolResult
from safepoint.adapters._history import Dialect, Json
from safepoint.adapters._reply import Reply, openai_usage

PROVIDER = "openai"

_REASONS = {
    "content_filter": "refusal",
    "function_call": "tool_calls",
    "model_length": "length",
    "abort": "error",
    "insufficient_system_resource": "error",
}
_REASONING_FIELDS = ("reasoning_content", "reasoning")


def dialect(model: str) -> Dialect:
    return Dialect(re.compile(r"[!-~]{1,40}"), partial(_items, model), _absorb)


def _items(model: str, message: Message) -> Iterator[Json]:
    if message.role == "user":
        yield {"role": "user", "content": message.text}
    elif message.role == "assistant":
        yield from _assistant(model, message)
    else:
        for part in message.content:
            if isinstance(part, ToolResult):
                yield {"role": "tool", "tool_call_id": part.call_id, "content": part.text}


def _assistant(model: str, message: Message) -> Iterator[Json]:
    item: Json = {"role": "assistant", "content": message.text or None}
    if calls := message.tool_calls:
        item["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in calls
        ]
        for part in message.content:
            # Many servers share this provider's name, and one refuses another's fields.
            if (
                isinstance(part, Opaque)
                and part.provider == PROVIDER
                and part.data["model"] == model
            ):
                item.update(part.data["message"])
                for call, extra in zip(item["tool_calls"], part.data["calls"], strict=False):
                    call.update(extra)
    if calls or message.text.strip():
        yield item


def _absorb(last: Json, item: Json) -> bool:
    """Many chat templates refuse two user messages in a row."""
    if last["role"] == item["role"] == "user":
        last["content"] += "\n\n" + item["content"]
        return True
    return False


@dataclass(slots=True)
class _Call:
    index: int | None
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)

    def is_whole(self) -> bool:
        try:
            json.loads("".join(self.pieces))
        except (ValueError, RecursionError):
            return False
        return True

    def ends_before(self, call_id: str, name: str, arguments: str) -> bool:
        """Whether a fragment under this call's index opens another call."""
        if call_id and self.id and call_id != self.id:
            return bool(name) or self.is_whole()
        if name and self.name and name != self.name:
            return bool(call_id or self.pieces)  # else it is the rest of the name
        return arguments.lstrip().startswith("{") and self.is_whole()


class ChatReply(Reply):
    def __init__(self, model: str) -> None:
        super().__init__()
        self._model = model
        self._calls: list[_Call] = []
        self._reasoning: dict[str, list[str]] = {}
        self._refused = False

    def read(self, event: Json) -> Sequence[ModelItem]:
        if usage := event.get("usage"):
            self.usage = openai_usage(usage, "prompt_tokens", "completion_tokens")
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                return self._read_choice(choice)
        return ()

    def end(self) -> Iterator[ModelItem]:
        for call in self._calls:
            self.part(ToolCall(call.id, call.name, "".join(call.pieces)))
        extras = [call.extra for call in self._calls]
        # Servers that think between calls want that back with the calls; a final answer needs none.
        if self._calls and (self._reasoning or any(extras)):
            fields = {name: "".join(pieces) for name, pieces in self._reasoning.items()}
            self.part(Opaque(PROVIDER, {"model": self._model, "message": fields, "calls": extras}))
        return super().end()

    def _read_choice(self, choice: Json) -> Sequence[ModelItem]:
        delta = choice.get("delta") or {}
        text = delta.get("content")
        if refusal := delta.get("refusal"):
            self._refused = True
            text = (text or "") + refusal
        for name in _REASONING_FIELDS:
            if isinstance(thought := delta.get(name), str):
                self._reasoning.setdefault(name, []).append(thought)
        for fragment in delta.get("tool_calls") or ():
            self._read_fragment(fragment)
        if reason := choice.get("finish_reason"):
            self.reason = "refusal" if self._refused else _REASONS.get(reason, reason)
            self.explanation = reason
        return self.text(text)

    def _read_fragment(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        index, call_id = fragment.get("index"), fragment.get("id") or ""
        name, arguments = function.get("name") or "", function.get("arguments") or ""
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments)
        candidates = [call for call in self._calls if index is None or call.index == index]
        candidates = [call for call in candidates if call.id == call_id != ""] or candidates
        if candidates and not candidates[-1].ends_before(call_id, name, arguments):
            call = candidates[-1]
            if name != call.name:
                call.name += name
        else:
            same_tool = candidates[-1].name if candidates and arguments else ""
            call = _Call(index, name=name or same_tool)
            self._calls.append(call)
        call.id = call.id or str(call_id)
        if arguments:
            call.pieces.append(arguments)
        if signature := fragment.get("extra_content"):
            call.extra["extra_content"] = signature
