"""A run's events, folded into what a chat shows. Both protocols are written from this.

Ids are made from a count of the events that are not text. So they are the same in every process
and every replay, however the text was cut into pieces.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from safepoint._events import (
    Event,
    IterationStarted,
    MessageDelivered,
    Question,
    QuestionAsked,
    ReplyDiscarded,
    RunEnded,
    ToolFinished,
    ToolStarted,
)
from safepoint._messages import Address, Media, Text, TextDelta, ThinkingDelta, ToolCall, ToolResult
from safepoint.machines.call import Outcome
from safepoint.machines.lifecycle import Status

# The model is told more, but that may quote an exception.
_WITHOUT_RESULT = {
    Outcome.FAILED: "The call failed.",
    Outcome.DENIED: "The call was denied.",
    Outcome.NOT_RUN: "The call was not run.",
    Outcome.UNKNOWN: "The call was cut off, and may have taken effect.",
}


@dataclass(slots=True)
class UserMessage:
    id: str
    parts: Sequence[str | Media]

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.parts if isinstance(part, str))

    @property
    def has_media(self) -> bool:
        return any(isinstance(part, Media) for part in self.parts)


@dataclass(slots=True, eq=False)
class Call:
    id: str
    name: str
    arguments: str
    reply: "Reply" = field(repr=False)
    is_root: bool
    question: Question | None = None
    outcome: Outcome | None = None
    output: str = ""


@dataclass(slots=True, eq=False)
class Reply:
    id: str
    pieces: list[str] = field(default_factory=list)
    length: int = 0
    calls: list[Call] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def resize(self, length: int) -> None:
        """The length may come from a client, so the text is never padded to it."""
        self.pieces, self.length = [self.text[:length]], length


@dataclass(slots=True, eq=False)
class Turn:
    """Messages that were delivered together, and the replies and the steering that followed."""

    id: str
    prompts: list[UserMessage] = field(default_factory=list)
    entries: list[Reply | UserMessage] = field(default_factory=list)
    status: Status | None = None
    """None while it goes on."""


class Opened(NamedTuple):
    turn: Turn


class Said(NamedTuple):
    message: UserMessage
    steers: bool


class Wrote(NamedTuple):
    reply: Reply
    text: str


class Thought(NamedTuple):
    reply: Reply
    text: str


class Withdrew(NamedTuple):
    reply: Reply
    text: str


class Called(NamedTuple):
    call: Call
    stage: Literal["new", "asked", "answered", "finished"]


class Closed(NamedTuple):
    """The latest reply gets no more text."""


Change = Opened | Said | Wrote | Thought | Withdrew | Called | Closed


def call_id(address: Address, own_id: str) -> str:
    """Unique in the run, for a sub-agent's call too."""
    return "/".join((*address, own_id))


def is_child_step(event: Event) -> bool:
    return bool(event.address) and isinstance(event, ToolStarted | ToolFinished | QuestionAsked)


def replay(turn: Turn) -> Iterator[Change]:
    """The changes that make the turn's entries as they now stand."""
    for entry in turn.entries:
        if isinstance(entry, UserMessage):
            yield Said(entry, steers=True)
            continue
        if entry.length:
            yield Wrote(entry, entry.text)
        for call in entry.calls:
            yield from replay_call(call)


def replay_call(call: Call) -> Iterator[Called]:
    yield Called(call, "new")
    if call.question is not None:
        yield Called(call, "asked")
    if call.outcome is not None:
        yield Called(call, "finished")


