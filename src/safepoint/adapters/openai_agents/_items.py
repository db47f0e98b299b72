"""safepoint's messages as the SDK's items, which are those of the Responses protocol."""

from collections.abc import Sequence
from typing import Any

from openai.types.responses import Response, ResponseOutputItem

from safepoint._messages import Media, Message, Opaque, Text, ToolResult
from safepoint.adapters._providers.responses_request import input_of

PROVIDER = "openai-agents"

Item = dict[str, Any]


def prompt_item(message: Message) -> Item:
    return {"role": "user", "content": input_of(message.text, message.content)}


def saved_response(reply: Message) -> Item | None:
    """A reply that was cut off or imported has none."""
    ours = (p.data for p in reply.content if isinstance(p, Opaque) and p.provider == PROVIDER)
    return None if reply.partial else next(ours, None)


def reply_items(reply: Message) -> list[Item]:
    """The calls are the saved ones, whose ids and arguments safepoint may have mended."""
    calls = [
        {"type": "function_call", "call_id": each.id, "name": each.name}
        | {"arguments": each.arguments}
        for each in reply.tool_calls
    ]
    if (saved := saved_response(reply)) is None:
        return [{"role": "assistant", "content": reply.text}] * bool(reply.text.strip()) + calls
    mended = iter(calls)
    return [
        item | next(mended) | {"name": item["name"]} if item["type"] == "function_call" else item
        for item in saved["output"]
    ]


def as_objects(items: Sequence[Item]) -> list[ResponseOutputItem]:
    """Without validation, as the client reads them: servers leave fields out."""
    return Response.model_construct(output=list(items)).output


def result_output(result: ToolResult, native: Item | None) -> str | list[Item]:
    """What the model is told."""
    native = native or {}
    if "failure" in native:
        return str(native["failure"])
    if parts := native.get("parts"):
        if text_of(parts) == result.text:
            return list(parts)
        files = [each for each in parts if each["type"] != "input_text"]
        return [{"type": "input_text", "text": result.text}, *files]  # it tells of an edit
    content: list[Text | Media] = [Text(result.text), *result.media]
    return input_of(result.text, content)


def text_of(parts: Sequence[Item]) -> str:
    return "\n".join(each.get("text", f"[{kind_of(each)}]") for each in parts)


def kind_of(part: Item) -> str:
    return str(part["type"]).removeprefix("input_")
