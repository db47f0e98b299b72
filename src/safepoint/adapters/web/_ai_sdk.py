"""The UI message stream of Vercel's AI SDK. A turn is one assistant message, and a reply a step."""

import json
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
    Opened,
    Reply,
    Said,
    Thought,
    Turn,
    UserMessage,
    Withdrew,
    Wrote,
    replay,
    replay_call,
)
from safepoint.adapters.web._errors import bad_request
from safepoint.adapters.web._input import Json, Submission
from safepoint.adapters.web._protocol import RUN_FAILED, Frames, describe, in_base64
from safepoint.machines.call import Outcome
from safepoint.machines.lifecycle import Status

_DISCARDED = {"safepoint": {"discarded": True}}


class AiSdk:
    """Each version has a path, for a client fails on a chunk that it does not know."""

    def __init__(self, version: int) -> None:
        self.path, self.id_field, self.trailer = f"/ai-sdk/{version}", "id", b"data: [DONE]\n\n"
        self.headers = {"x-vercel-ai-ui-message-stream": "v1"}
        self.holds_one_turn, self.attaches_at_rest = True, False
        self._can_reset = version >= 7

    def read(self, body: Json) -> Submission:
        messages = _input.read_objects("messages", body.get("messages"))
        reply = next((each for each in reversed(messages) if each.get("role") == "assistant"), {})
        is_new = bool(messages) and messages[-1].get("role") == "user"
        if reply and body.get("messageId") and body["messageId"] == reply.get("id"):
            is_new = False  # the client goes on with that reply
        submission = Submission(_read_message(messages[-1]) if is_new else None)
        for part in _input.read_objects("parts", reply.get("parts", [])):
            if part.get("state") == "approval-responded":
                _read_approval(part.get("approval"), submission)
        return submission

    def messages(self, conversation: Conversation, waiting: Sequence[UserMessage]) -> list[Json]:
        messages: list[Json] = []
        for turn in conversation.turns:
            messages += map(_user_message, turn.prompts)
            messages.append({"id": turn.id, "role": "assistant", "parts": [*_turn_parts(turn)]})
            if turn.status is not None:
                messages[-1]["metadata"] = {"status": turn.status}
        return [*messages, *map(_user_message, waiting)]

    def writer(self, conversation: Conversation, run_id: str, body: Json) -> "_Writer":
        return _Writer(conversation, self._can_reset)


def _read_message(message: Json) -> UserMessage:
    parts = _input.read_objects("parts", message.get("parts"))
    return _input.read_message(message.get("id"), map(_read_part, parts))


def _read_part(part: Json) -> str | Media:
    match part:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "file", "url": str(url)}:
            return _input.read_data_url(url, part.get("mediaType"))
    raise bad_request('a part of a message must be of the type "text" or "file"')


def _read_approval(approval: object, submission: Submission) -> None:
    match approval:
        case {"id": str(question_id), "approved": True, "reason": str(text)}:
            submission.answers[question_id], submission.remarks[question_id] = True, text
        case {"id": str(question_id), "approved": bool(approved), **rest}:
            denial = {"approved": False, "reason": rest.get("reason")}
            submission.answers[question_id] = approved or _input.read_answer(denial)
        case _:
            raise bad_request("an approval must have an id, and approved must be true or false")


def _user_message(message: UserMessage) -> Json:
    return {"id": message.id, "role": "user", "parts": [*map(_user_part, message.parts)]}


def _user_part(part: str | Media) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    url = f"data:{part.media_type};base64,{in_base64(part)}"
    return {"type": "file", "mediaType": part.media_type, "url": url}


def _steering(message: UserMessage) -> Json:
    parts = [*map(_user_part, message.parts)]
    return {"type": "data-steering", "id": message.id, "data": {"parts": parts}}


def _turn_parts(turn: Turn) -> Iterator[Json]:
    for entry in turn.entries:
        if isinstance(entry, UserMessage):
            yield _steering(entry)
        elif entry.length or entry.calls:
            yield {"type": "step-start"}
            if entry.length:
                yield {"type": "text", "text": entry.text, "state": "done"}
            yield from map(_tool_part, entry.calls)


def _tool_part(call: Call) -> Json:
    part = {"type": f"tool-{call.name}", **_tool_input(call)}
    if call.question is not None:
        approval = {"id": call.question.id, "descriptor": describe(call.question)}
        return {**part, "state": "approval-requested", "approval": approval}
    match call.outcome:
        case None:
            return {**part, "state": "input-available"}
        case Outcome.OK:
            return {**part, "state": "output-available", "output": call.output}
        case Outcome.DENIED:
            return {
                **part,
                "state": "output-denied",
                "approval": {"id": call.id, "approved": False},
            }
    return {**part, "state": "output-error", "errorText": call.output}


