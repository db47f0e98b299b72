"""AG-UI 1.0. Its thread is a run, and its run is one stream."""

import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from safepoint._events import Question
from safepoint._messages import Media
from safepoint.adapters.web import _input
from safepoint.adapters.web._conversation import (
    Call,
    Called,
    Change,
    Closed,
    Conversation,
    Reply,
    Said,
    Thought,
    UserMessage,
    Withdrew,
    Wrote,
)
from safepoint.adapters.web._errors import bad_request
from safepoint.adapters.web._input import Json, Submission
from safepoint.adapters.web._protocol import RUN_FAILED, Frames, describe, in_base64
from safepoint.machines.lifecycle import Status

SNAPSHOT_MEDIA_BYTES = 4 * 2**20  # the official client gives up on an event of 10 MiB


class AgUi:
    def __init__(self) -> None:
        self.path, self.id_field, self.trailer = "/ag-ui", "threadId", b""
        self.headers: dict[str, str] = {}
        self.holds_one_turn, self.attaches_at_rest = False, True

    def read(self, body: Json) -> Submission:
        _input.read_id("runId", body.get("runId"))
        messages = _input.read_objects("messages", body.get("messages"))
        is_new = bool(messages) and messages[-1].get("role") == "user"
        submission = Submission(_read_message(messages[-1]) if is_new else None)
        for entry in _input.read_objects("resume", body.get("resume") or []):
            question_id = _input.read_id("interruptId", entry.get("interruptId"))
            match entry.get("status"):
                case "resolved":
                    submission.answers[question_id] = _input.read_answer(entry.get("payload"))
                case "cancelled":
                    submission.abandoned.append(question_id)
                case _:
                    raise bad_request('the status of a resume entry is "resolved" or "cancelled"')
        return submission

    def messages(self, conversation: Conversation, waiting: Sequence[UserMessage]) -> list[Json]:
        """Without the waiting ones: the client would keep them ahead of the reply under way."""
        return _messages(conversation)

    def writer(self, conversation: Conversation, run_id: str, body: Json) -> "_Writer":
        return _Writer(conversation, run_id, body)


def _read_message(message: Json) -> UserMessage:
    content = message.get("content")
    if isinstance(content, str):
        return _input.read_message(message.get("id"), [content])
    parts = _input.read_objects("content that is not a string", content)
    return _input.read_message(message.get("id"), map(_read_part, parts))


def _read_part(part: Json) -> str | Media:
    match part:
        case {"type": "text", "text": str(text)}:
            return text
        case {"source": {"type": "data", "value": str(data), "mimeType": str(media_type)}}:
            return _input.read_base64(data, media_type)
        case {"source": {"type": "url", "value": str(url), **rest}}:
            return _input.read_data_url(url, rest.get("mimeType"))
    raise bad_request("a part of a message must be text, or an image or a PDF with its data")


def _messages(conversation: Conversation, media_bytes: float = float("inf")) -> list[Json]:
    """The newest files are given in full, up to `media_bytes`, and the others are named."""
    newest_first: list[Json] = []
    for turn in reversed(conversation.turns):
        for entry in reversed([*turn.prompts, *turn.entries]):
            if isinstance(entry, Reply):
                newest_first += reversed([*_reply_messages(entry)])
                continue
            content: str | list[Json] = entry.text
            if entry.has_media:
                media_bytes -= sum(len(p.data) for p in entry.parts if isinstance(p, Media))
                content = [_part(part, in_full=media_bytes >= 0) for part in entry.parts]
            newest_first.append({"id": entry.id, "role": "user", "content": content})
    return newest_first[::-1]


def _part(part: str | Media, *, in_full: bool) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if not in_full:
        return {"type": "text", "text": f"[{part.media_type}, {len(part.data):,} bytes]"}
    source = {"type": "data", "value": in_base64(part), "mimeType": part.media_type}
    return {
        "type": "image" if part.media_type.startswith("image/") else "document",
        "source": source,
    }


def _reply_messages(reply: Reply) -> Iterator[Json]:
    message: Json = {"id": reply.id, "role": "assistant"}
    if reply.length:
        message["content"] = reply.text
    if reply.calls:
        message["toolCalls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in reply.calls
        ]
    if reply.length or reply.calls:
        yield message
    yield from ({"id": _result_id(c), **_result(c)} for c in reply.calls if c.outcome)


def _result_id(call: Call) -> str:
    return f"sp-result-{call.id}"


def _result(call: Call) -> Json:
    outcome = {"safepoint": {"outcome": call.outcome}}
    return {"role": "tool", "toolCallId": call.id, "content": call.output, "metadata": outcome}


