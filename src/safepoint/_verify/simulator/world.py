"""What outlives a process: the stored run, and a true record of all that was done."""

import math
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import trio

from safepoint._api.run import Run
from safepoint._api.runs import Runs
from safepoint._errors import UnknownRun
from safepoint._runtime.control import CancelHandle
from safepoint._verify.simulator.machinery import Machinery, at_once
from safepoint.stores._memory import MemoryStore
from safepoint.stores._protocol import Claim, Snapshot, Watcher

RUN_ID = "simulated"
_TIME_TO_SAVE = 0.025  # more than three of the slowest writes


@dataclass(eq=False)
class Process:
    """Serves one activation."""

    world: "World"
    name: str
    run: Run | None = None
    claim: Claim | None = None
    watcher: Watcher | None = None
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)  # around its host's block
    gone: trio.Event = field(default_factory=trio.Event)  # the next one may start
    ended: bool = False
    dead: bool = False  # its tasks wind down, but nothing that they do reaches the world
    deposed: bool = False  # its lease is lost
    offline: bool = False
    write_failed: bool = False
    cut_off_at: float = math.inf  # the first moment of any of those
    model_fails: bool = False  # at its next chunk
    errors: list[BaseException] = field(default_factory=list)  # those that were injected
    interrupts: list[float] = field(default_factory=list)  # when its callback ran
    handles: list[CancelHandle] = field(default_factory=list)  # for the root
    calls_since_cancel: int = 0
    in_flight: int = 0  # model streams and async bodies

    @property
    def could_save(self) -> bool:
        return self.cut_off_at == math.inf

    def had_time_to_save(self, moment: float | None) -> bool:
        return moment is not None and moment + _TIME_TO_SAVE < self.cut_off_at

    def cut_off(self) -> None:
        self.cut_off_at = min(self.cut_off_at, self.world.machinery.now())


PROCESS: ContextVar[Process] = ContextVar("process")


@dataclass(eq=False)
class ModelCall:
    process: Process
    task: str  # names the conversation
    place: int  # the number of whole replies before it
    stored: int  # the journal's length as it began
    mark: str  # begins its text
    streamed: str = ""
    finished_at: float | None = None


@dataclass(eq=False)
class Attempt:
    """A tool's body began to act."""

    process: Process
    tool: str
    what: str  # names the call
    key: str
    text: str  # its result, which no other attempt gives
    finished_at: float | None = None


class World:
    def __init__(self, seed: int, on_step: Callable[[int], None]) -> None:
        self.machinery = Machinery(seed, on_step)
        self.random = self.machinery.random
        self.disk = MemoryStore()
        self.outsider = Runs(self.disk)  # another process, whose requests take no time
        self.writes = 0
        self.write_faults: dict[int, str] = {}
        self.news_delay = 0.0  # before an owner hears of the change that is being made
        self.processes: list[Process] = []
        self.model_calls: list[ModelCall] = []
        self.attempts: list[Attempt] = []
        self.accepted: dict[str, list[str]] = {"steer": [], "follow_up": [], "prompt": []}
        self.withdrawn: set[str] = set()
        self.approved: dict[str, tuple[str, str]] = {}  # by question: its kind and its call
        self.struck: Counter[str] = Counter()  # the faults that found something to act on
        self.closes_calls = False  # a prompt, a cut or a child's end may leave calls not run
        self.hook_stops = 0
        self.facts: dict[str, Any] = {}  # a scenario's own
        self.violations: list[str] = []
        self.transcript: list[tuple[int, float, str | tuple[str, bytes]]] = []

    def note(self, what: str | tuple[str, bytes]) -> None:
        """A line, or a line and the journal entry that it is about."""
        self.transcript.append((self.machinery.steps, self.machinery.now(), what))

    def demand(self, holds: object, check: str, detail: object) -> None:
        if not holds:
            self.violations.append(f"{check}: {detail}")
            self.note(f"VIOLATED {self.violations[-1]}")

    def stored(self) -> Snapshot | None:
        try:
            return at_once(self.disk.read(RUN_ID))
        except UnknownRun:
            return None

    def end_lease(self, process: Process) -> None:
        if process.claim is not None:
            at_once(self.disk.release(process.claim))
