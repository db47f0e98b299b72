"""Writes the letters that go into a run's inbox, from this process or any other (Q1, Q4, O4)."""

import uuid
from typing import TYPE_CHECKING, Any, Literal, Self

from safepoint._checks import check_text
from safepoint._journal import codec
from safepoint._journal.data import copy_json
from safepoint._runtime.conversation import Record
from safepoint.stores._protocol import Letter, Store

if TYPE_CHECKING:
    from pydantic import BaseModel

MessageQueue = Literal["steer", "follow_up"]


class MessageId(str):
    """The id of a message that is durably queued."""

    run_active: bool
    """False if the run had stopped or completed: the message then waits for its resume."""

    @classmethod
    def _of(cls, letter_id: str, run_active: bool) -> Self:
        self = cls(letter_id)
        self.run_active = run_active
        return self


def message_body(message: "str | BaseModel") -> Record:
    """A text, or a custom message: its type's name, its JSON, and what the model reads of it."""
    if not hasattr(message, "model_dump"):
        return {"text": check_text("a message", message)}
    assert not isinstance(message, str)
    data = copy_json(message.model_dump(mode="json", by_alias=True), "a custom message")
    body: Record = {"type": type(message).__name__, "data": data}
    if hasattr(message, "for_model"):
        body["text"] = check_text("what for_model returns", message.for_model())
    return body


async def post_message(
    store: Store,
    run_id: str,
    queue: MessageQueue,
    message: "str | BaseModel",
    message_id: str | None,
    interrupt: bool = False,
) -> MessageId:
    body = message_body(message) | ({"cut": True} if interrupt else {})
    letter_id = uuid.uuid4().hex if message_id is None else str(check_text("an id", message_id))
    run_active = await store.post(run_id, Letter(letter_id, queue, codec.encode(body)))
    return MessageId._of(letter_id, run_active)


def control_letter(token: int, op: Literal["cancel", "loop"], **body: Any) -> Letter:
    """A cancel has `mode` (an int), `timeout`, `recursive`, `cancels` and `address`.

    A loop command has `command` and `grant_id`, and is answered by a "verdict" record.
    """
    return Letter(uuid.uuid4().hex, "control", codec.encode({"op": op, **body}), token)


def read_body(letter: Letter) -> Record:
    body: Record = codec.decode(letter.body, f"message {letter.id!r}")
    return body
