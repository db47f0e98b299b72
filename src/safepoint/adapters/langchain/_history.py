"""A graph's state, from the journal at the start of a turn, and into it at the end."""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
)
from langgraph.channels import BaseChannel
from langgraph.graph import add_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command

from safepoint._api.session import Session
from safepoint._messages import Media, Message, Opaque, Text, ToolCall, ToolResult
from safepoint.adapters._kept import Kept
from safepoint.adapters.langchain._codec import Codec
from safepoint.machines.call import Outcome

PROVIDER = "langchain"


class History:
    def __init__(self, session: Session, codec: Codec) -> None:
        self._session, self._codec = session, codec
        self.kept: Kept[BaseMessage] = Kept(
            session, codec.decode, partial(self._encoded, "messages")
        )
        *self._unkept, last = _joined(self.kept.rest)
        self.prompt = prompt_of(last)
        self.prompt.id = f"prompt-{len(session.messages)}"  # the same in each replay

    def state(
        self, channels: Mapping[str, BaseChannel[Any, Any, Any]], first: Mapping[str, Any]
    ) -> dict[str, Any]:
        """As it was last saved, with what the replies and results since have added."""
        copied = {key: self._encoded(key, each) for key, each in first.items()}
        state: dict[str, Any] = self._codec.decode(copied | self.kept.values)
        messages: Any = self.kept.messages
        for message in self._unkept:
            for call in message.tool_calls:  # these come before any of the batch's commands
                written = self._codec.decode(
                    (self._session.native(call.id) or {}).get("values", {})
                )
                state |= written
            later: list[Any] = []
            for item in self._native(message):
                if not isinstance(item, Command):
                    messages.append(item)
                    continue
                for key, value in updates_of(item).items():
                    if key == "messages":
                        later += messages_in(item)
                    elif key in channels:
                        empty = channels[key]
                        channel = (
                            empty.from_checkpoint(state[key]) if key in state else empty.copy()
                        )
                        channel.update([value])
                        state[key] = channel.get()
            if later:
                known = {
                    REMOVE_ALL_MESSAGES,
                    *(each.id for each in [*messages, *later] if each.type != "remove"),
                }
                messages = add_messages(messages, [e for e in later if e.id in known])
        state["messages"] = _results_first(messages) if self._unkept else messages
        return {key: value for key, value in state.items() if key in channels}

    def keep(self, state: Mapping[str, Any]) -> None:
        values = {key: self._encoded(key, e) for key, e in state.items() if key != "messages"}
        self.kept.finish(state["messages"], values)

    def _encoded(self, key: str, value: Any) -> Any:
        try:
            return self._codec.encode(value)
        except TypeError as error:
            raise TypeError(
                f"the state's key {key!r} cannot be saved ({error}); annotate it with "
                "UntrackedValue, or give the value in deps="
            ) from error

    def _native(self, message: Message) -> Sequence[Any]:
        match message.role, message.content:
            case "user", _:
                return [prompt_of(message)]
            case "assistant", _:
                return reply_of(message, self._codec)
            case "tool", [ToolResult() as result]:
                items = result_of(result, self._session.native(result.call_id), self._codec)
                if answer_in(items, result.call_id) is None:  # a command need not hold one
                    items += result_of(result, None, self._codec)
                return items
        return []


def _joined(messages: Sequence[Message]) -> list[Message]:
    """Some servers refuse two user messages in a row, or a reply with nothing in it."""
    joined: list[Message] = []
    for each in messages:
        is_empty = not (each.text or each.tool_calls or native_reply(each))
        if each.role == "custom" or (each.role == "assistant" and is_empty):
            continue
        if each.role == "user" and joined and joined[-1].role == "user":
            each = Message("user", [*joined.pop().content, Text("\n\n"), *each.content])
        joined.append(each)
    return joined


def _results_first(messages: list[BaseMessage]) -> list[BaseMessage]:
    """A command may add messages, and no provider takes one between a reply and its results."""
    ordered: list[BaseMessage] = []
    place = 0
    for message in messages:
        if isinstance(message, ToolMessage):
            ordered.insert(place, message)
            place += 1
        else:
            ordered.append(message)
            if isinstance(message, AIMessage) and (
                message.tool_calls or message.invalid_tool_calls
            ):
                place = len(ordered)
    return ordered


