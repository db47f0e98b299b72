"""The messages that wait in an inbox, as a host and a checkpoint see them (Q4)."""

from dataclasses import dataclass

from safepoint._api.messages import MessageQueue, read_body
from safepoint._engine.ledger import MessageTypes, custom_part
from safepoint._messages import Custom
from safepoint._runtime.conversation import Record
from safepoint.stores._protocol import Inbox


@dataclass(frozen=True, slots=True, kw_only=True)
class WaitingMessage:
    """A message that is queued, and not yet in the history."""

    id: str
    queue: MessageQueue
    text: str | None
    """What the model will read. None for a custom message that it never sees."""
    custom: Custom | None
    interrupt: bool


def waiting_in(inbox: Inbox) -> list[Record]:
    return [
        {"id": letter.id, "queue": letter.queue, "body": read_body(letter)}
        for letter in inbox.letters
        if letter.queue != "control"
    ]


def as_message(waiting: Record, types: MessageTypes) -> WaitingMessage:
    body = waiting["body"]
    return WaitingMessage(
        id=waiting["id"],
        queue=waiting["queue"],
        text=body.get("text"),
        custom=custom_part(body, types) if "type" in body else None,
        interrupt="cut" in body,
    )
