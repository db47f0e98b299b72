"""Reads a Responses stream. `responses_request` explains the labels that follow text and calls."""

import re
from collections.abc import Hashable, Sequence

from safepoint._messages import ModelItem, Opaque
from safepoint.adapters._providers import arguments
from safepoint.adapters._providers.calls import Draft
from safepoint.adapters._providers.jsontext import Json
from safepoint.adapters._providers.reader import Reader, finish_reason
from safepoint.adapters._providers.responses_request import PROVIDER
from safepoint.adapters._providers.usage import openai_usage

_TEXT_EVENTS = ("response.output_text.delta", "response.refusal.delta")
_THINKING_EVENTS = ("response.reasoning_text.delta", "response.reasoning_summary_text.delta")
_FINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_OF_A_TOOL = re.compile(r"response\.(?!content_part|output_text|refusal|reasoning)\w+\.\w+")


class ResponsesReader(Reader):
    def __init__(self, *, stored: bool, limit: int | None) -> None:
        super().__init__()
        self._stored = stored
        self._limit = limit
        self._start: Json | None = None
        self._is_copy = False
        """The response had ended, and is coming once more."""
        self._next_response()

    def _next_response(self) -> None:
        self._start_came_again = False
        self._added: dict[Hashable, Json] = {}
        self._messages: list[tuple[Hashable, Json]] = []
        self._streamed: set[Hashable] = set()
        """The unfinished messages whose text has come in deltas."""
        self._pieces: dict[Hashable, list[str]] = {}
        """The arguments that have come in deltas, for calls that are not finished."""
        self._calls: list[Draft] = []
        self._reasoned = False
        self._refused = False

    def _read(self, event: Json) -> Sequence[ModelItem]:
        kind = event.get("type")
        if kind == "response.created":
            self._read_start(event.get("response") or {})
        elif self._is_copy:
            pass
        elif kind in _TEXT_EVENTS:
            self._streamed.add(event.get("output_index"))
            self._refused |= kind == "response.refusal.delta"
            return self._text(event["delta"])
        elif kind in _THINKING_EVENTS:
            return self._thinking(event["delta"])
        elif kind == "response.function_call_arguments.delta":
            self._written += len(event["delta"])
            if event["delta"]:
                self.on_content()
            self._pieces.setdefault(_place(event), []).append(event["delta"])
        elif kind == "response.function_call_arguments.done" and event.get("arguments"):
            self._pieces[_place(event)] = [arguments.as_text(event["arguments"])]
        elif kind == "response.output_item.added":
            self._read_added(_place(event), event.get("item") or {})
        elif kind == "response.output_item.done":
            return self._read_item(event)
        elif kind in _FINAL_EVENTS:
            return self._read_end(kind, event["response"])
        elif kind == "error":
            self._fail(event)
        elif _OF_A_TOOL.match(str(kind)) and event.get("delta", True):
            self.on_content()
        return ()

    def _after_call(self, draft: Draft) -> Sequence[Opaque]:
        return (Opaque(PROVIDER, draft.extra),) if draft.extra else ()

    def _in_place_of_call(self, draft: Draft) -> Sequence[Opaque]:
        """A label without its call keeps the reasoning before it out of the request."""
        return self._after_call(draft)

    def _read_start(self, response: Json) -> None:
        if self._start is not None:
            if response.get("id") == self._start.get("id"):
                self._start_came_again, self._is_copy = True, self._reason is not None
                return
            self._start_over()
            self._close_account()
        self._start, self._is_copy = response, False

    def _start_over(self) -> None:
        super()._start_over()
        self._next_response()

    def _read_added(self, place: Hashable, item: Json) -> None:
        if self._start_came_again and place in self._added:
            self._start_over()
        self._added[place] = item
        if item.get("type") != "message":
            self.on_content()
        text = arguments.as_text(item.get("arguments"))
        if item.get("type") == "function_call" and not _is_empty(text):
            self._pieces.setdefault(place, []).append(text)

    def _read_item(self, event: Json) -> Sequence[ModelItem]:
        item = event["item"]
        if item["type"] == "function_call":
            self._read_call(_place(event), item)
            self.on_content()
            return ()
        if item["type"] == "message":
            return self._read_message(event.get("output_index"), item)
        if item["type"] == "reasoning":
            # With none of these, it is a mere reference to something that the server has not kept.
            self._reasoned = bool(
                self._stored or item.get("encrypted_content") or item.get("content")
            )
            if not self._reasoned:
                return ()
        return self._part(PROVIDER, item)

    def _read_message(self, index: int | None, item: Json) -> Sequence[ModelItem]:
        if (index, item) in self._messages:
            return ()
        self._messages.append((index, item))
        items: Sequence[ModelItem] = ()
        streamed = set(self._streamed) if index is None else self._streamed & {index, None}
        self._streamed -= streamed
        if not streamed:
            parts = item.get("content") or ()
            self._refused |= any(part.get("refusal") for part in parts)
            items = self._text("".join(p.get("text") or p.get("refusal") or "" for p in parts))
        label = self._label(item)
        return (*items, *self._give(Opaque(PROVIDER, label))) if label else items

    def _label(self, item: Json) -> Json:
        kept = ("phase", "caller", "id", "status") if self._reasoned else ("phase", "caller")
        label = {name: item[name] for name in kept if item.get(name)}
        return {"type": item["type"], **label} if label or self._reasoned else {}

    def _read_call(self, place: Hashable, item: Json, draft: Draft | None = None) -> Draft:
        """Take a finished call, as a new draft or as one more copy of a known one."""
        call_id, name = str(item.get("call_id") or ""), item.get("name") or ""
        if draft is None and call_id:
            key = place, call_id, name
            draft = next((d for d in self._calls if (d.index, d.id, d.name) == key), None)
        is_new = draft is None
        if draft is None:
            draft = Draft(place, call_id, name, extra=self._label(item))
            self._calls.append(draft)
            self._held.append(draft)
        text = arguments.as_text(item.get("arguments"))
        streamed = (self._pieces.pop(key, None) for key in (draft.index, item.get("id"), None))
        pieces = next(filter(None, streamed), [])
        if _is_empty(text):  # some servers give the arguments in the deltas alone
            text = arguments.join(pieces) or text
        if text and text not in draft.pieces:
            draft.pieces.append(text)
        draft.incomplete |= item.get("status") == "incomplete"
        if is_new and item.get("status") == "in_progress":
            draft.incomplete |= _is_empty(text)
        return draft

    def _read_listed_calls(self, output: list[Json]) -> None:
        """The final event lists the calls again, perhaps under new ids or in another order."""
        unmatched = list(self._calls)
        for place, item in enumerate(output):
            if item["type"] != "function_call":
                continue
            text = arguments.as_text(item.get("arguments"))
            same_tool = [draft for draft in unmatched if draft.name == item.get("name")]
            listed = any(other.get("call_id") == d.id for d in same_tool for other in output)
            if listed:  # the ids are steady, so a new one is a call that was never marked done
                same_tool = [draft for draft in same_tool if draft.id == item.get("call_id")]
            match = max(same_tool, key=lambda draft: text in draft.pieces, default=None)
            if (draft := self._read_call(place, item, match)) in unmatched:
                unmatched.remove(draft)

    def _read_unfinished_calls(self) -> None:
        """Calls neither done nor listed. Beside a call of their tool, they may be its copy."""
        called = {draft.name for draft in self._calls}
        for place, item in self._added.items():
            if item.get("type") == "function_call" and item.get("name") not in called:
                self._read_call(place, item | {"arguments": "", "status": "in_progress"})

    def _read_end(self, kind: str, response: Json) -> Sequence[ModelItem]:
        output = response.get("output") or []
        if report := response.get("usage"):
            searches = sum(map(_is_a_search, output))
            self._usage = openai_usage(report, "input_tokens", "output_tokens", searches)
            self._usage_is_final = True
        status = finish_reason(response.get("status") or "")
        if kind == "response.failed" or "error" in (self._reason, status):
            self._fail(response.get("error") or {"code": response.get("status")})
            return ()
        items: list[ModelItem] = []
        if not self._has_text and not self._messages:  # from a server that sends only this event
            for index, item in enumerate(output):
                items += self._read_message(index, item) if item["type"] == "message" else ()
        self._read_listed_calls(output)
        if kind == "response.completed":
            self._read_unfinished_calls()
        if any(map(any, self._pieces.values())):  # arguments that no call has claimed
            for draft in self._calls:
                draft.incomplete |= not draft.pieces
        self._explanation = (response.get("incomplete_details") or {}).get("reason") or ""
        reason = "refusal" if self._refused else finish_reason(self._explanation)
        # llama-server reports a reply as completed even when the limit cut it off.
        at_limit = self._limit and self._usage and self._usage.output_tokens >= self._limit
        if reason in ("refusal", "error"):
            self._reason = reason
        elif kind == "response.incomplete" or response.get("status") == "incomplete" or at_limit:
            self._reason = "length"
        else:
            self._reason = "stop"
        return items

    def _fail(self, error: Json) -> None:
        words = [str(error[name]) for name in ("code", "message") if error.get(name)]
        if not (self._reason == "error" and self._explanation):
            self._explanation, self._error = ": ".join(words), error
        self._reason = "error"


def _place(event: Json) -> Hashable:
    """What tells an item from the others: its index, or else its id, which some servers rotate."""
    place: Hashable = event.get("output_index")
    if place is None:
        item = event.get("item") or {}
        place = event.get("item_id") or item.get("id") or item.get("call_id")
    return place


def _is_empty(text: str) -> bool:
    return text.strip() in ("", "{}")


def _is_a_search(item: Json) -> bool:
    """Opening a page, or looking in it, is the same kind of item, and is free."""
    action = (item.get("action") or {}).get("type", "search")
    return bool(item["type"] == "web_search_call" and action == "search")
