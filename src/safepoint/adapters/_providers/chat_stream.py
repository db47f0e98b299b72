"""Reads a Chat Completions stream, with the habits of the servers that imitate it."""

from collections.abc import Hashable, Iterator, Sequence

from safepoint._messages import ModelItem, Opaque
from safepoint.adapters._providers import arguments
from safepoint.adapters._providers.calls import Draft
from safepoint.adapters._providers.chat_request import PROVIDER
from safepoint.adapters._providers.jsontext import Json
from safepoint.adapters._providers.reader import Reader, finish_reason
from safepoint.adapters._providers.usage import openai_usage

DONE = "[DONE]"
"""The key of the event that stands for the line `data: [DONE]`."""

_REASONING_FIELDS = ("reasoning_content", "reasoning")
_DETAIL_TEXT = {"reasoning.text": "text", "reasoning.summary": "summary"}
_DETAIL_CONTENT = ("text", "summary", "data", "signature")
_GRAVITY = {"length": 1, "refusal": 2, "error": 3}


class ChatReader(Reader):
    def __init__(self, model: str, *, has_tools: bool) -> None:
        super().__init__()
        self._model = model
        self._has_tools = has_tools
        self._fragments = _Fragments()
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[Json] = []
        self._word = ""
        """The finish reason as the server gave it."""
        self._went_on = False
        """Something came after the finish reason."""
        self._refused = False
        self._done = False

    def _read(self, event: Json) -> Sequence[ModelItem]:
        if DONE in event:
            self._done = True
            return ()
        self._fragments.next_chunk(event.get("id"))
        items: Sequence[ModelItem] = ()
        report = event.get("usage") or (event.get("x_groq") or {}).get("usage")
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                report = report or choice.get("usage")
                items = self._read_choice(choice)
                break
        if not report:
            return items
        usage = openai_usage(report, "prompt_tokens", "completion_tokens")
        if usage.input_tokens or usage.output_tokens or self._usage is None:
            self._usage = usage
        self._usage_is_final = bool(self._word)
        return items if self._usage_is_final else (self._usage_so_far(), *items)

    def end(self) -> Iterator[ModelItem]:
        known = finish_reason(self._word)
        if known and (self._done or not self._went_on or known == "error"):
            self._reason = known
        elif self._done and self._usage:
            self._reason = self._word or "stop"
        if self._reason and self._usage:
            self._usage_is_final = True
        if self._refused and self._reason not in (None, "error"):
            self._reason = "refusal"
        self._explanation = self._word
        self._held += self._fragments.drafts
        return super().end()

    def _closing_parts(self, drafts: list[Draft]) -> Sequence[Opaque]:
        # Servers that think between calls want all of it back, for as long as there are tools.
        fields: Json = {name: "".join(pieces) for name, pieces in self._reasoning.items()}
        if self._details:
            fields["reasoning_details"] = self._details
        extras = [draft.extra for draft in drafts]
        if not ((drafts or self._has_tools) and (fields or any(extras))):
            return ()
        return (Opaque(PROVIDER, {"model": self._model, "message": fields, "calls": extras}),)

    def _read_choice(self, choice: Json) -> Sequence[ModelItem]:
        delta = choice.get("delta") or {}
        text, thought = delta.get("content"), ""
        if isinstance(text, list):
            thought = "".join(_text_of(part.get("thinking")) for part in text)
            text = _text_of(text)
        if refusal := delta.get("refusal"):
            self._refused = True
            text = (text or "") + refusal
        for name in _REASONING_FIELDS:
            if isinstance(piece := delta.get(name), str):
                self._reasoning.setdefault(name, []).append(piece)
                thought = thought or piece
        if details := delta.get("reasoning_details"):
            for detail in details:
                self._read_detail(detail)
            thought = thought or "".join(d.get("text") or d.get("summary") or "" for d in details)
        if text:
            self._fragments.see_text()
        fragments = delta.get("tool_calls") or ()
        for fragment in fragments:
            self._read_fragment(fragment)
        if delta.get("executed_tools") or delta.get("annotations"):  # of the server's own tools
            self.on_content()
        if word := choice.get("finish_reason"):
            self._went_on = False
            if _gravity(word) >= _gravity(self._word):  # a closing "stop" does not undo a failure
                self._word = word
        elif self._word and (text or fragments):
            self._went_on = True
        return (*self._thinking(thought), *self._text(text)) if thought else self._text(text)

    def _read_fragment(self, fragment: Json) -> None:
        known = len(self._fragments.drafts)
        draft, piece = self._fragments.place(fragment)
        if piece:
            self._add_piece(draft, piece)
        elif len(self._fragments.drafts) != known or fragment.get("extra_content"):
            self.on_content()

    def _read_detail(self, detail: Json) -> None:
        """A gateway streams a block of reasoning in pieces, and wants it back in one."""
        if any(map(detail.get, _DETAIL_CONTENT)):
            self.on_content()
        last = self._details[-1] if self._details else {}
        name = _DETAIL_TEXT.get(detail.get("type", ""))
        if (
            name
            and all(last.get(key) == detail.get(key) for key in ("type", "index"))
            and not (last.get("signature") and detail.get(name))
        ):
            text = (last.get(name) or "") + (detail.get(name) or "")
            last |= {key: value for key, value in detail.items() if value} | {name: text}
        elif detail not in self._details:
            self._details.append(dict(detail))


