"""What a run's journal comes to, as far as any decision needs it.

The tables are flat, and their rows refer to one another by number. `fold` alone changes them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from safepoint._journal.transcript import NO_MODEL, ModelRef
from safepoint._messages import Address, ToolCall
from safepoint.machines import call, lifecycle, loop_state, plan, turn

# The fields below take the names of their machines.
Turn = turn.State
Lifecycle = lifecycle.State
Plan = plan.State
Status = lifecycle.Status

ROOT = 0

CallId = tuple[int, int, int]
"""A call's conversation, the model calls that this had made by then, and the call's index."""


class Question(NamedTuple):
    id: str
    kind: call.QuestionKind
    text: str
    position: int | None  # among the tool's own questions
    expires: int | None


class Wait(NamedTuple):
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


class Guard(NamedTuple):
    """A call that may have acted without the model knowing, so a repeat must not go unasked."""

    id: tuple[object, int | None]
    name: str
    arguments: str
    key: str
    scope: int | None  # the background child whose own agents do know of it


@dataclass(slots=True)
class Call:
    """A call of the last reply, until the whole batch has its results."""

    index: int
    request: ToolCall
    problem: str | None  # why it can never run
    key: str
    state: call.State = call.initial
    attempts: int = 0  # its marks, less those that were withdrawn
    question: Question | None = None  # the open one
    questions_asked: int = 0
    answers: tuple[tuple[int | None, str, str], ...] = ()  # position, question, answer
    expires: int | None = None  # when its approval does
    child: int | None = None
    wait: Wait | None = None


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
    turn: Turn = turn.initial
    replies: int = 0
    subtree_replies: int = 0
    last_text: str = ""
    prompted: bool = False  # a person's message has come since the last whole reply
    unanswered: bool = False  # a loop has charged a round that has left no whole reply
    open_questions: int = 0  # in its whole subtree
    calls: list[Call] = field(default_factory=list)
    call_ids: set[str] = field(default_factory=set)
    children: list[int] = field(default_factory=list)
    effects: dict[CallId, Effect] = field(default_factory=dict)  # with its ended children's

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

    @property
    def root(self) -> Conversation:
        return self.conversations[ROOT]

    @property
    def status(self) -> Status:
        return self.lifecycle.phase

    @property
    def has_open_work(self) -> bool:
        """A question, or a child and with it any wait."""
        return bool(self.questions) or any(self.open_children(self.root))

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