def prompt_of(message: Message) -> HumanMessage:
    files = [part for part in message.content if isinstance(part, Media)]
    return HumanMessage(_content(message.text, files))


def _content(text: str, files: Sequence[Media]) -> str | list[str | dict[Any, Any]]:
    if not files:
        return text
    blocks: list[str | dict[Any, Any]] = [{"type": "text", "text": text}] if text else []
    for file in files:
        block = {"base64": base64.b64encode(file.data).decode(), "mime_type": file.media_type}
        is_pdf = file.media_type == "application/pdf"
        blocks.append(
            block | ({"type": "file", "filename": "file.pdf"} if is_pdf else {"type": "image"})
        )
    return blocks


def native_reply(reply: Message) -> Any:
    parts = (each for each in reply.content if isinstance(each, Opaque))
    return None if reply.partial else next((p.data for p in parts if p.provider == PROVIDER), None)


def reply_of(reply: Message, codec: Codec) -> list[BaseMessage]:
    """The model's message with the calls as they are saved, and LangChain's answers to it."""
    if (native := native_reply(reply)) is None:
        calls = [{"id": c.id, "name": c.name, "args": _args(c)} for c in reply.tool_calls]
        return [AIMessage(reply.text, tool_calls=calls)]
    messages: list[BaseMessage] = codec.decode(native["messages"])
    mended: set[int] = set()
    for (message, call), saved in zip(open_calls(messages), reply.tool_calls, strict=True):
        for block in message.content:  # some providers repeat a call there
            if isinstance(block, dict) and id(block) not in mended:
                key = "call_id" if "call_id" in block else "id"
                if key in block and block[key] == call["id"]:
                    block[key] = saved.id
                    if "arguments" in block:
                        block["arguments"] = saved.arguments
                    mended.add(id(block))
                    break
        call.update(id=saved.id, name=saved.name, args=_args(saved))
    return messages


def open_calls(messages: Sequence[BaseMessage]) -> Iterator[tuple[AIMessage, Any]]:
    """LangChain has itself answered the calls that give a structured response."""
    answered = {(m.tool_call_id, m.name) for m in messages if isinstance(m, ToolMessage)}
    for message in messages:
        if isinstance(message, AIMessage):
            for call in message.tool_calls:
                if (call["id"], call["name"]) not in answered:
                    yield message, call


def _args(call: ToolCall) -> Any:
    return json.loads(call.arguments)


def result_of(result: ToolResult, native: Any, codec: Codec) -> list[Any]:
    """What the tool returned, if that is saved, with the text that the journal has for it."""
    if native is None or "returned" not in native:
        status = "success" if result.outcome is Outcome.OK else "error"
        content = _content(result.text, result.media)
        told = ToolMessage(content, tool_call_id=result.call_id, name=result.name, status=status)
        told.id = f"result-{result.call_id}"
        return [told]
    items: list[Any] = codec.decode(native["returned"])
    if (message := answer_in(items, result.call_id)) is not None:
        if isinstance(message.content, str):
            message.content = result.text
        elif result.outcome is Outcome.OK and (note := result.text.removesuffix(message.text)):
            message.content.insert(0, {"type": "text", "text": note})  # of an edit
    return items


def answer_in(items: Sequence[Any], call_id: str) -> ToolMessage | None:
    for message in messages_among(items):
        if isinstance(message, ToolMessage) and message.tool_call_id == call_id:
            return message
    return None


def messages_among(items: Sequence[Any]) -> Iterator[BaseMessage]:
    for item in items:
        if isinstance(item, Command):
            yield from messages_in(item)
        elif isinstance(item, BaseMessage):
            yield item


def updates_of(command: Command[Any]) -> dict[str, Any]:
    return command.update if isinstance(command.update, dict) else {}


def messages_in(command: Command[Any]) -> list[BaseMessage]:
    """Also makes them messages within the command, where they were dicts or tuples."""
    updates = updates_of(command)
    if isinstance(updates.get("messages"), list):
        updates["messages"] = convert_to_messages(updates["messages"])
        return list(updates["messages"])
    return []
