"""What a run's journal comes to, as far as any decision needs it.

The tables are flat, and their rows refer to one another by number. `fold` alone changes them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from safepoint._journal.models import NO_MODEL, ModelRef
from safepoint._journal.records import FIRST_FORMAT
from safepoint._messages import Address, ToolCall
from safepoint.machines import call, lifecycle, loop_state, plan, turn

# The fields below take the names of their machines.
Turn = turn.State
Lifecycle = lifecycle.State
Plan = plan.State
Status = lifecycle.Status
CallState = call.State

ROOT = 0

CallId = tuple[int, int, int]
"""A call's conversation, the model calls that this had made by then, and the call's index."""


class Question(NamedTuple):
    id: str
    kind: call.QuestionKind
    text: str
    position: int | None  # among the tool's own questions
    expires: int | None


class ChildWait(NamedTuple):
    since: int
    children: tuple[str, ...]
    until: str
    lease: int  # the time at which it wakes anyway


class ChildEnd(NamedTuple):
    status: str
    text: str


class Effect(NamedTuple):
    """A sub-agent's call that has begun, and is not read-only."""

    name: str
    arguments: str
    key: str
    acted: bool = False  # otherwise it may have
    earlier: tuple[str, ...] = ()  # its arguments before each edit


class Guard(NamedTuple):
    """A call that may have acted without the model knowing, so a repeat must not go unasked."""

    id: tuple[object, int | None]
    name: str
    arguments: str
    key: str
    scope: int | None  # the background child whose own agents do know of it
    earlier: tuple[str, ...] = ()  # other arguments under which it is guarded too
    agent: int | None = None  # the one that made it, unless a restore has forgotten that


class Step(NamedTuple):
    """A step of a resumable call. Its value and its error are JSON text."""

    state: CallState = call.initial
    value: str | None = None
    error: str | None = None
    # How many of the call's steps had begun when this one ended, less those begun again since.
    # Fewer than now means that the tool went on after it.
    steps: int = 0


class ToolWait(NamedTuple):
    """A resumable call's wait for a signal, a time, or whichever comes first."""

    signal: str | None
    until: int | None
    is_over: bool = False
    value: str | None = None  # of the signal that ended it
    steps: int = 0  # how many of the call's had begun when it ended


class Signal(NamedTuple):
    name: str
    t: int
    value: str


@dataclass(slots=True)
class Call:
    """A call of the last reply, until the whole batch has its results."""

    index: int
    request: ToolCall  # with the arguments of the last edit
    problem: str | None  # why it can never run
    own_key: str
    key: str  # a repeat takes that of the call which it repeats
    state: call.State = call.initial
    attempts: int = 0  # its marks, less those that were withdrawn
    question: Question | None = None  # the open one
    questions_asked: int = 0
    answers: tuple[tuple[int | None, str, str], ...] = ()  # position, question, answer
    expires: int | None = None  # when its approval does
    child: int | None = None
    wait: ChildWait | None = None
    # Policies and edits
    is_vetted: bool = False  # the policies' verdict on its present arguments is recorded
    policy_asks: str | None = None  # their question, or "" for the usual one
    earlier: tuple[str, ...] = ()  # its arguments before each edit
    before_policies: str | None = None  # those that the policies have replaced
    may_repeat_unasked: bool = False  # edited or revived since the last question of a repeat
    warned_of: tuple[str, ...] = ()  # its spellings at that question
    guards_when_asked: tuple[Guard, ...] = ()  # its tool's, unless it has been edited since
    # Steps and waits
    is_resumable: bool = False  # at each attempt, so all that it has done is in steps
    redoes_steps: bool = False  # a person has approved it as a repeat, for its next mark
    awaits: tuple[str, ...] = ()  # the waits on which it is parked

    @property
    def spellings(self) -> tuple[str, ...]:
        """A policy's edit does not make a repeat into a new call. A person's may (E3)."""
        if self.before_policies is None:
            return (self.request.arguments,)
        return self.request.arguments, self.before_policies


