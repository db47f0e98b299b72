"""Writes a history for Chat Completions."""

import re
from collections.abc import Iterator

from safepoint._messages import Media, Message, Opaque, Text, ToolResult
from safepoint.adapters._providers.files import PDF, PDF_NAME, parts_of, url_of
from safepoint.adapters._providers.history import Writer
from safepoint.adapters._providers.jsontext import Json
from safepoint.adapters._providers.refusals import Quirk

PROVIDER = "openai"

# Google documents this value for calls that its model did not make.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def expected_quirks(model: str) -> Quirk:
    """What a model's name says of its server, which saves a refusal."""
    quirks = Quirk(0)
    if "gemini" in model.lower():
        quirks |= Quirk.SIGNATURE_ON_EVERY_CALL
    if model.startswith("deepseek-"):
        quirks |= Quirk.REASONING_ON_EVERY_REPLY
    return quirks


class ChatWriter(Writer):
    provider = PROVIDER
    files_in_results = False

    def __init__(self, model: str, quirks: Quirk) -> None:
        self._model = model
        self._quirks = quirks
        self._after_tool = False
        self.call_id = re.compile("[a-zA-Z0-9]{9}" if Quirk.SHORT_IDS in quirks else "[!-~]{1,40}")

    def entries(self, message: Message) -> Iterator[Json]:
        if message.role == "user":
            if self._after_tool and Quirk.NO_USER_AFTER_TOOL in self._quirks:
                yield self._with_stand_ins({"role": "assistant", "content": "(continuing)"})
            self._after_tool = False
            has_files = any(isinstance(part, Media) for part in message.content)
            content = parts_of(message.content, "text", _file) if has_files else message.text
            yield {"role": "user", "content": content}
        elif message.role == "assistant":
            if message.tool_calls or message.text.strip():
                self._after_tool = False
                yield self._with_stand_ins(self._reply(message))
        else:
            self._after_tool = True
            for part in message.content:
                if isinstance(part, ToolResult):
                    yield {"role": "tool", "tool_call_id": part.call_id, "content": part.text}

    def is_thinking(self, data: Json) -> bool:
        return True

    def absorb(self, last: Json, entry: Json) -> bool:
        """Many chat templates refuse two user messages in a row, or two replies."""
        if last["role"] != entry["role"] or entry["role"] == "tool":
            return False
        if entry["role"] == "assistant":
            last |= entry | {
                "content": "\n\n".join(filter(None, (last["content"], entry["content"])))
            }
        elif isinstance(last["content"], str) and isinstance(entry["content"], str):
            last["content"] += "\n\n" + entry["content"]
        else:
            last["content"] = _as_parts(last["content"]) + _as_parts(entry["content"])
        return True

    def stand_in_id(self, digest: str) -> str:
        return digest[:9] if Quirk.SHORT_IDS in self._quirks else super().stand_in_id(digest)

    def _reply(self, message: Message) -> Json:
        entry: Json = {"role": "assistant", "content": message.text or None}
        calls = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in message.tool_calls
        ]
        if calls:
            entry["tool_calls"] = calls
        for part in message.content:
            # Many servers share this provider's name, and one refuses another's fields.
            if isinstance(part, Opaque) and part.data["model"] == self._model:
                entry.update(part.data["message"])
                for call, extra in zip(calls, part.data["calls"], strict=False):
                    call.update(extra)
        return entry

    def _with_stand_ins(self, entry: Json) -> Json:
        """Fill in what the server demands of a reply that another model made, or that was cut."""
        if Quirk.REASONING_ON_EVERY_REPLY in self._quirks:
            entry.setdefault("reasoning_content", "")
        if (
            Quirk.SIGNATURE_ON_EVERY_CALL in self._quirks
            and "tool_calls" in entry
            and "reasoning_details" not in entry
        ):
            entry["tool_calls"][0].setdefault("extra_content", _NO_SIGNATURE)
        return entry


def _file(file: Media) -> Json:
    if file.media_type == PDF:
        return {"type": "file", "file": {"filename": PDF_NAME, "file_data": url_of(file)}}
    return {"type": "image_url", "image_url": {"url": url_of(file)}}


def _as_parts(content: str | list[Json]) -> list[Json]:
    return parts_of([Text(content)], "text", _file) if isinstance(content, str) else content
