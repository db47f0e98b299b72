"""Steering and follow-ups, as a host sends them and sees them wait (Q1, Q4)."""

import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from safepoint._api.owning import owning
from safepoint._api.prompts import Prompt, read_prompt
from safepoint._checks import check_text
from safepoint._errors import SafepointError
from safepoint._journal import codec, letters, records
from safepoint._journal.content import Encoder, media_of, text_of
from safepoint._journal.data import copy_json
from safepoint._journal.records import Record
from safepoint._journal.transcript import MessageTypes, custom_part
from safepoint._messages import Custom, Media
from safepoint.stores import Letter, Snapshot, Store, Write
from safepoint.stores._protocol import LetterWithMedia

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
    media: tuple[Media, ...] = ()


def message_body(message: Prompt | BaseModel) -> Record:
    """Text, with or without media, or a custom message: its type, its JSON, and its text."""
    if not isinstance(message, BaseModel) and not hasattr(message, "model_dump"):
        encoder = Encoder()
        text, content = read_prompt("a message", message, encoder)
        return {"content": content, "media": list(encoder.media)} if content else {"text": text}
    data = copy_json(message.model_dump(mode="json", by_alias=True), "a custom message")
    body: Record = {"type": type(message).__name__, "data": data}
    if hasattr(message, "for_model"):
        body["text"] = check_text("what for_model returns", message.for_model())
    return body


async def post_message(
    store: Store,
    run_id: str,
    queue: MessageQueue,
    message: Prompt | BaseModel,
    message_id: str | None,
    interrupt: bool = False,
) -> MessageId:
    letter = letter_of(queue, message, message_id, interrupt)
    return await posted(store, run_id, letter, await store.post(run_id, letter))


def letter_of(
    queue: MessageQueue, message: Prompt | BaseModel, message_id: str | None, interrupt: bool
) -> Letter:
    fields = message_body(message)
    body = letters.message(fields, interrupt)
    name = uuid.uuid4().hex if message_id is None else str(check_text("an id", message_id))
    if "media" in fields:
        return LetterWithMedia(name, queue, body, counted_size=letters.counted_size(fields))
    return Letter(name, queue, body)


async def posted(store: Store, run_id: str, letter: Letter, is_active: bool) -> MessageId:
    if isinstance(letter, LetterWithMedia) and not is_active:
        await _move_to_format_2(store, run_id)
    message_id = MessageId(letter.id)
    message_id.run_active = is_active
    return message_id


async def _move_to_format_2(store: Store, run_id: str) -> None:
    """Have an older release ask for an upgrade, and not call the letter damaged.

    The message is safe without this, so a failure here is no failure to send it.
    """
    with suppress(SafepointError):
        if not _is_in_format_2(await store.read(run_id)):
            async with owning(store, run_id) as (claim, stored):
                if not _is_in_format_2(stored):
                    entry = codec.encode([records.upgrade()])
                    await store.append(claim, Write(stored.info.length, entry, stored.inbox.stamp))


def _is_in_format_2(stored: Snapshot) -> bool:
    written = codec.records_in(stored.entries, stored.info.run_id)
    return any(record["k"] == "format" for record in written)


def as_message(waiting: Record, types: MessageTypes) -> WaitingMessage:
    body = waiting["body"]
    return WaitingMessage(
        id=waiting["id"],
        queue=waiting["queue"],
        text=text_of(body["content"]) if "content" in body else body.get("text"),
        custom=custom_part(body["type"], body["data"], types) if "type" in body else None,
        interrupt="cut" in body,
        media=tuple(map(media_of, body.get("media", ()))),
    )
