"""Puts each model request of a pydantic-ai run to the session.

The hook is the model itself, so that history processors and other hooks also run in a replay. One
ask of the session spans the framework's own attempts, so that its fallbacks and retries still work.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, cast

from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    WrapModelRequestHandler,
)
from pydantic_ai.exceptions import ModelRetry, SkipModelRequest
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestContext,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from safepoint._api.session import Session, answered_by
from safepoint._errors import ModelError
from safepoint._failures import on_content
from safepoint._messages import Message, ModelItem, TextDelta, ToolCall
from safepoint._tools.results import as_text
from safepoint.adapters._kept import Kept
from safepoint.adapters.pydantic_ai import _streams
from safepoint.adapters.pydantic_ai._history import calls_and_opaque, response_of


class _Ask:
    """`session.model`, turned inside out: the reply is made by whoever opened the ask."""

    def __init__(self, session: Session, model: Model, feedback: str | None) -> None:
        loop, usual = asyncio.get_running_loop(), _streams.members(model)[0]
        self.is_live: asyncio.Future[bool] = loop.create_future()
        self.outcome: asyncio.Future[Iterable[ModelItem] | Exception] = loop.create_future()
        self.on_content, self.has_text = on_content.get(), False
        self.is_in_text = False  # a stream has sent some, and has not ended
        self.reply = loop.create_task(self._ask(session, usual, feedback))

    async def _ask(self, session: Session, model: Model, feedback: str | None) -> Message:
        name, provider = model.model_name, model.system
        try:
            return await session.model(self._live, name=name, provider=provider, feedback=feedback)
        finally:
            if not self.is_live.done():
                self.is_live.set_result(False)

    async def _live(self) -> Iterable[ModelItem]:
        self.on_content = on_content.get()
        if not self.is_live.done():
            self.is_live.set_result(True)
        if isinstance(outcome := await asyncio.shield(self.outcome), Exception):
            raise outcome
        return outcome

    async def end(self, outcome: Iterable[ModelItem] | Exception) -> Message:
        """After an error this waits until the session cancels the loop."""
        self.outcome.set_result(outcome)
        return await self.reply


@dataclass(eq=False)
class Replies(AbstractCapability[Any]):
    """The outer of the two capabilities."""

    session: Session
    kept: Kept[ai.ModelMessage]
    streams: bool

    def __post_init__(self) -> None:
        self.calls: dict[str, ToolCall] = {}  # of the last reply
        self.ctx: RunContext[Any] | None = None
        self.on_deferred: Callable[..., Awaitable[DeferredToolResults | None]] | None = None
        self._ask: _Ask | None = None
        self._has_replied = False
        self._feedback: str | None = None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    def get_wrapper_model(self, model: Model) -> Model:
        return _Guarded(model, self)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """The user's handlers come between the two capabilities."""
        return None if self.on_deferred is None else await self.on_deferred(ctx, requests)

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: WrapModelRequestHandler,
    ) -> ai.ModelResponse:
        self.ctx, self._has_replied = ctx, False
        self._feedback = _feedback_in(request_context.messages[-1])
        try:
            try:
                response = await handler(request_context)
            except SkipModelRequest as skip:
                response = skip.response
            if self._has_replied and self._ask is None:
                return response
            # A hook has answered in the model's place, as a cache does.
            saved = await self.open(request_context.model)
            return saved or await self.save(response, request_context)
        except ModelRetry:
            if self._ask is not None:  # a hook has made an error into feedback for the model
                await self.save(ai.ModelResponse([]), request_context)
            raise
        except Exception as error:
            if self._ask is not None:
                await self._ask.end(error)
            raise
        finally:
            if self._ask is not None:
                self._ask.reply.cancel()
                self._ask = None

    async def open(self, model: Model) -> ai.ModelResponse | None:
        """The saved response, or None if one is to be made."""
        await self._end_if_broken_off()
        if self._ask is None:
            self._ask = _Ask(self.session, model, self._feedback)
            if not await self._ask.is_live:
                return self._take(await self._ask.reply)
        return None

    def hear(self, event: ai.ModelResponseStreamEvent) -> None:
        assert self._ask is not None
        if (delta := _streams.delta_of(event)) is not None:
            if isinstance(delta, TextDelta):
                self._ask.has_text = self._ask.is_in_text = True
            self.session.emit(delta)
        elif self._ask.on_content is not None:
            self._ask.on_content()

    def hear_the_end(self) -> None:
        assert self._ask is not None
        self._ask.is_in_text = False

    async def _end_if_broken_off(self) -> None:
        """Text that readers have seen cannot be taken back, so no other attempt may add to it."""
        if self._ask is not None and self._ask.is_in_text:
            await self._ask.end(
                ModelError("the model's stream broke off in the middle of its text")
            )

    async def save(self, response: ai.ModelResponse, of: ModelRequestContext) -> ai.ModelResponse:
        if self._ask is None:
            return response
        await self._end_if_broken_off()
        models = _streams.members(of.model)
        by = next((each for each in models if each.model_name == response.model_name), models[0])
        answered_by(self.session, by.system, by.model_name)
        output_tools = [each.name for each in of.model_request_parameters.output_tools]
        items: list[ModelItem] = [
            *([TextDelta(response.text)] if response.text and not self._ask.has_text else []),
            *calls_and_opaque(response, output_tools),
            *(() if self.ctx is None else self.kept.so_far(self.ctx.messages, {})),
            *_streams.usage_of(response),
            _streams.finish_of(response),
        ]
        return self._take(await self._ask.end(items), response)

    def _take(self, reply: Message, live: ai.ModelResponse | None = None) -> ai.ModelResponse:
        self._ask, self._has_replied = None, True
        self.kept.take(reply)
        self.calls = {call.id: call for call in reply.tool_calls}
        return response_of(reply, live)


