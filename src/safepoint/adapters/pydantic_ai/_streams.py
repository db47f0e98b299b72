"""What safepoint hears of a response of pydantic-ai, as it streams and at its end."""

from collections.abc import Iterator

from pydantic_ai import messages as ai
from pydantic_ai.models import Model, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel

from safepoint._errors import ModelError
from safepoint._messages import Finish, TextDelta, ThinkingDelta, Usage

_FINISHES = {"tool_call": "tool_calls", "content_filter": "refusal"}


def members(model: Model) -> list[Model]:
    """The models that may answer, the usual one first."""
    if isinstance(model, WrapperModel):
        return members(model.wrapped)
    if isinstance(model, FallbackModel):
        return [each for member in model.models for each in members(member)]
    return [model]


def can_stream(model: Model) -> bool:
    return all(
        each.stream_function is not None
        if isinstance(each, FunctionModel)
        else type(each).request_stream is not Model.request_stream
        for each in members(model)
    )


def delta_of(event: ai.ModelResponseStreamEvent) -> TextDelta | ThinkingDelta | None:
    match event:
        case (
            ai.PartStartEvent(part=ai.TextPart(content=text))
            | ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text))
        ) if text:
            return TextDelta(text)
        case (
            ai.PartStartEvent(part=ai.ThinkingPart(content=thought))
            | ai.PartDeltaEvent(delta=ai.ThinkingPartDelta(content_delta=thought))
        ) if thought:
            return ThinkingDelta(thought)
    return None


def whole(stream: StreamedResponse) -> ai.ModelResponse:
    """pydantic-ai gives a response even if its stream ended early, and that is no answer (H7)."""
    response = stream.get()
    # Its reader of Chat Completions makes up the reason "stop".
    makes_one_up = any(kind.__name__ == "OpenAIStreamedResponse" for kind in type(stream).__mro__)
    has_reason = (
        "finish_reason" in (response.provider_details or {})
        or response.finish_reason not in (None, "stop" if makes_one_up else None)
        or response.state == "suspended"
    )
    if response.state == "incomplete" or (response.provider_url and not has_reason):
        raise ModelError(f"the stream of {response.model_name} ended before its reply did")
    if response.finish_reason == "error" and (response.text or response.tool_calls):
        raise ModelError(f"{response.model_name} failed in the middle of its reply")
    return response


def usage_of(response: ai.ModelResponse | StreamedResponse) -> Iterator[Usage]:
    """Nothing if the provider has not counted, so that safepoint estimates."""
    if (usage := response.usage).input_tokens or usage.output_tokens:
        yield Usage(
            usage.input_tokens,
            usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            reasoning_tokens=usage.output_reasoning_tokens,
        )


def finish_of(response: ai.ModelResponse) -> Finish:
    reason = response.finish_reason or ("tool_call" if response.tool_calls else "stop")
    return Finish(_FINISHES.get(reason, reason))
