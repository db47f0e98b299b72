"""What the engine knows during one activation, besides the journal's state. All of it is data."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from safepoint._engine.commands import Command, Signature
from safepoint._engine.inputs import Input, ModelAsked, Now, SessionEnded
from safepoint._engine.rules import AgentRules, RetryRules
from safepoint._engine.state import ROOT, Conversation, Guard, State
from safepoint._journal.models import ModelRef
from safepoint._journal.records import Record
from safepoint.machines import child, latch, schedule, tree, wait, writer

# The fields below take the names of their machines.
Latch = latch.State
Writer = writer.State

_NO_TIME = Now(0, 0)


class Stage(StrEnum):
    NEW = "new"
    OPENING = "opening"  # the first write is under way
    OPENED = "opened"  # the host acts before the root does
    RUNNING = "running"
    ENDING = "ending"  # the end is being saved, and a completion may yet be declined
    RELEASING = "releasing"
    OVER = "over"


class Cause(StrEnum):
    """Why an agent stopped early, in order of precedence (C13)."""

    ERROR = "error"
    CANCEL = "cancel"
    PAUSE = "pause"
    QUESTION = "question"
    WAIT = "wait"
    HOOK = "hook"
    MAX_ROUNDS = "max_rounds"
    ANCESTOR = "ancestor"  # a child, torn down or held by an ancestor's hook


class Act(StrEnum):
    """What an agent does next."""

    SAVE = "save"
    WAIT = "wait"  # for the bodies under way, or for the next attempt; and save meanwhile
    CALL_MODEL = "call_model"
    MEASURE = "measure"  # the next request
    COMPACT = "compact"
    UNPARK = "unpark"  # each call whose wait is over
    JUDGE = "judge"  # each waiting call whose turn has come
    RUN = "run"  # each marked call
    WITHDRAW = "withdraw"  # each marked call
    CLOSE = "close"  # each open call
    POLL_HOOKS = "poll_hooks"
    DELIVER_STEERING = "deliver_steering"
    DELIVER_FOLLOW_UPS = "deliver_follow_ups"
    NUDGE = "nudge"  # ask the model to go on after a partial reply
    CHARGE_ROUND = "charge_round"  # ask the managed loop
    APPLY_COMMAND = "apply_command"  # a supervisor's
    START_CHILDREN = "start_children"
    JOIN_CHILDREN = "join_children"
    STOP_CHILDREN = "stop_children"  # at their next safe points
    HURRY_CHILDREN = "hurry_children"  # the same, with the grace period as timeout
    COMPLETE = "complete"
    STOP = "stop"  # for its `Cause`
    START_SESSION = "start_session"
    AWAIT_SESSION = "await_session"  # and save nothing meanwhile
    DROP_SESSION = "drop_session"
    PUT_OFF = "put_off"  # each call that the loop waits for in vain
    SKIP = "skip"  # each call that the loop has not asked for
    GO_ON = "go_on"  # after a reply with no calls
    FINISH = "finish"  # the loop's turn


class Activity(StrEnum):
    """What an agent waits for, apart from its calls, before it decides again."""

    OFFERING = "offering"
    STREAMING = "streaming"
    POLLING = "polling"
    CONSULTING = "consulting"
    CHECKING = "checking"
    PROPOSING = "proposing"
    STOPPING_CHILDREN = "stopping_children"


class Body(StrEnum):
    """How far a call has come that the agent waits for."""

    OFFERED = "offered"
    RUNNING = "running"
    SHIELDED = "shielded"
    ABORTED = "aborted"
    TIMED_OUT = "timed_out"
    BUILT_IN = "built_in"  # a sub-agent or a wait, which is no job


@dataclass(slots=True)
class Waiting:
    """A call that waits for background children."""

    state: wait.State = wait.initial  # idle until the wait's record is saved
    pending: set[int] = field(default_factory=set)  # the awaited children that have not ended
    active: set[int] = field(default_factory=set)  # of those, the ones that may yet end


@dataclass(slots=True)
class Session:
    """One run of a loop that is not ours, from the top of its turn."""

    job: Body | None = Body.RUNNING  # None once it has returned or raised
    replies: int = 0  # how many of the turn's it has been given
    wants: ModelAsked | SessionEnded | None = None
    lost_its_reply: bool = False
    # Of the last reply's calls, by slot: those that it waits for, each with whether it wants an
    # approval or its reason for one; those that it has ever asked for; and those that it has
    # stopped waiting for, with a result still to hear.
    asks: dict[int, bool | str] = field(default_factory=dict)
    seen: frozenset[int] = frozenset()
    missed: frozenset[int] = frozenset()


@dataclass(slots=True)
class Agent:
    """The root, or a sub-agent that has not ended."""

    conversation: Conversation
    rules: AgentRules
    asks_on_unknown: bool
    hook_owners: tuple[int, ...]  # the agents whose hooks see it, itself first
    hooks_may_wait: bool
    policy_owners: tuple[int, ...] = ()  # the same for policies
    policies_may_wait: bool = False
    retry: RetryRules | None = None
    life: child.State = child.initial
    model: int = 0
    slot: int | None = None  # the parent's call that waits for it
    has_run: bool = False
    owes_a_restart: bool = False  # an answer has come for it, or beneath it, as it was leaving
    # Stopping
    control: tree.Node = tree.initial
    cancel_asked: bool = False  # a cancel, and not only a pause, was addressed to this very agent
    failed: bool = False  # an error has ended the activation, or this agent's background subtree
    error: BaseException | None = None  # that of a background subtree, on its top
    # Its hooks
    latch: Latch = latch.initial
    vote: tuple[str, str] | None = None  # the hook's name, and its words
    poll_owed: bool = False  # the hooks have not seen the last reply
    polled: bool = False  # the last act was a poll, so its verdict is fresh
    # Its turn
    activity: Activity | None = None
    aborted: bool = False  # its stream, its poll or its policies have been told to stop
    rounds: int = 0
    steered: bool = False  # steering was delivered for the coming model call
    charged: bool = False  # the loop has admitted the coming model call
    cut: bool = False  # steering has cut this round
    stalled: frozenset[int] = frozenset()  # the calls that were cut off, and stay open
    held_back: frozenset[int] = frozenset()  # those that have had to wait for their turn
    saves_each_result: bool = False
    problems: dict[int, str | None] = field(default_factory=dict)  # of the checked calls, by slot
    bodies: dict[int, Body] = field(default_factory=dict)
    waits: dict[int, Waiting] = field(default_factory=dict)
    alone: tuple[int, ...] = ()  # of several calls, the sequential ones
    slotless: frozenset[int] = frozenset()  # and those that `max_parallel` does not count
    to_vet: list[int] = field(default_factory=list)  # the calls that the policies are to see next
    timed: frozenset[int] = frozenset()  # the bodies whose timeouts are set
    threads: int | None = None  # the abandoned ones that live, if they have just been counted
    steps: dict[tuple[int, str], Body] = field(default_factory=dict)  # by slot and name
    # The steps and waits whose bodies await an answer, likewise. True for a wait.
    owed: dict[tuple[int, str], bool] = field(default_factory=dict)
    # Its coming model call
    failures: int = 0  # the attempts that are spent
    summary_failures: int = 0  # those of the summary that comes before it
    backs_off: bool = False
    is_measured: bool = False
    compacts: bool = False  # the view is to be shortened first
    halvings: int = 0
    overflows: int = 0  # in a row
    recovers: bool = False  # it is being shortened because of the last one
    has_media: bool = False  # its view's results hold some, which can be dropped as a last resort
    refusal: BaseException | None = None  # the "too long" error, raised if the view stays so
    # Its loop, if that is not ours
    session: Session | None = None
    wants_a_reply: bool = False  # a session that was dropped here had asked for the model
    blockers: frozenset[int] = frozenset()  # the calls that kept the last session from going on
    # Its children, as ordered sets
    live: dict[int, None] = field(default_factory=dict)
    live_in_background: int = 0
    dormant: dict[int, None] = field(default_factory=dict)

    @property
    def number(self) -> int:
        return self.conversation.number


class Purpose(StrEnum):
    OPEN = "open"
    DELIVER = "deliver"
    TAKE_COMMAND = "take_command"
    COMPLETE = "complete"
    END = "end"


class Proposal(NamedTuple):
    """The part of a write that has conditions, and counts only once the store has accepted it."""

    purpose: Purpose
    records: tuple[Record, ...] = ()
    status: str | None = None
    take: tuple[str, ...] = ()
    must_drain: bool = False
    event: schedule.Resume | schedule.End | None = None  # with each status


@dataclass(slots=True)
class Group:
    """Records that share a write, and all that waits for them."""

    records: list[Record] = field(default_factory=list)
    agents: dict[int, None] = field(default_factory=dict)  # those that rely on them
    events: list[Command] = field(default_factory=list)
    tickets: list[Hashable] = field(default_factory=list)
    awaited: bool = False
    proposal: Proposal | None = None
    keys: set[str] = field(default_factory=set)  # of the calls whose steps or waits they change


class Mail(NamedTuple):
    """A letter that waits in the inbox."""

    id: str
    queue: str
    body: bytes
    cuts: bool


@dataclass(slots=True)
class Recorder:
    """A run's state, and the records that are being added to it."""

    state: State = field(default_factory=State)
    now: Now = _NO_TIME
    queued: Group = field(default_factory=Group)
    commands: list[Command] = field(default_factory=list)
    stamp: int = -1  # of the inbox, as last seen
    asked_at: int = 0  # that stamp when the run began to have questions or waits


