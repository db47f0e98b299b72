"""Reads a Messages stream."""

import json
from collections.abc import Sequence
from itertools import groupby

from safepoint._messages import Message, ModelItem, Opaque, Part, Text, TextDelta
from safepoint.adapters._providers import jsontext
from safepoint.adapters._providers.calls import Draft
from safepoint.adapters._providers.jsontext import Json
from safepoint.adapters._providers.messages_request import PROVIDER
from safepoint.adapters._providers.reader import Reader, finish_reason
from safepoint.adapters._providers.usage import MESSAGES_INPUTS, messages_usage

_PAUSES = ("pause_turn", "compaction")


class MessagesReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._given: list[TextDelta | Opaque] = []
        """The reply so far, which goes back to the server if it pauses."""
        self._container: str | None = None
        self._next_message()

    def _next_message(self) -> None:
        self._start: Json | None = None
        self._start_came_again = False
        self._is_copy = False
        """The message had ended, and is coming once more."""
        self._indexes: set[int] = set()
        self._blocks: dict[int, tuple[Json, list[str]]] = {}
        """Each unfinished block that is neither text nor a call, with its pieces."""
        self._calls: dict[int, Draft] = {}
        self._unstopped: set[Draft] = set()
        self._report: Json = {}
        self._stop_reason = "end_turn"

    def _read(self, event: Json) -> Sequence[ModelItem]:
        kind = event.get("type")
        if kind == "message_start":
            return self._read_start(event["message"])
        if self._is_copy:
            return ()
        if kind == "content_block_delta":
            return self._read_delta(event["index"], event["delta"])
        if kind == "content_block_start":
            return self._open(event["index"], event["content_block"])
        if kind == "content_block_stop":
            return self._close(event["index"], incomplete=bool(event.get("incomplete")))
        if kind == "message_delta":
            self._read_ending(event["delta"])
            if event.get("usage"):
                self._count(event["usage"], final=True)
        elif kind == "message_stop":
            for draft in self._unstopped:  # its arguments may never have come
                draft.incomplete |= not draft.pieces and self._stop_reason != "tool_use"
            paused = self._stop_reason in _PAUSES
            self._reason = "stop" if paused else finish_reason(self._stop_reason)
            self._reason = self._reason or self._stop_reason
        return ()

    def go_on(self) -> Message | None:
        # A paused reply that has calls goes on with their results, as any other does.
        if self._reason is None or self._stop_reason not in _PAUSES or self._held:
            return None
        parts: list[Part] = []
        for is_text, items in groupby(self._given, lambda item: isinstance(item, TextDelta)):
            if is_text:
                parts.append(Text("".join(i.text for i in items if isinstance(i, TextDelta))))
            else:
                parts += (item for item in items if isinstance(item, Opaque))
        reply = Message("assistant", [*parts, *self._container_part()])
        self._close_account()
        self._reason, self._request_size = None, 0
        self._next_message()
        return reply

    def _give(self, item: TextDelta | Opaque) -> Sequence[ModelItem]:
        self._given.append(item)
        return super()._give(item)

    def _after_call(self, draft: Draft) -> Sequence[Opaque]:
        return (Opaque(PROVIDER, {"type": "tool_use", **draft.extra}),) if draft.extra else ()

    def _closing_parts(self, drafts: list[Draft]) -> Sequence[Opaque]:
        return self._container_part() if drafts else ()

    def _container_part(self) -> Sequence[Opaque]:
        """Code that the server runs, and that waits for a result, can go on only where it is."""
        if not self._container:
            return ()
        return (Opaque(PROVIDER, {"type": "container", "id": self._container}),)

    def _read_start(self, message: Json) -> Sequence[ModelItem]:
        if self._start is not None:
            if message.get("id") == self._start.get("id"):
                self._start_came_again, self._is_copy = True, self._reason is not None
                return ()
            self._start_over()
            self._close_account()
            self._next_message()
        self._start = message
        self._read_ending(message)
        items: list[ModelItem] = []
        if message.get("usage"):
            self._count(message["usage"], final=bool(message.get("stop_reason")))
            items.append(self._usage_so_far())
        for index, block in enumerate(message.get("content") or ()):
            items += (*self._open(index, block), *self._close(index, incomplete=False))
        return items

    def _start_over(self) -> None:
        super()._start_over()
        self._start_came_again = False
        self._given, self._indexes, self._blocks, self._calls = [], set(), {}, {}

    def _open(self, index: int, block: Json) -> Sequence[ModelItem]:
        if self._start_came_again and index in self._indexes:
            self._start_over()
        self._indexes.add(index)
        earlier = self._calls.pop(index, None)
        if block["type"] == "text":
            return self._text(block.get("text"))
        self.on_content()
        if block["type"] != "tool_use":
            self._blocks[index] = (block, [])
            # Another model takes over, and the calls of the one that declined must not run.
            if block["type"] == "fallback":
                return self._drop_calls()
            return self._thinking(block.get("thinking") or "")
        draft = Draft(index, str(block.get("id") or ""), block.get("name") or "")
        if earlier and draft.id and (earlier.id, earlier.name) == (draft.id, draft.name):
            draft = earlier
        else:
            self._held.append(draft)
        self._calls[index] = draft
        self._unstopped.add(draft)
        if block.get("input"):
            self._add_piece(draft, json.dumps(block["input"]))
        if (block.get("caller") or {}).get("type", "direct") != "direct":
            draft.extra["caller"] = block["caller"]
        return ()

    def _read_delta(self, index: int, delta: Json) -> Sequence[ModelItem]:
        kind = delta["type"]
        if kind == "text_delta":
            return self._text(delta["text"])
        if kind == "thinking_delta":
            self._blocks[index][1].append(delta["thinking"])
            return self._thinking(delta["thinking"])
        if kind == "input_json_delta" and (piece := delta["partial_json"]):
            if index in self._calls:
                self._add_piece(self._calls[index], piece)
            else:
                self._blocks[index][1].append(piece)
                self.on_content()
            return ()
        fields = {name: value for name, value in delta.items() if name != "type"}
        if kind in ("signature_delta", "compaction_delta"):
            self._blocks[index][0].update(fields)
        if any(fields.values()):
            self.on_content()
        return ()

    def _close(self, index: int, *, incomplete: bool) -> Sequence[ModelItem]:
        if index in self._calls:
            self._calls[index].incomplete |= incomplete
            self._unstopped.discard(self._calls[index])
        if index not in self._blocks:
            return ()
        block, pieces = self._blocks.pop(index)
        text = "".join(pieces)
        if incomplete or (block["type"] == "thinking" and not block.get("signature")):
            return ()
        if block["type"] == "thinking":
            block["thinking"] = (block.get("thinking") or "") + text
        elif text:
            try:
                block["input"] = jsontext.parse(text)
            except ValueError:  # the token limit cut the call of one of the server's own tools
                return ()
        return self._part(PROVIDER, block)

    def _count(self, report: Json, *, final: bool) -> None:
        """Counts are cumulative. A later event may leave some out, or give the input as zero."""
        skipped = () if any(map(report.get, MESSAGES_INPUTS)) else MESSAGES_INPUTS
        self._report |= {k: v for k, v in report.items() if v is not None and k not in skipped}
        self._usage, self._usage_is_final = messages_usage(self._report), final

    def _read_ending(self, fields: Json) -> None:
        self._stop_reason = fields.get("stop_reason") or self._stop_reason
        self._container = (fields.get("container") or {}).get("id") or self._container
        details = fields.get("stop_details") or {}
        self._explanation = details.get("explanation") or details.get("category") or ""
        if finish_reason(self._stop_reason) in ("error", "length"):
            self._explanation = self._stop_reason