def _event(kind: str, **fields: Any) -> Json:
    return {"type": kind, **fields}


class _Writer:
    def __init__(self, conversation: Conversation, run_id: str, body: Json) -> None:
        self._conversation = conversation
        self._ids = {"threadId": run_id, "runId": body.get("runId") or uuid.uuid4().hex}
        self._own_message = (body.get("messages") or [{}])[-1].get("id")
        self._text: str | None = None  # the ids of the messages that are open
        self._thinking: str | None = None

    def begin(self) -> Frames:
        yield _event("RUN_STARTED", **self._ids, protocolVersion="1.0")

    def catch_up(self) -> Frames:
        yield from self._close()
        messages = _messages(self._conversation, SNAPSHOT_MEDIA_BYTES)
        yield _event("MESSAGES_SNAPSHOT", messages=messages)

    def take_over(self, *, mid_reply: bool) -> None:
        """A client adds to a message that it has when that message is started again."""

    def write(self, change: Change) -> Frames:
        match change:
            case Wrote(reply, text):
                yield from self._close_thinking()
                if self._text != reply.id:
                    yield from self._close()
                    self._text = reply.id
                    yield _event("TEXT_MESSAGE_START", messageId=reply.id, role="assistant")
                yield _event("TEXT_MESSAGE_CONTENT", messageId=reply.id, delta=text)
            case Thought(_, text):
                if self._thinking is None:
                    self._thinking = thinking = f"sp-thinking-{uuid.uuid4().hex}"
                    yield _event("REASONING_START", messageId=thinking)
                    yield _event("REASONING_MESSAGE_START", messageId=thinking, role="reasoning")
                yield _event("REASONING_MESSAGE_CONTENT", messageId=self._thinking, delta=text)
            case Withdrew(_, text):
                yield from self.catch_up() if text else self._close_thinking()
            case Said(message) if message.id != self._own_message:
                yield from self.catch_up() if message.has_media else self._say(message)
            case Called():
                yield from self._call(change)
            case Closed():
                yield from self._close()

    def write_earlier(self, change: Change) -> Frames:
        if isinstance(change, Called) and change.stage == "finished":
            yield from self._call(change)

    def finish(self, status: Status, questions: Sequence[Question]) -> Frames:
        if status is Status.FAILED:
            yield from self.fail(RUN_FAILED)
            return
        yield from self._close()
        outcome: Json = {"type": "success" if status is Status.COMPLETED else "cancelled"}
        if questions and status is Status.SUSPENDED:
            outcome = {"type": "interrupt", "interrupts": [*map(describe, questions)]}
        metadata = {"safepoint": {"status": status}}
        yield _event("RUN_FINISHED", **self._ids, outcome=outcome, metadata=metadata)

    def fail(self, message: str) -> Frames:
        yield from self._close()
        code = "run_failed" if message == RUN_FAILED else "stream_failed"
        yield _event("RUN_ERROR", message=message, code=code)

    def _say(self, message: UserMessage) -> Frames:
        yield from self._close()
        yield _event("TEXT_MESSAGE_START", messageId=message.id, role="user")
        yield _event("TEXT_MESSAGE_CONTENT", messageId=message.id, delta=message.text)
        yield _event("TEXT_MESSAGE_END", messageId=message.id)

    def _call(self, change: Called) -> Frames:
        call = change.call
        if change.stage == "new":
            yield from self._close()
            names = {"toolCallName": call.name, "parentMessageId": call.reply.id}
            yield _event("TOOL_CALL_START", toolCallId=call.id, **names)
            yield _event("TOOL_CALL_ARGS", toolCallId=call.id, delta=call.arguments)
            yield _event("TOOL_CALL_END", toolCallId=call.id)
        elif change.stage == "asked" and call.question:
            # An interrupt comes only with the stream's end, and other calls may still run.
            yield _event("CUSTOM", name="safepoint.question", value=describe(call.question))
        elif change.stage == "finished":
            yield _event("TOOL_CALL_RESULT", messageId=_result_id(call), **_result(call))

    def _close(self) -> Frames:
        yield from self._close_thinking()
        if self._text is not None:
            yield _event("TEXT_MESSAGE_END", messageId=self._text)
            self._text = None

    def _close_thinking(self) -> Frames:
        if self._thinking is not None:
            yield _event("REASONING_MESSAGE_END", messageId=self._thinking)
            yield _event("REASONING_END", messageId=self._thinking)
            self._thinking = None