@dataclass(slots=True)
class Activation(Recorder):
    agents: dict[int, Agent] = field(default_factory=dict)
    awake: dict[int, None] = field(default_factory=dict)  # the agents that have to look again
    stage: Stage = Stage.NEW
    deferred: list[Input] = field(default_factory=list)  # until the opening or the end is decided
    nonce: str = ""
    chosen_model: ModelRef | None = None
    manages_loop: bool = False
    # Writing
    writer: Writer = writer.initial
    sent: Group | None = None  # the write that is under way, or in doubt
    # The inbox
    letters: dict[str, Mail] = field(default_factory=dict)
    queues: dict[str, list[str]] = field(default_factory=dict)  # only those that hold something
    cutting: bool = False  # a waiting message asks for the round to be cut
    loop_commands: list[str] = field(default_factory=list)  # the ids of those not yet applied
    has_later_turn: bool = False  # a follow-up was delivered after the first model call
    # The hooks
    hook_holder: int | None = None
    hook_queue: dict[int, None] = field(default_factory=dict)
    polls: list[Record] = field(default_factory=list)
    # The repeat guard's index
    fingerprints: dict[Signature, tuple[str, ...]] = field(default_factory=dict)
    indexed: dict[str, int] = field(default_factory=dict)  # how much of each tool's guard log
    matches: dict[tuple[str, str], list[Guard]] = field(default_factory=dict)
    # Ending
    error: BaseException | None = None
    cause: Cause | None = None
    hands_over: bool = False
    requeues: bool = False
    was_served: bool = False  # when it opened
    lacks_its_messages: bool = False  # it was due only for some that have been withdrawn
    freed_a_call: bool = False  # by cancelling a child that had stopped
    was_answered: bool = False  # since the root last tried its calls again
    woken: frozenset[tuple[str, tuple[str, ...]]] = frozenset()  # parked calls, by key and waits

    @property
    def root(self) -> Agent:
        return self.agents[ROOT]

    def wake(self, agent: Agent) -> None:
        self.awake[agent.conversation.number] = None
