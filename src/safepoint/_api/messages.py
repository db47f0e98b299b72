"""Steering and follow-ups, as a host sends them and sees them wait (Q1, Q4)."""

import uuid
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from safepoint._checks import check_text
from safepoint._journal import letters
from safepoint._journal.data import copy_json
from safepoint._journal.records import Record
from safepoint._journal.transcript import MessageTypes, custom_part
from safepoint._messages import Custom
from safepoint.stores import Letter, Store

MessageQueue = Literal["steer", "follow_up"]


class MessageId(str):
    """The id of a message that is durably queued."""

    run_active: bool
    """False if the run had stopped or completed: the message then waits for its resume."""


@dataclass(frozen=True, slots=True, kw_only=True)
class WaitingMessage:
    """A message that is queued, and not yet in the history."""

    id: str
    queue: MessageQueue
    text: str | None
    """What the model will read. None for a custom message that it never sees."""
    custom: Custom | None
    interrupt: bool


def message_body(message: str | BaseModel) -> Record:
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
    message: str | BaseModel,
    message_id: str | None,
    interrupt: bool = False,
) -> MessageId:
    body = letters.message(message_body(message), interrupt)
    posted = MessageId(uuid.uuid4().hex if message_id is None else check_text("an id", message_id))
    posted.run_active = await store.post(run_id, Letter(str(posted), queue, body))
    return posted


def as_message(waiting: Record, types: MessageTypes) -> WaitingMessage:
    body = waiting["body"]
    return WaitingMessage(
        id=waiting["id"],
        queue=waiting["queue"],
        text=body.get("text"),
        custom=custom_part(body, types) if "type" in body else None,
        interrupt="cut" in body,
    )
