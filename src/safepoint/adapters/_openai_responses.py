"""The Responses protocol.

A reasoning item may go back only together with the item that followed it, under that item's id.
So a finished text or call is followed in the reply by a *label*: an `Opaque` with its id. Where a
cut stream left no label, the reasoning before it stays out of the request.
"""

import re
from collections.abc import Iterator, Sequence

from safepoint._messages import Message, ModelItem, Opaque, Text, ToolCall, ToolResult
from safepoint.adapters._history import Dialect, Json
from safepoint.adapters._reply import Reply, openai_usage

PROVIDER = "openai-responses"

_LABELLED = ("message", "function_call")
_TEXT_EVENTS = ("response.output_text.delta", "response.refusal.delta")
_FINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def _items(message: Message) -> Iterator[Json]:
    if message.role == "user":
        yield {"role": "user", "content": message.text}
    elif message.role == "assistant":
        yield from _assistant(message)
    else:
        for part in message.content:
            if isinstance(part, ToolResult):
                yield {"type": "function_call_output", "call_id": part.call_id, "output": part.text}


DIALECT = Dialect(re.compile(r"[!-~]{1,64}"), _items)


def _outputs(message: Message) -> Iterator[tuple[Json | None, Json | None]]:
    """The reply's items, each with its label. Either may have been lost to a cut."""
    item: Json | None = None
    for part in message.content:
        if isinstance(part, Opaque) and part.provider != PROVIDER:
            continue
        if isinstance(part, Opaque) and item and item["type"] == part.data["type"]:
            yield item, part.data
            item = None
            continue
        if item:
            yield item, None
            item = None
        if isinstance(part, Opaque):
            yield (None if part.data["type"] in _LABELLED else part.data), {}
        elif isinstance(part, ToolCall):
            item = {"type": "function_call", "call_id": part.id}
            item |= {"name": part.name, "arguments": part.arguments}
        elif isinstance(part, Text) and part.text.strip():
            item = {"type": "message", "role": "assistant", "content": part.text}
    if item:
        yield item, None


def _assistant(message: Message) -> Iterator[Json]:
    waiting: list[Json] = []  # reasoning whose following item has not been seen yet
    reasoned = False  # an id may go back only after the reasoning that it came with
    for item, label in _outputs(message):
        if item and item["type"] == "reasoning":
            waiting.append(item)
            continue
        if item and label is not None:
            yield from waiting
            reasoned = reasoned or bool(waiting)
            yield _labelled(item, label, reasoned) if label else item
        else:
            reasoned = reasoned and not waiting
            if item:
                yield item
        waiting = []


def _labelled(item: Json, label: Json, with_id: bool) -> Json:
    item = item | label
    if not with_id:
        item.pop("id", None)
    elif item["type"] == "message":
        item["content"] = [{"type": "output_text", "text": item["content"], "annotations": []}]
        item.setdefault("status", "completed")
    return item


class ResponsesReply(Reply):
    def __init__(self, *, stored: bool, limit: int | None) -> None:
        super().__init__()
        self._stored = stored
        self._limit = limit
        self._calls_done = 0
        self._streamed = False
        """The open message's text has come in deltas."""
        self._reasoned = False
        self._refused = False

    def read(self, event: Json) -> Sequence[ModelItem]:
        kind = event.get("type")
        if kind in _TEXT_EVENTS:
            self._streamed = True
            self._refused |= kind == "response.refusal.delta"
            return self.text(event["delta"])
        if kind == "response.output_item.done":
            return self._read_item(event["item"])
        if kind in _FINAL_EVENTS:
            self._read_end(kind, event["response"])
        elif kind == "error":
            self._fail(event)
        return ()

    def _read_item(self, item: Json) -> Sequence[ModelItem]:
        kind = item["type"]
        items: Sequence[ModelItem] = ()
        if kind == "function_call":
            self._add_call(item)
        elif kind == "message":
            if not self._streamed:
                parts = item.get("content") or ()
                self._refused |= any(part.get("refusal") for part in parts)
                items = self.text("".join(p.get("text") or p.get("refusal") or "" for p in parts))
            self._streamed = False
        else:
            if kind == "reasoning":
                # With neither, it is a mere reference to something that the server has not kept.
                self._reasoned = bool(
                    self._stored or item.get("encrypted_content") or item.get("content")
                )
                if not self._reasoned:
                    return ()
            return self.part(Opaque(PROVIDER, item))
        if not (self._reasoned or item.get("phase")):
            return items
        kept = ("type", "id", "status", "phase") if self._reasoned else ("type", "phase")
        label = {name: item[name] for name in kept if item.get(name)}
        return (*items, *self.part(Opaque(PROVIDER, label)))

    def _add_call(self, item: Json) -> None:
        self._calls_done += 1
        fields = (item.get(name) or "" for name in ("call_id", "name", "arguments"))
        self.part(ToolCall(*fields))

    def _read_end(self, kind: str, response: Json) -> None:
        if usage := response.get("usage"):
            self.usage = openai_usage(usage, "input_tokens", "output_tokens")
        if kind == "response.failed" or self.reason == "error":
            self._fail(response.get("error") or {})
            return
        calls = [item for item in response.get("output") or () if item["type"] == "function_call"]
        for item in calls[self._calls_done :]:  # cut off, or from a server that marks no item done
            self._add_call(item)
        self.explanation = (response.get("incomplete_details") or {}).get("reason") or ""
        # llama-server reports a reply as completed even when the limit cut it off.
        at_limit = self._limit and self.usage and self.usage.output_tokens >= self._limit
        if self._refused or self.explanation == "content_filter":
            self.reason = "refusal"
        elif kind == "response.incomplete" or response.get("status") == "incomplete" or at_limit:
            self.reason = "length"
        else:
            self.reason = "stop"

    def _fail(self, error: Json) -> None:
        self.reason = "error"
        words = [str(error[name]) for name in ("code", "message") if error.get(name)]
        self.explanation = ": ".join(words) or self.explanation
