"""What a world has besides if its run is served by hosts."""

from typing import NamedTuple

from safepoint._engine.inputs import Answer
from safepoint._engine.requests import StopRequest
from safepoint.machines import ownership, schedule

Answers = tuple[tuple[str, Answer], ...]
Schedule = schedule.State  # a field below takes its machine's name


class Errand(NamedTuple):
    """A process owns the run for one write, and has no activation."""

    kind: str  # "answers", "signal", "cancel" or "failure"
    batch: int
    answers: Answers = ()


class Stopper(NamedTuple):
    """A person's stop is stored, and its sender has more to do."""

    request: StopRequest
    phase: str  # "follows" the owner to its end, "looks" at the run, or "acts"


class Answerer(NamedTuple):
    answers: Answers
    letter: str = ""  # with the owner, if it waits for a receipt
    follows: frozenset[str] = frozenset()  # the messages that came between question and answer


class Move(NamedTuple):
    """Something that others can see of a host whose run has been taken from it."""

    kind: str  # "begins", "writes" or "lets go"
    what: object = None  # the offer of a tool, or a batch with no records

    def __str__(self) -> str:
        return f"{self.kind} a tool" if self.kind == "begins" else self.kind


class Truth(NamedTuple):
    """What V1 and V2 make of all that has happened. The schedule has no say in it."""

    is_stopped: bool = False  # by a person, since the last send, answer or resume
    goes_on: bool = False  # it is active, has crashed, or was handed over, answered or signalled
    is_superseded: bool = False  # a message is to take the place of what is open
    has_had_a_send: bool = False  # since it last rested
    late: frozenset[str] = frozenset()  # the messages that came while it had questions or waits
    crashes: int = 0  # since the last progress


class Served(NamedTuple):
    # With the world's status and inbox, these are the store's record of the run.
    owner: ownership.State = ownership.initial
    schedule: Schedule = schedule.initial
    agent: str | None = None
    # Other processes
    errand: Errand | None = None
    stopper: Stopper | None = None
    answerers: tuple[Answerer, ...] = ()
    former: tuple[Move, ...] = ()  # what the former owner is yet to do
    former_token: int = 0
    truth: Truth = Truth()

    @property
    def token(self) -> int | None:
        return ownership.owner(self.owner)
