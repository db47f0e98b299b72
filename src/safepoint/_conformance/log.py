"""All that happened in a case, in the order in which the harness saw it. Checks read only this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from safepoint._conformance.cases import Gate
from safepoint._conformance.history import History
from safepoint._conformance.protocol import SafePoint, Status


@dataclass(frozen=True)
class Entry:
    by: str
    """The activation that it concerns: A, B, C and so on."""


@dataclass(frozen=True)
class Began(Entry):
    command: Literal["start", "resume"]
    prompt: str | None
    process: int
    rival: bool
    """Another activation wants the run at the same time, so this one may be refused."""

    def __str__(self) -> str:
        prompt = f" with {self.prompt}" if self.prompt else ""
        return f"{self.command}{prompt} in process {self.process}"


@dataclass(frozen=True)
class Asked(Entry):
    request: int
    history: History
    reply: str | None
    """The reply that the script gives to this history. None is a plain answer outside it."""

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

    def __str__(self) -> str:
        return "the model " + (f"calls {'+'.join(self.calls)}" if self.calls else "answers")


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
class Cut(Entry):
    request: int

    def __str__(self) -> str:
        return "the model's reply breaks off"


@dataclass(frozen=True)
class HungUp(Entry):
    request: int

    def __str__(self) -> str:
        return "the runtime closes the connection"


@dataclass(frozen=True)
class Cancelled(Entry):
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
class Steered(Entry):
    marker: str

    def __str__(self) -> str:
        return f"{self.marker} is accepted"


@dataclass(frozen=True)
class Shown(Entry):
    marker: str

    def __str__(self) -> str:
        return f"the runtime reports {self.marker}"


@dataclass(frozen=True)
class Killed(Entry):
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

    awaited: Literal["stop", "close", "end"]

    def __str__(self) -> str:
        return {
            "stop": "no end while the gate is shut",
            "close": "the model's stream is still open",
            "end": "no end, though nothing is held",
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


def finished_calls(log: Log) -> set[str]:
    answers = {reply.agent for reply in every(log, Replied) if not reply.calls}
    return answers | {returned.mark for returned in every(log, Returned)}


def live(log: Log) -> list[str]:
    """The activations that have begun, and have neither ended nor been killed."""
    over = {entry.by for entry in log if isinstance(entry, Ended | Killed)}
    return [began.by for began in every(log, Began) if began.by not in over]