class Conversation:
    def __init__(self) -> None:
        self.turns: list[Turn] = []
        self.calls: dict[str, Call] = {}
        self.boundaries = 0
        self.child_steps = 0
        """Counted apart, since a sub-agent in the background does not end the root's reply."""
        self.writing: Reply | None = None
        """The reply that has begun since the last boundary."""

    @property
    def length(self) -> int:
        """Of the text since the last boundary."""
        return self.writing.length if self.writing else 0

    def is_boundary(self, event: Event) -> bool:
        """Whether text after this event belongs to a new reply."""
        if event.address:
            return False
        if isinstance(event, RunEnded):  # one with no text before it may not be in a replay
            return self.length > 0
        return isinstance(
            event, MessageDelivered | ToolStarted | ToolFinished | QuestionAsked | IterationStarted
        )

    def find(self, message_id: str) -> tuple[Turn, UserMessage] | None:
        for turn in self.turns:
            for each in (*turn.prompts, *turn.entries):
                if isinstance(each, UserMessage) and each.id == message_id:
                    return turn, each
        return None

    def apply(self, event: Event, arguments: Mapping[str, str]) -> list[Change]:
        """`arguments` are those of the calls that end without having begun, by their ids."""
        is_boundary = self.is_boundary(event)
        changes = list(self._changes(event, arguments))
        self.child_steps += is_child_step(event)
        if is_boundary:
            self.boundaries, self.writing = self.boundaries + 1, None
            return [Closed(), *changes]
        return changes

    def keep_questions(self, open_ids: Container[str]) -> None:
        """Forget the others. An answer has no event until its call begins or ends."""
        for call in self.calls.values():
            if call.question is not None and call.question.id not in open_ids:
                call.question = None

    def rewind_text(self, length: int) -> None:
        """Stand where a reader stood that had this much text since the last boundary.

        If that text has since been discarded, whatever stands in its place is withdrawn next.
        """
        if length or self.writing:
            self._reply().resize(length)

    def _changes(self, event: Event, arguments: Mapping[str, str]) -> Iterator[Change]:
        if event.address and not isinstance(event, QuestionAsked):
            # Of a sub-agent, a chat shows only the calls that a person was asked about.
            match event:
                case ToolStarted(ToolCall(id=own_id)) | ToolFinished(ToolResult(call_id=own_id)):
                    if call_id(event.address, own_id) not in self.calls:
                        return
                case _:
                    return
        if isinstance(event, MessageDelivered):
            yield from self._deliver(event)
            return
        if not self.turns:
            yield self._open_turn()
        turn = self.turns[-1]
        match event:
            case TextDelta(text) if text:
                turn.status, reply = None, self._reply()
                reply.pieces.append(text)
                reply.length += len(text)
                yield Wrote(reply, text)
            case ThinkingDelta(text) if text:
                yield Thought(self._reply(), text)
            case ReplyDiscarded(text) if self.writing:
                self.writing.resize(max(self.length - len(text), 0))
                yield Withdrew(self.writing, text)
            case ToolStarted(request):
                turn.status = None
                yield from self._introduce(request, event.address)
                if (call := self.calls[call_id(event.address, request.id)]).question:
                    call.question = None
                    yield Called(call, "answered")
            case QuestionAsked(question):
                turn.status = None
                yield from self._introduce(question.call, question.address)
                call = self.calls[call_id(question.address, question.call.id)]
                call.question = question
                yield Called(call, "asked")
            case ToolFinished(result):
                # A message to a run at rest closes its calls, which does not reopen their turn.
                if result.outcome not in (Outcome.NOT_RUN, Outcome.UNKNOWN):
                    turn.status = None
                request = ToolCall(result.call_id, result.name, arguments.get(result.call_id, "{}"))
                yield from self._introduce(request, event.address)
                call = self.calls[call_id(event.address, result.call_id)]
                call.question, call.outcome = None, result.outcome
                call.output = _WITHOUT_RESULT.get(result.outcome, result.text)
                yield Called(call, "finished")
            case RunEnded(status):
                turn.status = status

    def _deliver(self, event: MessageDelivered) -> Iterator[Change]:
        if event.message.role != "user" or event.message.synthetic:
            return
        content = event.message.content
        parts = [
            p.text if isinstance(p, Text) else p for p in content if isinstance(p, Text | Media)
        ]
        message = UserMessage(event.id or f"sp-prompt-{self.boundaries}", parts)
        status = self.turns[-1].status if self.turns else Status.COMPLETED
        if steers := event.queue == "steer" and status in (None, Status.SUSPENDED):
            self.turns[-1].status = None
            self.turns[-1].entries.append(message)
        else:
            if status is not None or self.turns[-1].entries:
                yield self._open_turn()
            self.turns[-1].prompts.append(message)
        yield Said(message, steers)

    def _open_turn(self) -> Opened:
        if self.turns and self.turns[-1].status is None:
            self.turns[-1].status = Status.COMPLETED
        self.turns.append(Turn(f"sp-turn-{self.boundaries}"))
        return Opened(self.turns[-1])

    def _reply(self) -> Reply:
        if self.writing is None:
            self.writing = Reply(f"sp-reply-{self.boundaries}")
            self.turns[-1].entries.append(self.writing)
        return self.writing

    def _introduce(self, request: ToolCall, address: Address) -> Iterator[Change]:
        if (key := call_id(address, request.id)) in self.calls:
            return
        reply = (None if address else self._reply_with_open_calls()) or self._reply()
        call = self.calls[key] = Call(key, request.name, request.arguments, reply, not address)
        reply.calls.append(call)
        yield Called(call, "new")

    def _reply_with_open_calls(self) -> Reply | None:
        match self.turns[-1].entries[-1:]:
            case [Reply() as last] if any(
                c.is_root and not c.outcome for c in reversed(last.calls)
            ):
                return last
        return None
