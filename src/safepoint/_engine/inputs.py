"""What the engine is told. spec/engine.md describes each.

User code reaches it as facts, such as whether arguments are valid. Text, errors and tickets are
carried along, and no decision depends on what they say.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from safepoint._engine.commands import Signature, Timer
from safepoint._engine.requests import StopRequest
from safepoint._engine.state import State
from safepoint._failures import Failure
from safepoint._journal.letters import Letter
from safepoint._journal.models import ModelRef
from safepoint._journal.records import Record
from safepoint._messages import Opaque, ToolCall, Usage
from safepoint.machines import schedule

Schedule = schedule.State  # a field below takes its machine's name


class Denial(NamedTuple):
    """A person's no, with a reason for the model."""

    reason: str


class Edited(NamedTuple):
    """A person's yes, to other arguments."""

    arguments: str
    problem: str | None = None  # what the tool's validator has found


Answer = str | bool | Denial | Edited
Answers = Mapping[str, Answer]


class Now(NamedTuple):
    wall: int  # milliseconds since the epoch, for records
    steady: int  # nanoseconds on a clock that never jumps, for deadlines


class Inbox(Protocol):
    """What is read of a store's `Inbox`."""

    @property
    def stamp(self) -> int: ...
    @property
    def letters(self) -> Sequence[Letter]: ...


class Opening(NamedTuple):
    """What the caller of a start or a resume asks for."""

    is_start: bool = False
    prompt: str | None = None
    iterations: int | None = None  # the prompt is a loop's objective
    data: dict[str, Any] | None = None
    answers: Answers | None = None
    model: ModelRef | None = None
    instructions: str | None = None
    only_if_due: bool = False  # by a scheduler, which may ask more than once
    note: Record | None = None  # for a later resume: the command line's options, and a trace's id
    content: Sequence[Any] = ()  # the prompt's parts, if it has media
    history: Sequence[Record] = ()  # the messages that a new run starts from
    media: Sequence[Record] = ()  # what those two refer to
    max_attempts: int | None = None  # a host's: after so many crashes the run stays failed
    requeues: bool = False  # an error leaves the run due, as its scheduler may try again


# From the host


class Open(NamedTuple):
    """The run is owned, and its journal is read."""

    opening: Opening
    state: State
    status: str  # as the store lists it
    inbox: Inbox
    token: int
    nonce: str  # 32 random hexadecimal digits, from which every new id derives
    schedule: Schedule = schedule.initial


class Go(NamedTuple):
    """The host has had its chance to act on the opened run."""


class StopRequested(NamedTuple):
    agent: int
    request: StopRequest
    at: int | None = None  # on the steady clock, if it was made before now


class CallbackAdded(NamedTuple):
    """The host has registered one more callback for the interrupt."""


class DataChanged(NamedTuple):
    """The host's copy of `data` differs from the transcript's."""

    changes: list[Any]


class SetState(NamedTuple):
    record: Record


class StopLoop(NamedTuple):
    pass


class GrantLoop(NamedTuple):
    grant_id: str
    actions: tuple[str, ...]
    max_iterations: int | None
    max_total_rounds: int | None


class RevokeGrant(NamedTuple):
    pass


HostChange = SetState | StopLoop | GrantLoop | RevokeGrant


class HostAsked(NamedTuple):
    """Make the change, if any, and save all that there is. `AnswerHost` carries the ticket back."""

    ticket: Hashable
    change: HostChange | None = None


class Failed(NamedTuple):
    """An error that none of the other inputs carries."""

    error: BaseException


# From the store


class InboxChanged(NamedTuple):
    inbox: Inbox


class Signalled(NamedTuple):
    """What the engine makes of a signal's letter. No driver gives it."""

    letter: str
    id: str
    name: str
    value: str


class Answered(NamedTuple):
    """What the engine makes of a letter with answers. No driver gives it."""

    letter: str
    answers: Answers
    sent: int = 0  # the inbox's stamp at the last send before these


class OwnerChanged(NamedTuple):
    """The run was taken over, or its lease ran out."""

    error: BaseException


class Written(NamedTuple):
    accepted: bool
    inbox: Inbox | None = None


class WriteFailed(NamedTuple):
    error: BaseException
    by_cancel: bool = False  # the writing task was cancelled; the store is not at fault


class Found(NamedTuple):
    landed: bool | None  # None if the store does not answer, or the run is another's


class Released(NamedTuple):
    pass


# From the model, the tools, the hooks and the clock


