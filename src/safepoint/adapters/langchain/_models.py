"""One model call of a graph, made through the session."""

import json
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from itertools import repeat
from typing import Any, TypeVar
from uuid import UUID, uuid4

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain.agents.structured_output import (
    OutputToolBinding,
    ProviderStrategy,
    ProviderStrategyBinding,
    ToolStrategy,
)
from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.tracers.context import register_configure_hook
from langgraph.constants import TAG_NOSTREAM

from safepoint._api.session import Session, answered_by
from safepoint._errors import ModelError
from safepoint._journal.codec import parse_object
from safepoint._messages import Finish, ModelItem, Opaque, ThinkingDelta, ToolCall, Usage
from safepoint.adapters.langchain._history import PROVIDER, native_reply, open_calls, reply_of
from safepoint.adapters.langchain._turn import Turn, current

T = TypeVar("T")

_FINISHES = {
    **dict.fromkeys(("end_turn", "stop_sequence", "completed"), "stop"),
    **dict.fromkeys(("max_tokens", "max_output_tokens", "model_context_window_exceeded"), "length"),
    "tool_use": "tool_calls",
    "content_filter": "refusal",
}
_FINISH_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
# LangChain checks this only at these providers' own addresses.
_ALWAYS_FINISH = ("openai", "anthropic")


class _Listener(AsyncCallbackHandler):
    """Passes on what the model streams. Its `tap_` methods are what makes a model stream."""

    run_inline = raise_error = True

    def __init__(self, session: Session) -> None:
        self._session = session
        self._run: UUID | None = None
        self.has_streamed = self.has_text = False
        self._calls: dict[object, tuple[str | None, list[str]]] = {}  # by their streamed index

    def arguments(self, call: Any) -> str:
        """As they were streamed if they are broken, since LangChain completes such JSON."""
        for call_id, pieces in self._calls.values():
            text = "".join(pieces) if call_id == call["id"] else ""
            if text.strip() and parse_object(text) is None:
                return text
        return json.dumps(call["args"])

    def tap_output_aiter(self, run_id: UUID, output: T) -> T:
        return output

    def tap_output_iter(self, run_id: UUID, output: T) -> T:
        return output

    async def on_chat_model_start(
        self, serialized: Any, messages: Any, *, run_id: UUID, **details: Any
    ) -> None:
        if TAG_NOSTREAM in (details.get("tags") or ()):  # a middleware's own call
            return
        self._run, self.has_streamed, self._calls = run_id, False, {}
        metadata = details.get("metadata") or {}
        if name := metadata.get("ls_model_name"):
            answered_by(self._session, metadata.get("ls_provider", ""), name)

    async def on_llm_new_token(self, token: Any, *, run_id: UUID, **details: Any) -> None:
        if run_id != self._run or (chunk := details.get("chunk")) is None:
            return
        self.has_streamed, message = True, chunk.message
        if not isinstance(message.content, str) or message.additional_kwargs:
            for block in message.content_blocks:
                if block["type"] == "reasoning" and block.get("reasoning"):
                    self._session.emit(ThinkingDelta(block["reasoning"]))
        if text := str(message.text):
            self.has_text = True
            self._session.emit(text)
        for piece in getattr(message, "tool_call_chunks", ()):
            place = object() if piece["index"] is None else piece["index"]
            if piece["id"] and self._calls.get(place, (None,))[0] not in (None, piece["id"]):
                self._calls[object()] = self._calls.pop(place)  # a server gives all one index
            self._calls.setdefault(place, (piece["id"], []))[1].append(piece["args"] or "")
            self._session.emit("")  # long arguments are no stall


_listener: ContextVar[_Listener | None] = ContextVar("safepoint.langchain.model", default=None)
register_configure_hook(_listener, inheritable=True)


