"""What a run tells its readers."""

from dataclasses import dataclass

from safepoint._messages import Address, TextDelta, ThinkingDelta, ToolCall, ToolResult
from safepoint.machines.lifecycle import Status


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
    | IterationStarted
    | RunEnded
)