def _tool_input(call: Call) -> Json:
    try:
        arguments = json.loads(call.arguments)
        json.dumps(arguments, allow_nan=False)
    except ValueError:  # a number that JavaScript cannot hold
        arguments = call.arguments
    # Without `providerExecuted`, a client takes the call for one that it must run itself.
    return {"toolCallId": call.id, "input": arguments, "providerExecuted": True}


def _chunk(kind: str, **fields: Any) -> Json:
    return {"type": kind, **fields}


class _Writer:
    def __init__(self, conversation: Conversation, can_reset: bool) -> None:
        self._conversation, self._can_reset = conversation, can_reset
        self._turn: Turn | None = None
        self._step: Reply | None = None
        self._open: dict[str, str] = {}  # the id of the open "text" part, and "reasoning" part

    def begin(self) -> Frames:
        yield from ()  # the first chunk names the turn, which may not have begun

    def catch_up(self) -> Frames:
        for turn in self._conversation.turns[-1:]:
            for change in (Opened(turn), *replay(turn)):
                yield from self.write(change)

    def take_over(self, *, mid_reply: bool) -> None:
        self._turn = self._conversation.turns[-1]
        shown = [e for e in self._turn.entries if isinstance(e, Reply) and (e.length or e.calls)]
        self._step = shown[-1] if shown else None
        if mid_reply and self._step and self._conversation.length:
            self._open["text"] = self._step.id

    def write(self, change: Change) -> Frames:
        match change:
            case Opened(turn):
                if self._turn is not None:
                    yield from self._leave_step()
                    yield _chunk("message-metadata", messageMetadata={"status": self._turn.status})
                self._turn = turn
                yield _chunk("start", messageId=turn.id)
            case Wrote(reply, text):
                yield from self._close("reasoning")
                yield from self._add("text", reply, text)
            case Thought(reply, text):
                yield from self._add("reasoning", reply, text)
            case Withdrew(reply):
                yield from self._withdraw(reply)
            case Said(message, steers=True):
                yield from self._close("reasoning", "text")
                yield _steering(message)
            case Called():
                yield from self._call(change)
            case Closed():
                yield from self._close("reasoning", "text")

    def write_earlier(self, change: Change) -> Frames:
        yield from ()  # a stream can change only one message

    def finish(self, status: Status, questions: Sequence[Question]) -> Frames:
        yield from self._leave_step()
        if self._turn is not None:  # or else the client would make an empty message for it
            yield _chunk("message-metadata", messageMetadata={"status": status})
        if status is Status.FAILED:
            yield from self.fail(RUN_FAILED)
        elif status is Status.CANCELLED:
            yield _chunk("abort")
        else:
            reason = (
                "stop" if status is Status.COMPLETED else "tool-calls" if questions else "other"
            )
            yield _chunk("finish", finishReason=reason)

    def fail(self, message: str) -> Frames:
        yield _chunk("error", errorText=message)

    def _add(self, kind: str, reply: Reply, text: str) -> Frames:
        yield from self._enter_step(reply)
        if kind not in self._open:
            self._open[kind] = reply.id
            yield _chunk(f"{kind}-start", id=reply.id)
        yield _chunk(f"{kind}-delta", id=reply.id, delta=text)

    def _withdraw(self, reply: Reply) -> Frames:
        if self._step is not reply:
            return
        if self._can_reset:
            self._open.clear()
            yield _chunk("reset-step")
        else:
            yield from self._close("reasoning", "text", providerMetadata=_DISCARDED)
        if reply.length:
            yield from self._add("text", reply, reply.text)
        for call in reply.calls if self._can_reset else ():
            for change in replay_call(call):
                yield from self._call(change)

    def _call(self, change: Called) -> Frames:
        call = change.call
        if change.stage == "new":
            yield from self._enter_step(call.reply)
        match change.stage:
            # A client updates the input of a call only in its latest step, and else adds a call.
            case "new" | "answered" if call.reply is self._step:
                yield _chunk("tool-input-available", toolName=call.name, **_tool_input(call))
            case "asked" if call.question:
                ids = {"toolCallId": call.id, "approvalId": call.question.id}
                descriptor = describe(call.question)
                yield _chunk("tool-approval-request", **ids, approvalDescriptor=descriptor)
            case "finished" if call.outcome is Outcome.OK:
                yield _chunk("tool-output-available", toolCallId=call.id, output=call.output)
            case "finished" if call.outcome is Outcome.DENIED:
                yield _chunk("tool-output-denied", toolCallId=call.id)
            case "finished":
                yield _chunk("tool-output-error", toolCallId=call.id, errorText=call.output)

    def _enter_step(self, reply: Reply) -> Frames:
        if self._step is not reply:
            yield from self._leave_step()
            self._step = reply
            yield _chunk("start-step")

    def _leave_step(self) -> Frames:
        yield from self._close("reasoning", "text")
        if self._step is not None:
            self._step = None
            yield _chunk("finish-step")

    def _close(self, *kinds: str, **fields: Any) -> Frames:
        for kind in kinds:
            if kind in self._open:
                yield _chunk(f"{kind}-end", id=self._open.pop(kind), **fields)
