"""Writes a history for the Responses protocol.

A reasoning item may go back only together with the item that followed it, under that item's id.
So a finished text or call is followed in the reply by a *label*: an `Opaque` with its id. Where a
cut stream left no label, the reasoning before it stays out of the request.
"""

import re
from collections.abc import Iterator, Sequence

from safepoint._messages import Media, Message, Opaque, Part, Text, ToolCall, ToolResult
from safepoint.adapters._providers.files import PDF, PDF_NAME, parts_of, url_of
from safepoint.adapters._providers.history import Writer
from safepoint.adapters._providers.jsontext import Json
from safepoint.adapters._providers.refusals import Quirk

PROVIDER = "openai-responses"

_LABELLED = ("message", "function_call")


class ResponsesWriter(Writer):
    provider = PROVIDER
    call_id = re.compile(r"[!-~]{1,64}")

    def __init__(self, quirks: Quirk) -> None:
        self.files_in_results = Quirk.NO_FILES_IN_RESULTS not in quirks
        self._callers: dict[str, Json] = {}
        """For a call that the server's own program made, which program waits for the result."""

    def entries(self, message: Message) -> Iterator[Json]:
        if message.role == "user":
            yield {"role": "user", "content": input_of(message.text, message.content)}
        elif message.role == "assistant":
            for item in _assistant(message):
                if item["type"] == "function_call" and "caller" in item:
                    self._callers[item["call_id"]] = {"caller": item["caller"]}
                yield item
        else:
            for part in message.content:
                if isinstance(part, ToolResult):
                    item = {"type": "function_call_output", "call_id": part.call_id}
                    output = input_of(part.text, [Text(part.text), *part.media])
                    yield item | {"output": output} | self._callers.pop(part.call_id, {})

    def is_thinking(self, data: Json) -> bool:
        return bool(data["type"] == "reasoning")


def input_of(text: str, content: Sequence[Part]) -> str | list[Json]:
    has_files = any(isinstance(part, Media) for part in content)
    return parts_of(content, "input_text", _file) if has_files else text


def _file(file: Media) -> Json:
    if file.media_type == PDF:
        return {"type": "input_file", "filename": PDF_NAME, "file_data": url_of(file)}
    return {"type": "input_image", "image_url": url_of(file), "detail": "auto"}


def _outputs(message: Message) -> Iterator[tuple[Json | None, Json | None]]:
    """The reply's items, each with its label. Either may have been lost to a cut."""
    item: Json | None = None
    for part in message.content:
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
