"""What the conventions call a model call's usage and its content."""

import json
from collections.abc import Iterable
from typing import Any

from safepoint._engine.inputs import Replied
from safepoint._journal import codec
from safepoint._journal.models import counts_of
from safepoint._messages import Media, Request, Text, ToolCall, ToolResult

Attributes = dict[str, Any]

_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read.input_tokens",
    "cache_write.input_tokens",
    "reasoning.output_tokens",
)


def encodable(text: str) -> str:
    """An exporter drops its whole batch for a lone surrogate."""
    return text.encode(errors="backslashreplace").decode()


def of_reply(reply: Replied) -> Attributes:
    attributes: Attributes = {}
    if reply.finish is not None:
        attributes["gen_ai.response.finish_reasons"] = [encodable(reply.finish)]
    if reply.usage is not None and not reply.usage.estimated:
        for position, count in enumerate(counts_of(reply.usage)):
            if count or position < 2:
                attributes[f"gen_ai.usage.{_COUNTS[position]}"] = count
    return attributes


def content_of(request: Request, reply: Replied) -> Attributes:
    sent = [{"role": each.role, "parts": _parts(each.content)} for each in request.messages]
    parts = _parts(Text(each) if isinstance(each, str) else each for each in reply.parts)
    finish = reply.finish or ("stop" if reply.whole else "error")
    content: Attributes = {
        "gen_ai.input.messages": sent,
        "gen_ai.output.messages": [{"role": "assistant", "parts": parts, "finish_reason": finish}],
    }
    if request.instructions:
        content["gen_ai.system_instructions"] = _parts([Text(request.instructions)])
    return {name: json.dumps(value) for name, value in content.items()}


def _parts(parts: Iterable[object]) -> list[Attributes]:
    return [found for found in map(_part, parts) if found is not None]


def _part(part: object) -> Attributes | None:
    match part:
        case Text(text):
            return {"type": "text", "content": text}
        case ToolCall(call_id, name, text):
            arguments = codec.parse_object(str(text))
            return {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}
        case ToolResult(call_id, _, text):
            return {"type": "tool_call_response", "id": call_id, "response": text}
        case Media(data, media_type):
            return {"type": "media", "mime_type": media_type, "size": len(data)}
    return None
