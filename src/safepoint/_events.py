"""What a run tells its readers."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from safepoint._messages import Address, Message, TextDelta, ThinkingDelta, ToolCall, ToolResult
from safepoint.machines.call import QuestionKind
from safepoint.machines.lifecycle import Status


@dataclass(frozen=True, slots=True)
class Question:
    """Something that a run waits to be told.

    An "ask" takes text. An "approval", a "repeat" and a "plan" take True or False. An "unknown"
    takes True to run the call again, False to leave it unknown, or its result as text.
    """

    id: str
    address: Address
    question: str
    kind: QuestionKind
    call: ToolCall
    expires_at: datetime | None


@dataclass(slots=True)
class ToolStarted:
    """A call's start is saved, and its body begins."""

    call: ToolCall
    address: Address = ()


@dataclass(slots=True)
class ToolOutput:
    """Text that a tool yielded or reported while it ran."""

    call: ToolCall
    text: str
    address: Address = ()


@dataclass(slots=True)
class ToolFinished:
    """A call has its result, whether or not it ran."""

    result: ToolResult
    address: Address = ()


@dataclass(slots=True)
class ReplyDiscarded:
    """An attempt at a model call has failed, and its `text` does not join the history."""

    text: str
    address: Address = ()
    reason: str = ""
    """The type of its error."""


@dataclass(slots=True)
class QuestionAsked:
    """A question is saved, and can be answered. Readers get those of sub-agents too."""

    question: Question
    address: Address = ()


@dataclass(slots=True)
class MessageDelivered:
    """A person's message has joined the history."""

    id: str | None
    """None for a prompt."""
    queue: Literal["prompt", "steer", "follow_up"]
    message: Message
    address: Address = ()


@dataclass(slots=True)
class IterationStarted:
    """A managed loop has opened an iteration."""

    iteration: int
    max_iterations: int
    objective: str
    address: Address = ()


@dataclass(slots=True)
class RunEnded:
    """The last event: the activation is over, and saved."""

    status: Status
    address: Address = ()


Event = (
    TextDelta
    | ThinkingDelta
    | ReplyDiscarded
    | ToolStarted
    | ToolOutput
    | ToolFinished
    | QuestionAsked
    | MessageDelivered
    | IterationStarted
    | RunEnded
)
