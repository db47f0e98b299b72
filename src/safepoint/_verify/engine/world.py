"""The state of the environment: the store, the process that owns the run, and what really happened.

Every field holds an immutable value, so a world's fields are the explorer's state.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, NamedTuple

from safepoint._engine.commands import Timer
from safepoint._engine.inputs import Now, Opening
from safepoint._engine.requests import StopRequest
from safepoint._messages import Address, ToolCall
from safepoint._verify.engine.attempts import Coming
from safepoint._verify.engine.forks import Forks
from safepoint._verify.engine.resumables import Resumables, Wait
from safepoint._verify.engine.scenario import Ending, Role, Scenario
from safepoint._verify.engine.served import Served
from safepoint._verify.engine.stored import Call, Stored
from safepoint._verify.engine.turns import Loop, Turn


class Letter(NamedTuple):
    id: str
    queue: str
    body: bytes
    cuts: bool = False
    request: tuple[int, StopRequest] | None = None  # of a cancel, with its agent
    token: int | None = None  # of the owner that a control letter to a served run is for


class Inbox(NamedTuple):
    stamp: int = 0
    letters: tuple[Letter, ...] = ()


class Job(NamedTuple):
    kind: str  # the name of the command's type, or "Open" or "Go"
    command: Any = None
    aborted: bool = False
    overdue: bool = False  # its timeout passed before anything else had aborted it

    def __str__(self) -> str:
        agent = getattr(self.command, "agent", None)
        call = self.command.call if self.kind == "RunTool" else None
        return f"{call.name if call else self.kind}{f' of agent {agent}' if agent else ''}"


class Task(NamedTuple):
    """One task of a resumable body."""

    agent: int
    slot: int
    number: int
    position: int = 0  # of its present step or wait
    phase: str = "asking"  # or "stepping", "ending its step", or the way in which it has ended


class Deed(NamedTuple):
    """What has really become of one call, in any activation."""

    call: str
    agent: int
    tool: str
    arguments: str
    key: str = ""
    marks: int = 0  # saved, and not withdrawn
    began: int = 0  # not counting a body that only ran up to its question
    ending: Ending | None = None  # of its last attempt, once that is over
    has_asked: bool = False
    permits: int = 0  # how often a person has allowed it to run again, or as a repeat
    approved: bool = False
    denied: bool = False
    answered: bool = False
    hidden: bool = False  # it may have acted, and the model has not been given its result
    earlier: tuple[str, ...] = ()  # its arguments before each edit
    is_void: bool = False  # it has had a result that says that it came to nothing
    source: object = None  # of its tool
    offered: tuple[str, ...] = ()  # the first keys when a person was asked, if not edited since


class Checkpoint(NamedTuple):
    journal: tuple[int, ...]
    stored: Stored
    letters: tuple[Letter, ...]
    deeds: tuple[Deed, ...]
    messages: int
    marks_since: tuple[str, ...] = ()  # of calls that are not read-only, less those withdrawn
    resumables: Resumables = Resumables()
    before: int | None = None  # the index of a message, if it was taken from before one


Claim = Callable[..., bool | None]
CLAIMS: dict[object, list[Claim]] = defaultdict(list)
"""By the moment at which they are judged. One returns None where it does not apply."""


@dataclass(slots=True)
class Check:
    """What the worlds of one exploration share."""

    scenario: Scenario
    forks: Forks = field(default_factory=Forks)
    tested: set[str] = field(default_factory=set)
    # Of the step that is being taken
    broken: set[str] = field(default_factory=set)
    shown: list[Any] = field(default_factory=list)


@dataclass(slots=True)
class World:
    budget: int
    disk: int  # the fold of the saved records
    stored: Stored = field(default_factory=Stored)
    status: str | None = None  # None until the run exists
    inbox: Inbox = field(default_factory=Inbox)
    messages: int = 0  # how many have been sent, prompts included
    deeds: tuple[Deed, ...] = ()
    wall: int = 0
    journal: tuple[int, ...] = ()  # the batches, if the scenario keeps them
    checkpoint: Checkpoint | None = None
    restores: int = 0
    caller: tuple[int, bool] | None = None  # a remote cancel's agent, and whether its owner lives
    lasting: frozenset[str] = frozenset()  # facts that outlast an activation
    resumables: Resumables = field(default_factory=Resumables)
    signals_sent: int = 0
    sending: tuple[str, ...] = ()  # the signals whose senders wait until they are saved
    threads: frozenset[int] = frozenset()  # the agents whose abandoned threads live
    served: Served | None = None
    # The process. `end_process` resets all from here on.
    engine: int | None = None
    asked: Opening | None = None  # until the opening is saved
    pending: tuple[Job, ...] = ()  # offers, and the like
    running: tuple[Job, ...] = ()
    tasks: tuple[Task, ...] = ()
    loops: tuple[Loop, ...] = ()  # those that are not ours
    turns: tuple[tuple[int, Turn], ...] = ()  # by agent, with what is not saved yet
    write: int | None = None
    late_write: int | None = None
    timers: tuple[tuple[Timer, int], ...] = ()  # each with the time at which it is due
    steady: int = 0
    opened_at: int = 0  # when the engine judged the answers
    judged_at: tuple[tuple[int, int], ...] = ()  # the agents that have judged calls later, and when
    notice: Inbox | None = None  # on its way to the owner
    heard: Inbox = field(default_factory=Inbox)
    unsaved: tuple[
        tuple[str, int], ...
    ] = ()  # the kind and agent of records that are only in memory
    uncounted: tuple[tuple[str, int], ...] = ()  # records that are only in the store
    unshown: int = 0  # saved results, questions and messages that no reader has been told of
    data_is_edited: bool = False
    tickets: frozenset[str] = frozenset()
    handles: frozenset[int] = frozenset()  # the agents whose cancel handles wait
    requests: frozenset[tuple[int, StopRequest]] = frozenset()
    interrupted: frozenset[int] = frozenset()
    out_of_grace: frozenset[int] = frozenset()  # children whose parent has stopped waiting
    failed: frozenset[int] = frozenset()  # the root, or the tops of background subtrees
    votes: frozenset[int] = frozenset()
    facts: frozenset[str] = frozenset()  # see `note`
    firm: frozenset[str] = frozenset()  # the causes for an end that came while work was under way
    places: tuple[tuple[int, str], ...] = ()  # the safe points at which the agents stand
    calls_at_start: tuple[int, ...] = ()  # the saved model calls of each agent, if hooks count them
    calls_made: tuple[int, ...] = ()  # an agent's number for each of its model calls
    summaries_made: tuple[int, ...] = ()  # likewise
    comings: tuple[tuple[int, Coming], ...] = ()  # by agent, for those to which anything happened
    unpolled: frozenset[int] = frozenset()  # agents whose last reply the hooks have not seen
    cleared: frozenset[int] = frozenset()  # those that the hooks have seen since, or from the start
    # Not part of the state
    check: Check = field(kw_only=True)

    @property
    def now(self) -> Now:
        return Now(self.wall, self.steady)

    @property
    def is_free(self) -> bool:
        """Whether the run has no owner."""
        return self.engine is None and (self.served is None or self.served.errand is None)

    def judge(self, moment: object, *arguments: Any) -> None:
        for claim in CLAIMS.get(moment, ()):
            if (holds := claim(self, *arguments)) is not None:
                self.check.tested.add(claim.__name__)
                if not holds:
                    self.check.broken.add(claim.__name__)

    def note(self, fact: str) -> None:
        """Remember for the rest of the activation that this has happened."""
        self.facts |= {fact}

    def end_process(self) -> None:
        fresh = World(0, 0, check=self.check)
        for name in _FIELDS[_FIELDS.index("engine") :]:
            setattr(self, name, getattr(fresh, name))
        # Somebody withdraws a damaged letter, which has no body here.
        left = tuple(letter for letter in self.messages_in(self.inbox) if letter.body)
        self.inbox = Inbox(0 if self.served is None else self.inbox.stamp, left)
        self.caller = self.caller and (self.caller[0], False)

    def role(self, number: int) -> Role:
        conversation = self.stored.conversations[number]
        if conversation.parent is None:
            return self.check.scenario.root
        return self.role(conversation.parent).children[conversation.tool]

    def policy_owners(self, number: int) -> list[int]:
        """The agents whose policies see this one's calls, itself first."""
        lineage = self.stored.lineage(number) if number < len(self.stored.conversations) else ()
        is_added = "with its policy" in self.facts
        return [n for n in lineage if self.role(n).rules.has_policies or (is_added and not n)]

    def deed(self, number: int, call: Call | ToolCall) -> Deed:
        known = (deed for deed in self.deeds if (deed.call, deed.agent) == (call.id, number))
        return next(known, None) or Deed(call.id, number, call.name, call.arguments)

    def set_deed(self, deed: Deed) -> None:
        others = (each for each in self.deeds if each[:2] != deed[:2])
        self.deeds = tuple(sorted([*others, deed], key=lambda each: each[:2]))

    def open_waits(self) -> list[Wait]:
        """Those on which a call is parked."""
        found = (
            self.resumables.wait(self.deed(number, call).key, name)
            for number, call in self.stored.parked()
            for name in call.awaits
        )
        return [wait for wait in found if wait is not None]

    def coming(self, number: int) -> Coming:
        return next((each for agent, each in self.comings if agent == number), _UNEVENTFUL)

    def set_coming(self, number: int, coming: Coming) -> None:
        rows = (dict(self.comings) | {number: coming}).items()
        self.comings = tuple(sorted(row for row in rows if row[1] != _UNEVENTFUL))

    def loop(self, number: int) -> Loop | None:
        return next((each for each in self.loops if each.agent == number), None)

    def set_loop(self, loop: Loop) -> None:
        others = (each for each in self.loops if each.agent != loop.agent)
        self.loops = tuple(sorted([*others, loop]))

    def turn(self, number: int) -> Turn:
        return dict(self.turns)[number]

    def agent_at(self, address: Address) -> int:
        return int(address[-1].rpartition("-")[2]) if address else 0

    def place(self, number: int) -> str:
        return dict(self.places).get(number, "start")

    def set_place(self, number: int, place: str) -> None:
        self.places = tuple(sorted((dict(self.places) | {number: place}).items()))

    def requests_for(self, number: int) -> Iterator[StopRequest]:
        """Those addressed to the agent, and those of an ancestor that has asked for recursion."""
        recursive = {agent for agent, request in self.requests if request.recursive}
        reaching = [number]
        for ancestor in list(self.stored.lineage(number))[1:]:
            reaching += [ancestor] if ancestor in recursive else []
        return (request for agent, request in self.requests if agent in reaching)

    def is_beneath(self, number: int, tops: frozenset[int]) -> bool:
        """Whether the agent is one of these, or a descendant of one."""
        return bool(tops) and not tops.isdisjoint(self.stored.lineage(number))

    def messages_in(self, inbox: Inbox, queue: str | None = None) -> list[Letter]:
        return [x for x in inbox.letters if x.queue != "control" and queue in (None, x.queue)]


_UNEVENTFUL = Coming()
_FIELDS = [each.name for each in fields(World)][:-1]
state_of: Callable[[World], tuple[Any, ...]] = attrgetter(*_FIELDS)
