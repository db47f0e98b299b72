"""What outlives a process: the stored run, and a true record of all that was done."""

import asyncio
import math
import random
from collections import Counter
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

import anyio

import safepoint as sp
from safepoint._verify.simulator.loop import SimulatedLoop, at_once
from safepoint._verify.simulator.records import Journal
from safepoint.stores import Claim, Snapshot, Watcher

Error = TypeVar("Error", bound=Exception)

RUN_ID = "simulated"
_TIME_TO_SAVE = 0.025  # more than three of the slowest writes


@dataclass(eq=False)
class Process:
    """A simulated process, which serves one activation."""

    world: "World"
    name: str
    run: sp.Run | None = None
    entered: bool = False  # its host is inside the run's block, or has been
    claim: Claim | None = None
    watcher: Watcher | None = None
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)  # around its host's block
    task: asyncio.Task[Any] | None = None  # its host's, on asyncio
    host_cancelled: bool = False
    gone: anyio.Event = field(default_factory=anyio.Event)  # the next one may start
    ended: bool = False
    dead: bool = False  # its tasks wind down, but nothing that they do reaches the world
    deposed: bool = False  # its lease is lost
    offline: bool = False
    write_failed: bool = False
    cut_off_at: float = math.inf  # the first moment of any of those
    first: int = 0  # the journal's length when it took the run
    length: int = 0  # and after its last write
    last_write: tuple[int, bytes] | None = None  # position and entry, whether or not it has landed
    write_in_doubt: int | None = None  # the position of a write whose fate it has not learned
    model_fails: bool = False  # at its next chunk
    errors: dict[BaseException, float] = field(default_factory=dict)  # injected, and when
    last_progress: float = 0  # when a model call or a body last began, or a chunk came
    cut_after: set[BaseException] = field(default_factory=set)  # errors before a body's cancel
    failure: BaseException | None = None  # what its activation ended with
    interrupts: list[float] = field(default_factory=list)  # when its callback ran
    handles: list[sp.CancelHandle] = field(default_factory=list)  # for the root
    calls_since_cancel: int = 0
    in_flight: int = 0  # model streams and async bodies
    discarded: list[str] = field(default_factory=list)  # the texts that its readers were told are

    @property
    def could_save(self) -> bool:
        return self.cut_off_at == math.inf

    def had_time_to_save(self, moment: float | None) -> bool:
        return moment is not None and moment + _TIME_TO_SAVE < self.cut_off_at

    def journal(self) -> Journal:
        """As far as it has saved or read it."""
        return Journal(self.world.entries()[: self.length])

    def inject(self, error: Error) -> Error:
        self.errors[error] = self.world.loop.now()
        return error

    def cancel_host(self) -> None:
        self.host_cancelled = True
        self.scope.cancel()

    def cut_off(self) -> None:
        self.cut_off_at = min(self.cut_off_at, self.world.loop.now())


PROCESS: ContextVar[Process] = ContextVar("process")


@dataclass(eq=False)
class ModelCall:
    process: Process
    task: str  # names the conversation
    place: int  # the number of whole replies before it
    stored: int  # the journal's length as it began
    mark: str  # begins its text
    model: str = ""
    is_after_a_cancel: bool = False  # it is the root's, and began after a request to stop
    streamed: str = ""
    began_at: float = 0
    left_at: float = math.inf  # whether it finished, failed or was cut
    finished_at: float | None = None
    failed_at: float = math.inf
    stalled_at: float | None = None
    retry_after: float = 0
    was_refused: bool = False  # as too long

    def fail(self, error: Error) -> Error:
        self.failed_at = self.process.world.loop.now()
        return self.process.inject(error)


@dataclass(eq=False)
class Attempt:
    """A tool's body, or one of its steps, began to act."""

    process: Process
    tool: str
    what: str  # names the call
    key: str
    text: str  # its result, which no other attempt gives
    note: str = ""  # the argument that edits change
    beside: list["Attempt"] = field(default_factory=list)  # under way in its process as it began
    began_at: float = 0
    left_at: float = math.inf
    finished_at: float | None = None


class World:
    def __init__(self, loop: SimulatedLoop) -> None:
        self.loop = loop
        self.random = random.Random(loop.seed)
        self.disk = sp.MemoryStore()
        self.outsider = sp.Runs(self.disk)  # another process, whose requests take no time
        self.writes = 0
        self.write_faults: dict[int, str] = {}
        self.notice_delay = 0.0  # before an owner hears of the change that is being made
        self.processes: list[Process] = []
        self.model_calls: list[ModelCall] = []
        self.attempts: list[Attempt] = []
        self.summaries: list[ModelCall] = []
        self.steps: list[Attempt] = []
        self.received: dict[tuple[str, str], str] = {}  # by call, and by step or wait
        self.signals: list[str] = []
        self.senders = 0  # of signals that are on their way
        self.vetted: set[tuple[str, str]] = set()  # each call and note that the policies passed
        self.questioners: set[str] = set()  # the calls whose bodies have run up to a question
        self.accepted: dict[str, list[str]] = {"steer": [], "follow_up": [], "prompt": []}
        self.withdrawn: set[str] = set()
        self.approved: dict[str, tuple[str, str]] = {}  # by question: its kind and its call
        self.struck: Counter[str] = Counter()  # the faults that found something to act on
        self.closes_calls = False  # a prompt, a cut or a child's end may leave calls not run
        self.cuts: list[float] = []  # when an owner could hear of each interrupting steer
        self.has_timeouts = False  # so a body may be cut with no stop
        self.hook_stops = 0
        self.facts: dict[str, Any] = {}  # a scenario's own
        self.violations: list[str] = []
        self.transcript: list[tuple[int, float, str | tuple[str, bytes]]] = []

    def note(self, what: str | tuple[str, bytes]) -> None:
        """A line, or a line and the journal entry that it is about."""
        self.transcript.append((self.loop.steps, self.loop.now(), what))

    def demand(self, holds: object, check: str, detail: object) -> None:
        if not holds:
            self.violations.append(f"{check}: {detail}")
            self.note(f"VIOLATED {self.violations[-1]}")

    def stored(self) -> Snapshot | None:
        try:
            return at_once(self.disk.read(RUN_ID))
        except sp.UnknownRun:
            return None

    def entries(self) -> Sequence[bytes]:
        stored = self.stored()
        return () if stored is None else stored.entries

    def result(self) -> sp.Result:
        return at_once(self.outsider.result(RUN_ID))

    def end_lease(self, process: Process) -> None:
        if process.claim is not None:
            at_once(self.disk.release(process.claim))