def _feedback_in(request: ai.ModelMessage) -> str | None:
    for part in request.parts:
        if isinstance(part, ai.RetryFeedbackPart):
            return as_text(part.content)  # without its fence, which a user's message must lack
        if isinstance(part, ai.UserPromptPart) and isinstance(part.content, str):  # enqueued
            return part.content
        if isinstance(part, ai.ToolReturnPart) and part.outcome == "retried":
            return part.model_response_str(wrap_if_error=False)
    return None


class _Guarded(WrapperModel):
    def __init__(self, wrapped: Model, replies: Replies) -> None:
        super().__init__(wrapped)
        self._replies = replies

    async def request(
        self,
        messages: list[ai.ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ai.ModelResponse:
        request = (messages, model_settings, model_request_parameters)
        if saved := await self._replies.open(self.wrapped):
            return saved
        if not (self._replies.streams and _streams.can_stream(self.wrapped)):
            return await self.wrapped.request(*request)
        async with self.request_stream(*request, self._replies.ctx) as stream:
            async for _ in stream:
                pass
        return stream.get()

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ai.ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        if saved := await self._replies.open(self.wrapped):
            yield CompletedStreamedResponse(
                saved, model_request_parameters=model_request_parameters, replay_events=True
            )
            return
        request = (messages, model_settings, model_request_parameters, run_context)
        async with self.wrapped.request_stream(*request) as stream:
            yield cast(StreamedResponse, _Overheard(stream, self._replies))


class _Overheard:
    """A stream whose events the session hears too."""

    def __init__(self, stream: StreamedResponse, replies: Replies) -> None:
        vars(self).update(_stream=stream, _replies=replies)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._stream, name, value)

    def __aiter__(self) -> "_Overheard":
        return self

    async def __anext__(self) -> ai.ModelResponseStreamEvent:
        event: ai.ModelResponseStreamEvent | None = await anext(aiter(self._stream), None)
        if event is None:
            _streams.whole(self._stream)
            self._replies.hear_the_end()
            raise StopAsyncIteration
        self._replies.hear(event)
        return event