@dataclass(slots=True)
class Conversation:
    number: int = ROOT
    parent: int | None = None
    name: str = ""  # of the parent's tool
    address: Address = ()
    background: bool = False
    scopes: tuple[int, ...] = ()  # the background children among it and its ancestors, top first
    end: ChildEnd | None = None
    reported: bool = False  # a wait has given its parent that end
    model: ModelRef = NO_MODEL
    instructions: str | None = None
    max_result: int | None = None
    turn: Turn = turn.initial
    replies: int = 0
    subtree_replies: int = 0
    last_text: str = ""
    prompted: bool = False  # a person's message has come since the last whole reply
    unanswered: bool = False  # a loop has charged a round that has left no whole reply
    open_questions: int = 0  # in its whole subtree
    parked: int = 0  # calls, likewise
    calls: list[Call] = field(default_factory=list)
    waiting: list[int] = field(default_factory=list)  # the indexes of those in this phase, sorted
    marked: list[int] = field(default_factory=list)  # likewise
    first_open: int = 0  # each call before this one has its result
    call_ids: set[str] = field(default_factory=set)
    children: list[int] = field(default_factory=list)
    effects: dict[CallId, Effect] = field(default_factory=dict)  # with its ended children's
    # If its loop is not ours
    session: str | None = None
    in_turn: bool = False  # the loop has not finished since the last message
    rounds: list[tuple[ToolCall, ...]] = field(default_factory=list)  # this turn's whole replies
    begun: set[str] = field(default_factory=set)  # the ids of their finished calls that had begun

    def open_calls(self) -> list[Call]:
        return [each for each in self.calls if each.state.phase is not call.Phase.DONE]


@dataclass(slots=True)
class State:
    salt: str = ""  # makes keys and question ids this run's own
    lifecycle: Lifecycle = lifecycle.initial
    plan: Plan = plan.initial
    loop: loop_state.State | None = None
    conversations: dict[int, Conversation] = field(default_factory=lambda: {ROOT: Conversation()})
    questions: dict[str, tuple[int, int]] = field(default_factory=dict)  # the open ones, by id
    delivered: set[str] = field(default_factory=set)  # the ids of the letters in the history
    guards: dict[tuple[object, int | None], Guard] = field(default_factory=dict)
    guard_log: dict[str, list[Guard]] = field(default_factory=dict)  # by tool; lifted ones too
    void: set[str] = field(default_factory=set)  # the keys under which nothing came of any call
    format: int = FIRST_FORMAT
    media: set[str] = field(default_factory=set)  # the digests of the stored files
    steps: dict[str, dict[str, Step]] = field(default_factory=dict)  # by key, and by name
    tool_waits: dict[tuple[str, str], ToolWait] = field(default_factory=dict)  # likewise
    signals: dict[str, Signal] = field(default_factory=dict)  # by id
    unclaimed: dict[str, list[str]] = field(default_factory=dict)  # their ids, by name
    parked: dict[tuple[int, int], None] = field(default_factory=dict)  # conversation and index
    is_waiting: bool = False  # it has suspended for a question or a wait, and by nobody's choice
    crashes: int = 0  # the owners that were lost since it last made progress

    @property
    def root(self) -> Conversation:
        return self.conversations[ROOT]

    @property
    def status(self) -> Status:
        return self.lifecycle.phase

    @property
    def has_open_work(self) -> bool:
        """A question, a parked call, or a child and with it any wait."""
        return bool(self.questions or self.parked) or any(self.open_children(self.root))

    def children(self, parent: Conversation) -> list[Conversation]:
        return [self.conversations[number] for number in parent.children]

    def open_children(self, parent: Conversation) -> Iterator[Conversation]:
        children = map(self.conversations.__getitem__, parent.children)
        return (child for child in children if child.end is None)

    def lineage(self, conversation: Conversation) -> list[Conversation]:
        """The conversation, and then its ancestors."""
        members = [conversation]
        while conversation.parent is not None:
            members.append(conversation := self.conversations[conversation.parent])
        return members

    def find(self, address: Address) -> Conversation | None:
        number = str(address[-1]).rpartition("-")[2] if address else str(ROOT)
        found = self.conversations.get(int(number[:18])) if number.isdecimal() else None
        return found if found is not None and found.address == address else None

    def open_question(self, question_id: str) -> tuple[Conversation, Call, Question]:
        number, index = self.questions[question_id]
        conversation = self.conversations[number]
        asking = conversation.calls[index]
        assert asking.question is not None
        return conversation, asking, asking.question
