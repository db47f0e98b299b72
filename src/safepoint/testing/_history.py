"""A validator as strict as the strictest provider."""

import json
from collections.abc import Sequence

from safepoint._messages import Media, Message, ToolCall, ToolResult


def check_history(messages: Sequence[Message]) -> None:
    """Raise an AssertionError unless these messages make a valid request (H1, H5, H7)."""
    if fault := _fault(messages):
        raise AssertionError(f"invalid history: {fault}")


def _fault(messages: Sequence[Message]) -> str | None:
    if not messages or messages[0].role != "user":
        return "it does not begin with a user message"
    if messages[-1].role == "assistant":
        return "it ends on an assistant message"
    seen: set[str] = set()
    owed: list[str] = []
    for place, message in enumerate(messages):
        if message.role == "tool":
            results = [part.call_id for part in message.content if isinstance(part, ToolResult)]
            if len(message.content) != 1 or results != owed[-1:] or not owed:
                return f"message {place} is not the result of the next call"
            owed.pop()
        elif owed:
            return f"call {owed[-1]!r} has no result before message {place}"
        elif message.role not in ("user", "assistant"):
            return f"message {place} has the role {message.role!r}"
        elif not (
            message.text.strip() or any(isinstance(p, ToolCall | Media) for p in message.content)
        ):
            return f"message {place} is empty"
        for request in reversed(message.tool_calls):
            if not request.id or request.id in seen:
                return f"the call id {request.id!r} is empty or repeated"
            if not _is_object(request.arguments):
                return f"the arguments of call {request.id!r} are not a JSON object"
            seen.add(request.id)
            owed.append(request.id)
    return f"call {owed[-1]!r} has no result" if owed else None


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False