async def ask_model(
    turn: Turn,
    call: Callable[[], Awaitable[ModelResponse[Any]]],
    sent: Sequence[Any],
    state: Mapping[str, Any] | None = None,
) -> tuple[list[BaseMessage], bool]:
    """The messages of the saved reply, and whether they hold a structured response."""
    state = turn.state if state is None and turn.is_state_new else state
    history, turn.is_state_new = None if state is None else state.get("messages"), False
    is_live = False

    async def live() -> list[ModelItem]:
        nonlocal is_live
        is_live = True
        current.set(None)
        _listener.set(listener := _Listener(turn.session))
        response = await call()
        items: list[ModelItem] = []
        for message in response.result:
            if message.id is None or message.id in map(getattr, sent, repeat("id"), repeat("")):
                message.id = str(uuid4())  # with an earlier reply's id it would replace that
            if isinstance(message, AIMessage):
                if not listener.has_text:
                    turn.session.emit(str(message.text))
                items += _facts(message, listener.has_streamed)
        native = {"messages": turn.codec.encode(list(response.result))}
        if response.structured_response is not None:
            native["structured"] = True
        items.insert(0, Opaque(PROVIDER, native))
        for _, each in open_calls(response.result):
            items.append(ToolCall(each["id"] or "", each["name"], listener.arguments(each)))
        if history is not None:
            items += turn.kept.so_far(history, turn.values(state))
        return items

    last = sent[-1] if sent else None
    is_feedback = isinstance(last, BaseMessage) and not isinstance(last, AIMessage)
    feedback = str(last.text) if last is not None and is_feedback else None
    reply = await turn.session.model(live, feedback=feedback or "Go on.")
    turn.calls, turn.asked, turn.reviews = {each.id: each for each in reply.tool_calls}, set(), {}
    turn.written = None
    saved = turn.kept.take(reply)
    turn.ids = {} if is_live else _changed_ids(saved, history or ())
    messages = reply_of(reply, turn.codec)
    return messages, "structured" in (native_reply(reply) or ())


def _changed_ids(saved: Sequence[dict[str, Any]], messages: Sequence[Any]) -> dict[Any, Any]:
    """A hook's messages get other ids in a replay."""
    if len(messages) != len(saved):
        return {}
    return {
        was["id"]: now.id
        for was, now in zip(saved, messages, strict=True)
        if isinstance(now, BaseMessage) and was.get("id", now.id) != now.id
    }


def _facts(message: AIMessage, has_streamed: bool) -> Iterator[ModelItem]:
    if (usage := message.usage_metadata) and usage["input_tokens"]:  # else it is estimated
        inputs, outputs = (
            usage.get("input_token_details", {}),
            usage.get("output_token_details", {}),
        )
        yield Usage(
            usage["input_tokens"],
            usage["output_tokens"],
            cache_read_tokens=inputs.get("cache_read") or 0,
            cache_write_tokens=inputs.get("cache_creation") or 0,
            reasoning_tokens=outputs.get("reasoning") or 0,
        )
    metadata = message.response_metadata
    reason = (metadata.get("incomplete_details") or {}).get("reason") or next(
        (metadata[key] for key in _FINISH_KEYS if metadata.get(key)), None
    )
    if reason not in (None, "in_progress"):
        yield Finish(_FINISHES.get(str(reason).lower(), str(reason).lower()))
    elif has_streamed and metadata.get("model_provider") in _ALWAYS_FINISH:
        raise ModelError("the model's stream ended before its reply was whole")


def structured_response(request: ModelRequest[Any], messages: Sequence[BaseMessage]) -> Any:
    """Parses the saved reply as LangChain parsed it when it was new."""
    wanted: Any = request.response_format
    schema = getattr(wanted, "schema", wanted) if not isinstance(wanted, type) else wanted
    reply = next(each for each in messages if isinstance(each, AIMessage))
    answers = {each.name for each in messages if isinstance(each, ToolMessage)}
    for call in reply.tool_calls:
        if call["name"] in answers:
            specs = (
                wanted if isinstance(wanted, ToolStrategy) else ToolStrategy(schema)
            ).schema_specs
            spec = next((each for each in specs if each.name == call["name"]), specs[0])
            return OutputToolBinding.from_schema_spec(spec).parse(call["args"])
    return ProviderStrategyBinding.from_schema_spec(ProviderStrategy(schema).schema_spec).parse(
        reply
    )
