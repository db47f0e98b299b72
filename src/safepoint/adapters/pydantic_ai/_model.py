"""A model of pydantic-ai, as a model of `sp.Agent`."""

import weakref
from collections.abc import AsyncIterator, Iterator

from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from safepoint._errors import ModelError, recurring_error
from safepoint._failures import on_content
from safepoint._messages import Message, ModelItem, Request, ToolCall
from safepoint.adapters.pydantic_ai import _history, _streams


class PydanticAIModel:
    """Any model of pydantic-ai that streams, such as Gemini, Bedrock's or Mistral's.

    Args:
        model: The model, or its name there, such as `"google:gemini-3.8-flash"`.
        settings: pydantic-ai's `ModelSettings`, for every request.
    """

    def __init__(self, model: Model | str, *, settings: ModelSettings | None = None) -> None:
        if not isinstance(model, Model | str):
            raise TypeError(f"this takes a model of pydantic-ai, not {type(model).__name__}")
        self._model, self._settings = infer_model(model), settings
        usual = _streams.members(self._model)[0]
        self.name, self.provider = usual.model_name, usual.system
        if not _streams.can_stream(self._model):
            raise ValueError(f"pydantic-ai cannot stream the replies of {self.name}")
        self._responses: dict[int, ai.ModelResponse] = {}  # by the id of a message that lives

    def __repr__(self) -> str:
        return f"PydanticAIModel({f'{self.provider}:{self.name}'!r})"

    async def stream(self, request: Request) -> AsyncIterator[ModelItem]:
        tools = [
            ToolDefinition(
                name=each.name,
                description=each.description,
                parameters_json_schema=dict(each.parameters),
            )
            for each in request.tools
        ]
        instructions = [ai.InstructionPart(request.instructions)] if request.instructions else None
        parameters = ModelRequestParameters(function_tools=tools, instruction_parts=instructions)
        history = _history.convert(request.messages, respond=self._response_of)
        async with model_request_stream(
            self._model,
            self._model.prepare_messages(history, parameters),  # which fits ids to the provider
            model_settings=self._settings,
            model_request_parameters=parameters,
        ) as stream:
            async for event in stream:
                if (delta := _streams.delta_of(event)) is not None:
                    yield delta
                elif (feed_watchdog := on_content.get()) is not None:
                    feed_watchdog()
        for usage in _streams.usage_of(stream):
            yield usage
        for item in self._ending(_streams.whole(stream)):
            yield item

    def _response_of(self, reply: Message) -> ai.ModelResponse:
        if (response := self._responses.get(id(reply))) is None:
            response = self._responses[id(reply)] = _history.response_of(reply)
            weakref.finalize(reply, self._responses.pop, id(reply))
        return response

    def _ending(self, response: ai.ModelResponse) -> Iterator[ModelItem]:
        reason, has_text = response.finish_reason, bool((response.text or "").strip())
        if response.state == "suspended":
            raise recurring_error(f"{self.name} paused its reply, which this adapter cannot resume")
        if reason == "content_filter":  # its words are the answer, and its calls are dropped
            if not has_text:
                raise recurring_error(f"{self.name} refused to answer")
        elif not (has_text or response.tool_calls) and reason not in (None, "stop"):
            make = recurring_error if reason == "length" else ModelError
            raise make(f"the reply of {self.name} ended with {reason!r} before any text or call")
        else:
            is_plain = all(map(_is_plain, response.parts))
            items = _history.calls_and_opaque(response)
            yield from (each for each in items if isinstance(each, ToolCall) or not is_plain)
        yield _streams.finish_of(response)


def _is_plain(part: ai.ModelResponsePart) -> bool:
    """Whether safepoint's own message has all of it."""
    return isinstance(part, ai.TextPart | ai.ToolCallPart) and not (
        part.id or part.provider_details
    )
