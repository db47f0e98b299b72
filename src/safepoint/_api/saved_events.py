"""The events that follow from a record alone, whatever its reader has seen (V3)."""

from collections.abc import Iterator
from functools import partial

from safepoint._engine import fold
from safepoint._engine.questions import question_of
from safepoint._engine.state import ROOT, State
from safepoint._events import (
    Event,
    IterationStarted,
    MessageDelivered,
    QuestionAsked,
    ToolFinished,
    ToolStarted,
)
from safepoint._journal.content import Decoder
from safepoint._journal.history import message_of, result_of
from safepoint._journal.records import Record
from safepoint._journal.transcript import MessageTypes, custom_part
from safepoint._messages import Message, TextDelta, ToolResult

_QUEUES = ("prompt", "steer", "follow_up")


class SavedEvents:
    """Follows a journal with the state alone, so that a reader keeps no transcript."""

    def __init__(self, types: MessageTypes) -> None:
        self.state = State()
        self._decoder = Decoder(partial(custom_part, types=types))

    def apply(self, record: Record) -> list[Event]:
        conversation = self.state.conversations[record.get("n", ROOT)]
        calls, address = conversation.calls, conversation.address  # a last result ends the list
        fold.apply(self.state, record)
        match record["k"]:
            case "start":
                return [ToolStarted(calls[record["i"]].request, address)]
            case "result":
                return [
                    ToolFinished(
                        result_of(calls[record["i"]].request, record, self._decoder), address
                    )
                ]
            case "ask":
                _, call, asked = self.state.open_question(record["id"])
                return [QuestionAsked(question_of(asked, call.request, address), address)]
            case "user" | "custom" if record["via"] in _QUEUES:
                message = message_of(record, self._decoder)
                return [MessageDelivered(record.get("id"), record["via"], message, address)]
            case "user" if record["via"] == "objective" and self.state.loop is not None:
                core = self.state.loop.core
                return [IterationStarted(core.started, core.max_iterations, record["text"])]
            case "history":
                messages = map(self._decoder.message, record["messages"])
                return [event for message in messages for event in _imported(message)]
            case "media":
                self._decoder.keep(record)
        return []


def _imported(message: Message) -> Iterator[Event]:
    if message.role in ("user", "custom"):
        if not message.synthetic:
            yield MessageDelivered(None, "prompt", message)
    elif message.role == "assistant":
        if message.text:
            yield TextDelta(message.text)
        yield from map(ToolStarted, message.tool_calls)
    else:
        yield from (ToolFinished(part) for part in message.content if isinstance(part, ToolResult))
