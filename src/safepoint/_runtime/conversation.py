"""One agent's part of a run, as the journal tells it."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import add
from typing import Any, NamedTuple, overload

from safepoint._messages import Address, Billing, Message, ToolCall, ToolResult, Usage
from safepoint.machines import _old_turn as turn
from safepoint.machines import call

Record = dict[str, Any]


class ModelRef(NamedTuple):
    provider: str
    name: str

    def __str__(self) -> str:
        return f"{self.provider}:{self.name}" if self.provider else self.name


class Spent(NamedTuple):
    """One model call."""

    model: ModelRef
    counts: Sequence[int]  # input, output, cache read, cache write, reasoning
    estimated: bool
    billing: Billing | None = None


def total_usage(calls: Iterable[Spent]) -> Usage:
    totals: Sequence[int] = (0,) * 5
    estimated = False
    for spent in calls:
        totals, estimated = tuple(map(add, totals, spent.counts)), estimated or spent.estimated
    return usage_of(totals, estimated)


def usage_of(counts: Sequence[int], estimated: bool) -> Usage:
    return Usage(
        counts[0],
        counts[1],
        cache_read_tokens=counts[2],
        cache_write_tokens=counts[3],
        reasoning_tokens=counts[4],
        estimated=estimated,
    )


class Call:
    """A call of the last reply, until the whole batch has its results."""

    __slots__ = (
        "answers",
        "asked",
        "child",
        "expires",
        "index",
        "key",
        "problem",
        "question",
        "request",
        "result",
        "state",
        "wait",
    )

    def __init__(self, index: int, request: ToolCall, problem: str | None, key: str) -> None:
        self.index = index
        self.request = request
        self.problem = problem  # why it can never run
        self.key = key
        self.state = call.initial
        self.result: ToolResult | None = None
        self.question: Record | None = None  # the open one
        self.asked = 0
        self.answers: dict[tuple[int, str], str] | None = None  # by position and question
        self.expires: float | None = None  # when its approval does
        self.child: Conversation | None = None
        self.wait: Record | None = None


def signature(request: ToolCall) -> tuple[str, str]:
    """Equal for two calls that differ only in how their JSON is written."""

    def number(text: str) -> int | float:
        return int(value) if (value := float(text)).is_integer() else value

    arguments = json.loads(request.arguments, parse_float=number)
    return request.name, json.dumps(arguments, sort_keys=True)


class Conversation:
    __slots__ = (
        "address",
        "background",
        "call_ids",
        "calls",
        "characters",
        "children",
        "end",
        "instructions",
        "last_text",
        "messages",
        "model",
        "name",
        "number",
        "opaque_at",
        "open_questions",
        "parent",
        "prompted",
        "reported",
        "spent",
        "turn",
        "unanswered",
        "visible",
    )

    def __init__(
        self,
        number: int = 0,
        parent: "Conversation | None" = None,
        name: str = "",
        background: bool = False,
    ) -> None:
        self.number = number
        self.parent = parent
        self.name = name  # of the parent's tool
        self.address: Address = () if parent is None else (*parent.address, f"{name}-{number}")
        self.background = background
        self.children: list[Conversation] = []
        self.end: Record | None = None  # a child's last record
        self.reported = False  # a wait has given its parent that end
        self.model = ModelRef("", "")
        self.instructions: str | None = None
        self.turn = turn.initial
        self.messages: list[Message] = []
        self.visible: list[Message] = []  # what the model sees of them
        self.characters = 0  # in those, for estimates
        self.opaque_at: list[tuple[int, ModelRef]] = []  # which of those, and from which model
        self.last_text = ""
        self.prompted = False  # a person's message has come since the last whole reply
        self.unanswered = False  # a loop has charged a round that has left no whole reply
        self.calls: list[Call] = []
        self.call_ids: set[str] = set()
        self.spent: list[Spent] = []
        self.open_questions = 0  # in its whole subtree

    def add(self, message: Message, characters: int) -> None:
        self.messages.append(message)
        self.visible.append(message)
        self.characters += characters

    def history(self) -> list[Message]:
        """The messages, with the results that an unfinished batch already has."""
        landed = [Message("tool", (one.result,)) for one in self.calls if one.result is not None]
        return self.messages + landed

    def open_calls(self) -> list[Call]:
        return [one for one in self.calls if one.result is None]

    def subtree(self) -> Iterator["Conversation"]:
        yield self
        for child in self.children:
            yield from child.subtree()

    def subtree_spent(self) -> Iterator[Spent]:
        return (spent for member in self.subtree() for spent in member.spent)


class History(Sequence[Message]):
    """A read-only view of the first messages of a list that only grows."""

    __slots__ = ("_length", "_messages")

    def __init__(self, messages: list[Message]) -> None:
        self._messages = messages
        self._length = len(messages)

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        if len(self._messages) == self._length:
            return self._messages[index]
        chosen = range(self._length)[index]
        if isinstance(chosen, int):
            return self._messages[chosen]
        return [self._messages[position] for position in chosen]

    def __iter__(self) -> Iterator[Message]:
        return islice(self._messages, self._length)

    def __repr__(self) -> str:
        return f"History({list(self)!r})"