def _gravity(word: str) -> int:
    return _GRAVITY.get(finish_reason(word) or "", 0)


def _text_of(parts: str | list[Json] | None) -> str:
    if isinstance(parts, list):
        return "".join(part["text"] for part in parts if part.get("type") == "text")
    return parts or ""


class _Fragments:
    """Sorts the entries of `tool_calls` into drafts, by whatever index, id and name they have."""

    def __init__(self) -> None:
        self.drafts: list[Draft] = []
        self._by_id: dict[str, list[Draft]] = {}
        self._by_index: dict[Hashable, Draft] = {}
        """The draft that each index named last. None leads to the one that was named last."""
        self._chunk = 0
        self._completion: object = None
        self._steady = False
        """Two chunks in a row had the same id. Some servers make up a new one for each."""
        self._replaced: set[Hashable] = set()
        """The indexes that were used before the id of the completion changed."""

    def next_chunk(self, completion: object) -> None:
        self._chunk += 1
        if not completion:
            return
        if completion != self._completion and self._steady:
            self._replaced = {draft.index for draft in self.drafts}
        self._steady = completion == self._completion
        self._completion = completion

    def see_text(self) -> None:
        """If a second completion says this, the first may have been cut before its arguments."""
        for draft in self.drafts if self._replaced else ():
            draft.incomplete |= draft.index in self._replaced and not draft.pieces

    def place(self, fragment: Json) -> tuple[Draft, str]:
        """The draft that the fragment belongs to, and the piece of arguments that it brings."""
        function = fragment.get("function") or {}
        index, call_id = fragment.get("index"), str(fragment.get("id") or "")
        name, piece = function.get("name") or "", arguments.as_text(function.get("arguments"))
        if name and index in self._replaced and call_id not in self._by_id:
            # A gateway has started over with a second completion.
            self.drafts, self._by_id, self._by_index, self._replaced = [], {}, {}, set()
        draft = self._continued(index, call_id, name, piece)
        if draft is None:
            if not name and piece and index in self._by_index:
                name = self._by_index[index].name
            draft = Draft(index, event=self._chunk)
            self.drafts.append(draft)
        draft.incomplete = False
        draft.name = name if name.startswith(draft.name) else draft.name + name
        if call_id and not draft.id:
            draft.id = call_id
            self._by_id.setdefault(call_id, []).append(draft)
        if signature := fragment.get("extra_content"):
            draft.extra["extra_content"] = signature
        self._by_index[index] = self._by_index[None] = draft
        return draft, piece

    def _continued(self, index: Hashable, call_id: str, name: str, piece: str) -> Draft | None:
        """The draft that a fragment goes on with, or None if it opens one."""
        if known := self._by_id.get(call_id):
            here = [draft for draft in known if draft.index == index]
            if not name:
                return (here or known)[-1]
            same_tool = (d for d in reversed(here) if d.name == name or not (d.name and d.pieces))
            return next(same_tool, None)
        draft = self._by_index.get(index)
        if draft is None or not (call_id or name):
            return draft
        new_id = bool(call_id and draft.id)
        if name and draft.name and name != draft.name:
            return None if new_id or draft.pieces else draft  # else it is the rest of the name
        if piece.lstrip()[:1] not in ("", "{"):
            return draft
        return None if (new_id and name) or draft.is_whole() else draft
