"""What the engine tells its driver to do. spec/engine.md describes each.

`agent` is a conversation's number, and `slot` a call's position in its reply. Commands are
tuples, so two of different types can be equal: tell them apart by `type`.
"""

from collections.abc import Hashable
from enum import StrEnum
from typing import NamedTuple

from safepoint._engine.rules import RetryRules
from safepoint._engine.state import Question
from safepoint._journal.records import Record
from safepoint._messages import Address, ToolCall, ToolResult
from safepoint.machines.cancel import CancelOutcome as CancelOutcome
from safepoint.machines.lifecycle import Status as Status

CHOSEN_MODEL = -1  # the one that the resume names, as opposed to an index into the agent's
BACKOFF = -1  # the slot of the timer between two attempts at a model call
SESSION = -2  # the slot of a session, in an `Abort`

Signature = tuple[str, str]
"""A tool's name, and a call's arguments."""

IN_DOUBT = ""
"""Among the fingerprints of a call whose values cannot be compared."""
ROUGH = "~"
"""Begins a fingerprint that different calls may share."""


# Offers. The driver asks `Engine.begin` at the last instant, and does the work only if told to.


class Write(NamedTuple):
    """Append `Engine.batch()` to the journal. Answer with `Written` or `WriteFailed`."""


class CallModel(NamedTuple):
    """Answer with `Replied`."""

    agent: int
    model: int
    fallback: int | None = None  # the position of the one that stands in for it
    retry: RetryRules | None = None  # if the engine may make the call again


class Compact(NamedTuple):
    """Summarize the view but for its last messages, or run the user's function on it.

    Answer with `Compacted`.
    """

    agent: int
    model: int
    fallback: int | None
    retry: RetryRules | None
    keep: int
    was_refused: bool  # a provider has found the view too long
    halvings: int  # of the text that the summary is made from


class Consult(NamedTuple):
    """Put a call before each owner's policies, in order. Answer with `Consulted`."""

    agent: int
    slot: int
    call: ToolCall
    owners: tuple[int, ...]


class RunStep(NamedTuple):
    """The body that has asked runs the step. Answer with `StepEnded`."""

    agent: int
    slot: int
    name: str


class RunTool(NamedTuple):
    """Run the body with the arguments as they were last checked. Answer with `ToolEnded`."""

    agent: int
    slot: int
    call: ToolCall
    key: str
    answers: tuple[tuple[int | None, str, str], ...]


class RunSession(NamedTuple):
    """Run the agent's own loop from the top of its turn. Answer with `SessionEnded`."""

    agent: int


class PollHooks(NamedTuple):
    """Run each owner's hooks up to its first vote to stop. Answer with `Voted`."""

    agent: int
    model: int
    owners: tuple[tuple[int, int], ...]  # each with the model calls of its subtree


# Other work


class CheckArguments(NamedTuple):
    """Answer with `ArgumentsChecked`."""

    agent: int
    calls: tuple[tuple[int, ToolCall], ...]  # to validate, by slot
    compare: tuple[Signature, ...]  # to give fingerprints of


class CountThreads(NamedTuple):
    """Of the agent's tools that were abandoned. Answer with `ThreadsCounted`."""

    agent: int


class Measure(NamedTuple):
    """The size of the agent's next request. Answer with `Measured`."""

    agent: int
    keep: int
    was_refused: bool


class Verdict(StrEnum):
    SAVED = "saved"  # go on with this value or error; with neither, a wait's time is up
    UNKNOWN = "unknown"  # the step was cut off
    PARK = "park"  # unwind, until the wait is over
    STOP = "stop"  # unwind, for nothing more may begin


class AnswerBody(NamedTuple):
    """To a body that has asked for a step or a wait, or has ended a step."""

    agent: int
    slot: int
    name: str
    verdict: Verdict
    value: str | None = None
    error: str | None = None


class AnswerSession(NamedTuple):
    """The loop goes on with this call's result, or with the turn's reply of this number."""

    agent: int
    call_id: str | None = None
    reply: int | None = None
    is_put_off: bool = False  # the call has no result yet


class ReadBack(NamedTuple):
    """Look whether the write that failed is in the journal. Answer with `Found`."""


class DropLetter(NamedTuple):
    """Withdraw a letter that has been carried out. Nothing depends on whether that works."""

    id: str


class Release(NamedTuple):
    """Give the run up. Answer with `Released`."""


class Abort(NamedTuple):
    """Cancel a tool's body; with `SESSION`, the agent's own loop; with no slot, its model stream,
    compaction, hooks or policies.
    """

    agent: int
    slot: int | None = None


class Timer(NamedTuple):
    """A wait's lease or a body's timeout; with `BACKOFF`, the pause between two attempts; with no
    slot, the agent's deadline.
    """

    agent: int
    slot: int | None = None


class SetTimer(NamedTuple):
    """In place of any that is set. Answer with `TimerFired`."""

    timer: Timer
    seconds: float


class ClearTimer(NamedTuple):
    timer: Timer


# Telling the host


class Transcribe(NamedTuple):
    """Add a record to the transcript."""

    record: Record


class Opened(NamedTuple):
    """The first write is saved. The root does nothing until `Go`."""


class ShowStart(NamedTuple):
    call: ToolCall
    address: Address


class ShowResult(NamedTuple):
    result: ToolResult
    address: Address


class ShowDiscard(NamedTuple):
    """The text of a failed attempt does not join the history."""

    text: str
    address: Address
    reason: str  # the type of its error


class ShowQuestion(NamedTuple):
    question: Question
    call: ToolCall
    address: Address


class ShowMessage(NamedTuple):
    """A queued message has joined the history."""

    record: Record


class ShowIteration(NamedTuple):
    iteration: int
    max_iterations: int
    objective: str


class FireCallbacks(NamedTuple):
    """Run the interrupt's callbacks numbered from `first` up to, but without, `stop`."""

    first: int
    stop: int


class Resolve(NamedTuple):
    """The outcome for the cancel handles of this agent."""

    agent: int
    outcome: CancelOutcome


class AnswerHost(NamedTuple):
    """With neither an error nor `too_late`, what the host asked for is saved."""

    ticket: Hashable
    error: BaseException | None = None
    too_late: bool = False


class End(NamedTuple):
    """The last command."""

    status: Status
    error: BaseException | None


Offer = Write | CallModel | RunTool | PollHooks | Compact | Consult | RunStep | RunSession
Command = (
    Offer
    | CheckArguments
    | CountThreads
    | Measure
    | AnswerBody
    | AnswerSession
    | ReadBack
    | DropLetter
    | Release
    | Abort
    | SetTimer
    | ClearTimer
    | Transcribe
    | Opened
    | ShowStart
    | ShowResult
    | ShowDiscard
    | ShowQuestion
    | ShowMessage
    | ShowIteration
    | FireCallbacks
    | Resolve
    | AnswerHost
    | End
)
