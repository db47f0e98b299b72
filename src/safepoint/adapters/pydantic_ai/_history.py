"""safepoint's messages as pydantic-ai's, and the JSON in which those are saved."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai import messages as ai

from safepoint._messages import Media, Message, Opaque, Text, ToolCall, ToolResult
from safepoint._tools.results import as_text
from safepoint.machines.call import Outcome

OURS = "pydantic-ai"


def sendable(text: str) -> str:
    """No SDK can encode a lone surrogate, as in a file's name, and it would fail every request."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def dump(messages: list[ai.ModelMessage], **options: Any) -> list[dict[str, Any]]:
    adapter = ai.ModelMessagesTypeAdapter
    dumped: list[dict[str, Any]] = adapter.dump_python(
        messages, mode="json", fallback=repr, **options
    )
    return dumped


def load(messages: list[dict[str, Any]]) -> list[ai.ModelMessage]:
    return ai.ModelMessagesTypeAdapter.validate_json(json.dumps(messages))  # bytes are in base64


def convert(
    messages: Iterable[Message],
    native: Callable[[str], Any] = lambda call_id: None,
    respond: Callable[[Message], ai.ModelResponse] | None = None,
) -> list[ai.ModelMessage]:
    """`native` gives what a call's body has kept, and `respond` may stand in for `response_of`."""
    history: list[ai.ModelMessage] = []
    parts: list[ai.ModelRequestPart] = []
    for message in messages:
        if message.role == "user":
            parts.append(ai.UserPromptPart(_prompt_of(message)))
        elif message.role == "tool" and isinstance(result := message.content[0], ToolResult):
            parts += _result_parts(result, kept := native(result.call_id))
            for pending in (kept or {}).get("enqueued", ()):
                requests = (m for m in load(pending["messages"]) if isinstance(m, ai.ModelRequest))
                parts += [part for each in requests for part in each.parts]
        elif message.role == "assistant" and (response := (respond or response_of)(message)).parts:
            history += [*_request(parts), response]
            parts = []
    return [*history, *_request(parts)]


def _request(parts: list[ai.ModelRequestPart]) -> list[ai.ModelRequest]:
    """The results, and then one prompt: some servers refuse two user messages in a row."""
    merged: list[ai.ModelRequestPart]
    merged = [part for part in parts if not isinstance(part, ai.UserPromptPart)]
    prompts = [part.content for part in parts if isinstance(part, ai.UserPromptPart)]
    items = [item for each in prompts for item in ([each] if isinstance(each, str) else each)]
    if items:
        texts = [item for item in items if isinstance(item, str)]
        merged.append(ai.UserPromptPart("\n\n".join(texts) if texts == items else items))
    return [ai.ModelRequest(merged)] if merged else []


def take_prompt(history: list[ai.ModelMessage]) -> str | Sequence[ai.UserContent]:
    """Out of a converted history that ends with a user message."""
    request = history.pop()
    assert isinstance(request, ai.ModelRequest)
    *results, prompt = request.parts
    assert isinstance(prompt, ai.UserPromptPart)
    history += [ai.ModelRequest(results)] if results else []
    return prompt.content


def _prompt_of(message: Message) -> str | list[ai.UserContent]:
    if not any(isinstance(part, Media) for part in message.content):
        return sendable(message.text)
    parts = (part for part in message.content if isinstance(part, Text | Media))
    return [sendable(part.text) if isinstance(part, Text) else _file(part) for part in parts]


def _file(media: Media) -> ai.BinaryContent:
    return ai.BinaryContent.narrow_type(ai.BinaryContent(media.data, media_type=media.media_type))


def calls_and_opaque(
    response: ai.ModelResponse, output_tools: Collection[str] = ()
) -> Iterator[ToolCall | Opaque]:
    """A call to an output tool is no `ToolCall`, so that its reply counts as an answer."""
    places = []
    for place, part in enumerate(response.parts):
        if isinstance(part, ai.ToolCallPart) and part.tool_name not in output_tools:
            places.append(place)
            text = part.args if isinstance(part.args, str) else json.dumps(part.args or {})
            yield ToolCall(part.tool_call_id, part.tool_name, text)
    yield Opaque(OURS, {"response": dump([response], exclude_none=True)[0], "calls": places})


def response_of(reply: Message, live: ai.ModelResponse | None = None) -> ai.ModelResponse:
    """With the ids that safepoint has saved. `live` is the response that made the reply."""
    saved = [p.data for p in reply.content if isinstance(p, Opaque) and p.provider == OURS]
    if reply.partial or not saved:
        text = sendable(reply.text)
        parts: list[ai.ModelResponsePart] = [ai.TextPart(text)] if text else []
        parts += [ai.ToolCallPart(c.name, c.arguments, c.id) for c in reply.tool_calls]
        return ai.ModelResponse(parts)
    response = live or load([saved[0]["response"]])[0]
    assert isinstance(response, ai.ModelResponse)
    for place, call in zip(saved[0]["calls"], reply.tool_calls, strict=True):
        parts = list(response.parts)
        if isinstance(part := parts[place], ai.ToolCallPart) and part.tool_call_id != call.id:
            parts[place] = replace(part, tool_call_id=call.id)
            response = replace(response, parts=parts)
    return response


def text_and_native(value: Any) -> tuple[str, Any]:
    """What the journal shows of a tool's return value, and what it needs to make that again."""
    if isinstance(value, str):
        return value, None
    whole = value if isinstance(value, ai.ToolReturn) else ai.ToolReturn(value)
    parts: list[ai.ModelRequestPart] = [
        ai.ToolReturnPart("", whole.return_value, "", metadata=whole.metadata),
        *([ai.UserPromptPart(whole.content)] if whole.content else []),
    ]
    try:
        native = {"returned": dump([ai.ModelRequest(parts)])[0], "tools": whole.tools}
        return _text(whole.return_value), native
    except Exception:  # the tool has acted, so it has a result whatever it returned (H12)
        return as_text(whole.return_value), None


def _text(value: Any) -> str:
    return ai.ToolReturnPart("", value, "").model_response_str()


def return_of(result: ToolResult, native: Any) -> ai.ToolReturn[Any]:
    """The saved text prevails, since safepoint may have added to it."""
    text = sendable(result.text)
    if not native or "returned" not in native:
        files = [_file(each) for each in result.media]
        return ai.ToolReturn([text, *files] if files else text)
    part, *more = load([native["returned"]])[0].parts
    assert isinstance(part, ai.ToolReturnPart)
    value: Any = part.content
    if _text(value) != text:
        value = [text, *part.files] if part.files else text
    content = more[0].content if more and isinstance(more[0], ai.UserPromptPart) else None
    return ai.ToolReturn(value, content=content, metadata=part.metadata, tools=native["tools"])


def _result_parts(result: ToolResult, native: Any) -> Sequence[ai.ModelRequestPart]:
    whole = return_of(result, native)
    part = ai.ToolReturnPart(
        result.name,
        whole.return_value,
        result.call_id,
        metadata=whole.metadata,
        outcome="success" if result.outcome is Outcome.OK else "failed",
    )
    return [part, ai.UserPromptPart(whole.content)] if whole.content else [part]