class Replied(NamedTuple):
    agent: int
    parts: Sequence[str | ToolCall | Opaque]
    whole: bool = True  # the stream came to its end, and was not aborted
    usage: Usage | None = None
    finish: str | None = None
    error: BaseException | None = None
    overlong: bool = False  # the error is that the stream passed a limit
    sent: int = 0  # the characters of the request, for an estimate
    failure: Failure = Failure()  # what the error means for another attempt
    by: ModelRef | None = None  # if a session has named its model


class Measured(NamedTuple):
    """All but `tokens` are estimates, in characters."""

    agent: int
    tokens: int  # of the whole request: the larger of the reported and the estimated count
    view: int
    droppable: int  # what a summary would stand for
    fixed: int = 0  # the instructions and the tools
    clipped: int = 0  # the view with its results clipped; like the next, only after a refusal
    has_media: bool = False  # in a result


class Compacted(NamedTuple):
    agent: int
    is_whole: bool  # otherwise it was aborted, or has failed
    messages: Sequence[Any] | None = None  # of the new view, if there is one
    media: Sequence[Record] = ()
    call: Replied | None = None  # the summary's
    error: BaseException | None = None


class Consulted(NamedTuple):
    agent: int
    slot: int
    is_whole: bool = True  # otherwise a policy was aborted, or has raised
    denial: str | None = None
    ask: str | None = None
    arguments: str | None = None
    error: BaseException | None = None


class ThreadsCounted(NamedTuple):
    agent: int
    living: int


class StepAsked(NamedTuple):
    agent: int
    slot: int
    name: str
    repeatable: bool = False


class StepEnded(NamedTuple):
    """With neither a value nor an error, the step was cut off or cannot tell what it did."""

    agent: int
    slot: int
    name: str
    value: str | None = None
    error: str | None = None
    failed: bool = False  # its function raised; otherwise the error is about its value


class WaitAsked(NamedTuple):
    agent: int
    slot: int
    name: str  # tells it from the call's other waits
    signal: str | None = None
    seconds: float | None = None


class ArgumentsChecked(NamedTuple):
    agent: int
    problems: Mapping[int, str | None]  # by slot
    fingerprints: Mapping[Signature, tuple[str, ...]]


class ToolEnded(NamedTuple):
    agent: int
    slot: int
    text: str | None = None  # if the body returned
    aborted: bool = False  # an `Abort` reached it before it ended
    failure: str | None = None  # if it raised: what the model is told of that
    unknown: str | None = None  # the words of an `OutcomeUnknown` among what it raised
    question: tuple[int, str] | None = None  # the first that had no answer, with its position
    unwinds_question: bool = False  # what it raised came of that question, or of a wait
    fatal: BaseException | None = None  # the process or the run's own task is going down
    changes: Sequence[Any] = ()  # to `data`
    data_error: BaseException | None = None  # why other changes to it cannot be kept
    media: Sequence[Record] = ()  # what it returned besides the text
    awaits: tuple[str, ...] = ()  # the waits for which it was told to park
    stopped: bool = False  # it was told to stop
    native: str | None = None  # what a session keeps with the result, as JSON
    defers: str | None = None  # it has unwound for an approval, with these words


class Vote(NamedTuple):
    owner: int
    hook: str
    reason: str


class Voted(NamedTuple):
    agent: int
    votes: Sequence[Vote] = ()  # to stop
    polls: Sequence[Record] = ()  # one for each hook that ran


class TimerFired(NamedTuple):
    timer: Timer


# From a loop that is not ours


class ModelAsked(NamedTuple):
    agent: int
    feedback: str | None = None  # what it tells the model of a reply that it has not accepted


class ToolAsked(NamedTuple):
    agent: int
    call: ToolCall
    needs_approval: bool | str = False


class AskDropped(NamedTuple):
    """The loop waits no longer for this call, or with none for the model."""

    agent: int
    call_id: str | None = None


class SessionEnded(NamedTuple):
    agent: int
    text: str | None = None  # of what the loop returned
    output: str | None = None  # that value as JSON, unless it is text
    kept: str | None = None
    error: BaseException | None = None


Input = (
    Open
    | Go
    | StopRequested
    | CallbackAdded
    | DataChanged
    | HostAsked
    | Failed
    | InboxChanged
    | Signalled
    | Answered
    | OwnerChanged
    | Written
    | WriteFailed
    | Found
    | Released
    | Replied
    | Measured
    | Compacted
    | Consulted
    | ThreadsCounted
    | StepAsked
    | StepEnded
    | WaitAsked
    | ArgumentsChecked
    | ToolEnded
    | Voted
    | TimerFired
    | ModelAsked
    | ToolAsked
    | AskDropped
    | SessionEnded
)
