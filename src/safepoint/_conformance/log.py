"""All that happened in a case, in the order in which the harness saw it. Checks read only this."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from safepoint._conformance.cases import Gate
from safepoint._conformance.history import History
from safepoint._conformance.protocol import SafePoint, Status
from safepoint._conformance.script import HELPER, PAYOUT


@dataclass(frozen=True)
class Entry:
    by: str
    """The activation that it concerns: A, B, C and so on."""


@dataclass(frozen=True)
class Disturbance(Entry):
    """Something after which the activation need not complete."""


@dataclass(frozen=True)
class Began(Entry):
    command: Literal["start", "resume"]
    prompt: str | None
    process: int
    rival: bool
    """Another activation wants the run at the same time, so this one may be refused."""
    answers: Mapping[str, bool] = field(default_factory=dict)

    def __str__(self) -> str:
        answers = [f"{m} {'approved' if yes else 'denied'}" for m, yes in self.answers.items()]
        given = self.prompt or " and ".join(answers)
        return f"{self.command}{given and f' with {given}'} in process {self.process}"


@dataclass(frozen=True)
class Received(Entry):
    """A request as it came, for people to read. No check does."""

    method: str
    path: str
    body: str

    def __str__(self) -> str:
        return f"{self.method} {self.path} {self.body}".strip()


@dataclass(frozen=True)
class SideCall(Entry):
    def __str__(self) -> str:
        return "a model call that can use none of the tools"


@dataclass(frozen=True)
class Asked(Entry):
    request: int
    history: History
    reply: str | None
    """The reply that the script gives to this history. None is a retry, or a plain answer."""
    calls: Mapping[str, str] = field(default_factory=dict)
    """The tool of each call in that reply, by mark."""

    def __str__(self) -> str:
        agent = f"sub-agent {self.history.agent} " if self.history.agent else ""
        return f"{agent}asks the model: {self.history}"


@dataclass(frozen=True)
class Replied(Entry):
    """The whole of a reply was sent."""

    request: int
    agent: str
    reply: str | None
    calls: tuple[str, ...]
    text: str

    def __str__(self) -> str:
        if not self.calls:
            return "the model answers"
        return f"the model {'calls' if self.reply else 'retries'} {'+'.join(self.calls)}"


@dataclass(frozen=True)
class Called(Entry):
    request: int
    tool: str
    mark: str
    key: str | None
    whole: bool
    """The model has sent a call to this tool with these arguments, up to their last byte."""

    def __str__(self) -> str:
        return f"{self.tool} {self.mark} starts"


@dataclass(frozen=True)
class Effect(Entry):
    tool: str
    mark: str

    def __str__(self) -> str:
        return f"{self.tool} {self.mark} takes effect"


@dataclass(frozen=True)
class Deduplicated(Entry):
    tool: str
    mark: str

    def __str__(self) -> str:
        return f"{self.tool} {self.mark} has a known key, and takes no effect"


@dataclass(frozen=True)
class ToolFailed(Disturbance):
    request: int
    tool: str
    mark: str

    def __str__(self) -> str:
        return f"{self.tool} {self.mark} fails"


@dataclass(frozen=True)
class Returned(Entry):
    request: int
    tool: str
    mark: str

    def __str__(self) -> str:
        return f"{self.tool} {self.mark} returns"


@dataclass(frozen=True)
class Held(Entry):
    request: int
    gate: Gate

    def __str__(self) -> str:
        return f"held at {self.gate}"


@dataclass(frozen=True)
class Released(Entry):
    def __str__(self) -> str:
        return "the gate opens"


@dataclass(frozen=True)
class ModelFailed(Disturbance):
    request: int
    status: int | None
    """None is an error within the stream."""

    def __str__(self) -> str:
        return f"the model fails with {self.status or 'an error in its stream'}"


@dataclass(frozen=True)
class Cut(Disturbance):
    request: int

    def __str__(self) -> str:
        return "the model's reply breaks off"


@dataclass(frozen=True)
class HungUp(Entry):
    request: int

    def __str__(self) -> str:
        return "the runtime closes the connection"


@dataclass(frozen=True)
class Cancelled(Disturbance):
    """A cancel was sent, while the activation was held with nothing else in flight."""

    after: tuple[SafePoint, ...]
    timeout: float | None

    def __str__(self) -> str:
        when = f"after {' or '.join(self.after)}" if self.after else "at once"
        return f"cancel {when}" + (f", timeout {self.timeout} s" if self.timeout else "")

    @property
    def interrupts(self) -> bool:
        return not self.after or self.timeout is not None


@dataclass(frozen=True)
class Accepted(Entry):
    """A user message for a running activation. It is logged when sent, however late its `ok`."""

    marker: str

    def __str__(self) -> str:
        return f"{self.marker} is accepted"


@dataclass(frozen=True)
class Steered(Accepted):
    pass


@dataclass(frozen=True)
class FollowedUp(Accepted):
    pass


@dataclass(frozen=True)
class Shown(Entry):
    marker: str

    def __str__(self) -> str:
        return f"the runtime reports {self.marker}"


@dataclass(frozen=True)
class Killed(Disturbance):
    def __str__(self) -> str:
        return "kill -9"


@dataclass(frozen=True)
class Ended(Entry):
    status: Status
    error: str | None

    def __str__(self) -> str:
        return f"ended: {self.status}" + (f" ({self.error[:300]})" if self.error else "")


@dataclass(frozen=True)
class Stalled(Entry):
    """The driver kept answering pings, but what the harness waited for did not come."""

    awaited: Literal["stop", "close", "end", "answer"]

    def __str__(self) -> str:
        return {
            "stop": "no end while the gate is shut",
            "close": "the model's stream is still open",
            "end": "no end, though nothing is held",
            "answer": "still suspended, though its questions were answered",
        }[self.awaited]


Log = Sequence[Entry]

_E = TypeVar("_E", bound=Entry)


def each(log: Log, kind: type[_E], by: str | None = None) -> Iterator[tuple[int, _E]]:
    """The entries of one kind, of one activation if that is given, with their line numbers."""
    for line, entry in enumerate(log):
        if isinstance(entry, kind) and by in (None, entry.by):
            yield line, entry


def every(log: Log, kind: type[_E], by: str | None = None) -> list[_E]:
    return [entry for _, entry in each(log, kind, by)]


def after(log: Log, at: int) -> Iterator[tuple[int, Entry]]:
    """The later entries of the activation that line `at` concerns."""
    return ((line, entry) for line, entry in each(log, Entry, log[at].by) if line > at)


def call_started_by(entry: Entry) -> str | None:
    """A tool starts with its request, and a sub-agent with its first model call."""
    if isinstance(entry, Called):
        return entry.mark
    if isinstance(entry, Asked) and entry.history.agent and entry.reply:
        return entry.history.agent if entry.reply.endswith("1") else None
    return None


def started_calls(log: Log) -> set[str]:
    return set(filter(None, map(call_started_by, log)))


def retried_calls(log: Log) -> set[str]:
    """The calls that the model chose to make again."""
    return {mark for reply in every(log, Replied) if reply.reply is None for mark in reply.calls}


def finished_calls(log: Log) -> set[str]:
    answers = {reply.agent for reply in every(log, Replied) if not reply.calls}
    return answers | {entry.mark for entry in log if isinstance(entry, Returned | ToolFailed)}


def tools_by_mark(log: Log) -> dict[str, str]:
    return {mark: tool for asked in every(log, Asked) for mark, tool in asked.calls.items()}


def request_of(log: Log, number: int) -> tuple[int, Asked]:
    return next((line, asked) for line, asked in each(log, Asked) if asked.request == number)


def awaiting_a_person(log: Log) -> list[str]:
    """The calls about which a runtime may now ask: one that needs approval, or one in doubt."""
    latest = {asked.history.agent: asked for asked in every(log, Asked)}
    started = started_calls(log) if every(log, Disturbance) else set()
    return [
        mark
        for asked in latest.values()
        for mark, tool in asked.calls.items()
        if tool == PAYOUT or (tool != HELPER and (mark in started or asked.reply is None))
    ]


def live(log: Log) -> list[str]:
    """The activations that have begun, and have neither ended nor been killed."""
    over = {entry.by for entry in log if isinstance(entry, Ended | Killed)}
    return [began.by for began in every(log, Began) if began.by not in over]
