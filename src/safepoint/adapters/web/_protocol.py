"""What the routes need of a chat protocol."""

import base64
from collections.abc import Iterator, Sequence
from typing import Protocol

from safepoint._events import Question
from safepoint._messages import Media
from safepoint.adapters.web._conversation import Change, Conversation, UserMessage, call_id
from safepoint.adapters.web._input import Json, Submission
from safepoint.machines.lifecycle import Status

Frames = Iterator[Json]

RUN_FAILED = "The run failed. Send a message to go on."


class Writer(Protocol):
    """Writes one stream. It begins with `begin`, and ends with `finish` or `fail`."""

    def begin(self) -> Frames: ...

    def catch_up(self) -> Frames:
        """For a client that attaches with no cursor."""

    def take_over(self, *, mid_reply: bool) -> None:
        """The client has the conversation so far, from another stream."""

    def write(self, change: Change) -> Frames: ...

    def write_earlier(self, change: Change) -> Frames:
        """A change to the turn before the client's own."""

    def finish(self, status: Status, questions: Sequence[Question]) -> Frames: ...

    def fail(self, message: str) -> Frames: ...


class ChatProtocol(Protocol):
    path: str
    id_field: str
    """Where a chat request has its run's id."""
    headers: dict[str, str]
    trailer: bytes
    holds_one_turn: bool
    """The response to a POST cannot go on into a further turn."""
    attaches_at_rest: bool

    def read(self, body: Json) -> Submission: ...

    def messages(self, conversation: Conversation, waiting: Sequence[UserMessage]) -> list[Json]:
        """As the protocol's client keeps them."""

    def writer(self, conversation: Conversation, run_id: str, body: Json) -> Writer: ...


def in_base64(media: Media) -> str:
    return base64.b64encode(media.data).decode()


def describe(question: Question) -> Json:
    described = {
        "id": question.id,
        "reason": question.kind.value,
        "message": question.question,
        "toolCallId": call_id(question.address, question.call.id),
    }
    if question.expires_at is not None:
        described["expiresAt"] = question.expires_at.isoformat()
    return described
