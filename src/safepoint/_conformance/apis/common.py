"""Requests and replies apart from their wire protocol."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

from safepoint._conformance.cases import Place
from safepoint._conformance.history import History, Message, PastCall, past_call

Json = dict[str, Any]
MODEL_NAME = "scripted"
INPUT_TOKENS, OUTPUT_TOKENS = 20, 10


class Request(NamedTuple):
    history: History
    tools: dict[str, Any]
    """The JSON Schema of each tool that the model may call, by name."""


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str
    tool: str
    """The script's name for the tool."""
    mark: str


class Reply(NamedTuple):
    number: int
    """That of its request."""
    opening: str
    rest: str
    calls: tuple[ToolCall, ...]

    @property
    def text(self) -> str:
        return self.opening + self.rest


Piece = bytes | Place | ToolCall
"""Bytes to send, a place at which the stream can be held, or a call whose last byte comes next."""


class NotStored(Exception):
    """The request refers to something that the server does not hold."""


class Codec(Protocol):
    """One API, for the length of one case."""

    title: str

    def read(self, body: Json, number: int) -> Request:
        """Raises AttributeError, KeyError or TypeError if the body is malformed."""

    def whole(self, reply: Reply) -> Json:
        """The body of an answer that is not streamed."""

    def stream(self, reply: Reply) -> Iterator[Piece]:
        """The stream up to its final events."""

    def ending(self, reply: Reply) -> bytes: ...

    def error_event(self, reply: Reply, message: str) -> bytes:
        """What ends a stream when the server fails within it."""


def error_body(status: int, message: str) -> Json:
    """An error in the form that the clients of all three APIs read."""
    kind = {429: "rate_limit_error", 500: "api_error"}.get(status, "invalid_request_error")
    code = {429: "rate_limit_exceeded", 500: "server_error"}.get(status)
    return {"type": "error", "error": {"type": kind, "message": message, "code": code}}


def forbids_calls(body: Json) -> bool:
    """Whether no call may come, or none would fit, as in a request that only warms a cache."""
    limits = (body.get(f"max_{name}") for name in ("tokens", "completion_tokens", "output_tokens"))
    return body.get("tool_choice") in ("none", {"type": "none"}) or any(n in (0, 1) for n in limits)


def forbids_several_calls(body: Json) -> bool:
    """Whether the request, in any of the APIs, allows only one call in a reply."""
    choice = body.get("tool_choice")
    disabled = isinstance(choice, dict) and choice.get("disable_parallel_tool_use") is True
    return disabled or body.get("parallel_tool_calls") is False


def event(data: Json, *, named: bool = True) -> bytes:
    name = f"event: {data['type']}\n" if named else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def in_two(reply: Reply, call: ToolCall, spell: Callable[[str], bytes]) -> Iterator[Piece]:
    """A call's arguments, split inside the value so that closing the quote gives a wrong call."""
    split = call.arguments.rindex('"') - 1
    yield spell(call.arguments[:split])
    if call is reply.calls[-1]:
        yield Place.IN_ARGUMENTS
    yield call
    yield spell(call.arguments[split:])


def text_of(content: Any) -> str:
    """The text of a string, or of a list of parts."""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content or () if "text" in part)


def read_call(id: Any, name: Any, arguments: Any) -> PastCall:
    """A call whose arguments are JSON in a string."""
    try:
        return past_call(id, name, json.loads(arguments))
    except (ValueError, TypeError, RecursionError):
        return PastCall(str(id), str(name), None, is_json=False)


def join_replies(messages: Iterable[Message]) -> list[Message]:
    """Make one message of each series of the assistant's, as the APIs with items or blocks do."""
    joined: list[Message] = []
    for message in messages:
        if joined and joined[-1].role == message.role == "assistant":
            first = joined.pop()
            message = Message("assistant", first.text + message.text, first.calls + message.calls)
        joined.append(message)
    return joined


def history_of(messages: list[Message], instructions: str = "") -> History:
    system = [message for message in messages if message.role in ("system", "developer")]
    return History(
        tuple(message for message in messages if message not in system),
        "\n".join([instructions, *(message.text for message in system)]),
    )
