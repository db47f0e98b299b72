"""Sends each of the SDK's model calls through the session."""

import copy
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import replace
from typing import Any, cast

import agents as sdk
from agents.models import get_default_model
from openai.types.responses import Response

from safepoint._api.session import Session, has_run, turns_of
from safepoint._errors import ModelError
from safepoint._failures import on_content
from safepoint._messages import Finish, ModelItem, Opaque, TextDelta, ThinkingDelta, ToolCall
from safepoint.adapters._providers.usage import openai_usage
from safepoint.adapters.openai_agents import _items
from safepoint.adapters.openai_agents._team import check_settings

_THINKING = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")


def usual_model(model: str | sdk.Model | None) -> tuple[str, str]:
    """Its provider and its name."""
    if isinstance(model, sdk.Model):
        name = str(getattr(model, "model", None) or type(model).__name__)
        is_openai = isinstance(model, sdk.OpenAIResponsesModel | sdk.OpenAIChatCompletionsModel)
        return "openai" if is_openai else "", name
    name = (model or get_default_model()).removeprefix("openai/")
    return "" if "/" in name else "openai", name


class Models(sdk.ModelProvider):
    """Guards the models that are given by name, and those that are given as objects."""

    def __init__(self, session: Session, provider: sdk.ModelProvider, streams: bool) -> None:
        self._session, self._provider, self._streams = session, provider, streams
        self.calls: dict[str, ToolCall] = {}  # of the last reply
        self._replies = 0

    def replayed(self) -> set[str]:
        """The tools that the coming reply has run, if it is a saved one.

        They were enabled then, whatever a rule says now that the tools have had their effects.
        """
        turns = turns_of(self._session)
        return {
            call.name
            for reply in turns.replies[self._replies : self._replies + 1]
            for call in reply.tool_calls
            if has_run(self._session, call.id)
        }

    def enabling(self, name: str, rule: Any) -> Any:
        def is_enabled(*facts: Any) -> Any:
            return name in self.replayed() or (rule(*facts) if callable(rule) else rule)

        return rule if rule is True else is_enabled

    def get_model(self, model_name: str | None) -> sdk.Model:
        return self._guarded(self._provider.get_model(model_name))

    def guard(self, model: str | sdk.Model | None) -> str | sdk.Model | None:
        return self._guarded(model) if isinstance(model, sdk.Model) else model

    def _guarded(self, model: sdk.Model) -> sdk.Model:
        """A copy, and no wrapper, since the runner also asks a model for its default settings."""
        provider, name = usual_model(model)

        async def get_response(**request: Any) -> sdk.ModelResponse:
            check_settings(request["model_settings"])
            live = self._stream if self._streams else self._fetch
            reply = await self._session.model(
                lambda: live(model, request), name=name, provider=provider
            )
            self._replies += 1
            self.calls = {each.id: each for each in reply.tool_calls}
            saved = _items.saved_response(reply) or {}
            return sdk.ModelResponse(
                _items.as_objects(_items.reply_items(reply)),
                _usage(saved.get("usage") or {}),
                saved.get("id"),
            )

        guarded = copy.copy(model)
        vars(guarded)["get_response"] = get_response
        return guarded

    async def _stream(self, model: sdk.Model, request: dict[str, Any]) -> Iterator[ModelItem]:
        settings: sdk.ModelSettings = request["model_settings"]
        if settings.include_usage is None:
            settings = replace(settings, include_usage=True)
        response: Response | None = None
        has_text, feed_watchdog = False, on_content.get()
        request = {**request, "model_settings": settings}
        events = model.stream_response(**request)
        async with aclosing(cast(AsyncGenerator[Any], events)) as stream:
            async for event in stream:
                if event.type in ("response.output_text.delta", "response.refusal.delta"):
                    self._session.emit(event.delta)
                    has_text = True
                elif event.type in _THINKING:
                    self._session.emit(ThinkingDelta(event.delta))
                elif event.type == "response.completed":
                    response = event.response
                elif feed_watchdog is not None:
                    feed_watchdog()
        if response is None:
            raise ModelError("the model's stream ended before its reply did")
        # The SDK completes whatever a chat server has sent, and hides the finish reason.
        is_chat = isinstance(model, sdk.OpenAIChatCompletionsModel)
        if is_chat and settings.include_usage and response.usage is None:
            raise ModelError(
                "the model's stream ended before its reply did, for it reported no usage. "
                "If this server never does, protect the agent with stream=False"
            )
        usage = None if response.usage is None else response.usage.to_dict(mode="json")
        return _reply(response.output, usage, response.id, has_text)

    async def _fetch(self, model: sdk.Model, request: dict[str, Any]) -> Iterator[ModelItem]:
        response = await model.get_response(**request)
        used = response.usage
        usage = {
            "input_tokens": used.input_tokens,
            "output_tokens": used.output_tokens,
            "input_tokens_details": used.input_tokens_details.to_dict(),
            "output_tokens_details": used.output_tokens_details.to_dict(),
        }
        return _reply(response.output, usage if used.total_tokens else None, response.response_id)


def _reply(
    output: list[Any], usage: _items.Item | None, response_id: str | None, has_text: bool = False
) -> Iterator[ModelItem]:
    items = [each.to_dict(mode="json", warnings=False) for each in output]
    calls = [each for each in items if each["type"] == "function_call"]
    parts = [part for each in items if each["type"] == "message" for part in each["content"]]
    if not has_text:
        yield from (TextDelta(each.get("text") or each.get("refusal") or "") for each in parts)
    for call in calls:
        name, namespace = call["name"], call.get("namespace")
        name = name if namespace in (None, "", name) else f"{namespace}.{name}"
        yield ToolCall(call.get("call_id", ""), name, call.get("arguments", ""))
    yield Opaque(_items.PROVIDER, {"output": items, "usage": usage, "id": response_id})
    if usage is not None:
        yield openai_usage(usage, "input_tokens", "output_tokens")
    is_refusal = any(each["type"] == "refusal" for each in parts)
    yield Finish("tool_calls" if calls else "refusal" if is_refusal else "stop")


def _usage(report: _items.Item) -> sdk.Usage:
    counts = openai_usage(report, "input_tokens", "output_tokens")
    usage = sdk.Usage(requests=1, input_tokens=counts.input_tokens)
    usage.output_tokens = counts.output_tokens
    usage.total_tokens = counts.input_tokens + counts.output_tokens
    usage.input_tokens_details.cached_tokens = counts.cache_read_tokens
    usage.output_tokens_details.reasoning_tokens = counts.reasoning_tokens
    return usage
