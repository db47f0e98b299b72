"""The text of a run: what its records say, for models and people to read.

It only grows, and no decision reads it. `_engine.fold` has checked each record before it comes
here.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from operator import add
from typing import Any, NamedTuple, overload

from pydantic import BaseModel

from safepoint._journal import data
from safepoint._journal.records import Record
from safepoint._messages import (
    Address,
    Custom,
    Message,
    Opaque,
    Part,
    Text,
    ToolCall,
    ToolResult,
    Usage,
)
from safepoint.machines.call import Outcome

MessageTypes = Mapping[str, type[BaseModel]]


class ModelRef(NamedTuple):
    provider: str
    name: str

    def __str__(self) -> str:
        return f"{self.provider}:{self.name}" if self.provider else self.name


NO_MODEL = ModelRef("", "")


class Spent(NamedTuple):
    """One model call."""

    model: ModelRef
    counts: Sequence[int]  # input, output, cache read, cache write, reasoning
    estimated: bool
    billing: Any = None


def total_usage(calls: Iterable[Spent], before: Usage = Usage()) -> Usage:  # noqa: B008
    totals: Sequence[int] = counts_of(before)
    estimated = before.estimated
    for spent in calls:
        totals, estimated = tuple(map(add, totals, spent.counts)), estimated or spent.estimated
    sent, written, cache_read, cache_write, reasoning = totals
    return Usage(
        sent,
        written,
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
        reasoning_tokens=reasoning,
        estimated=estimated,
    )


def counts_of(usage: Usage) -> list[int]:
    """As a record holds them. A user's model may give None for a count."""
    return [
        int(usage.input_tokens or 0),
        int(usage.output_tokens or 0),
        int(usage.cache_read_tokens or 0),
        int(usage.cache_write_tokens or 0),
        int(usage.reasoning_tokens or 0),
    ]


class History:
    """The messages of one conversation."""

    __slots__ = (
        "_calls",
        "_opaque_at",
        "_results",
        "address",
        "characters",
        "instructions",
        "messages",
        "model",
        "name",
        "parent",
        "spent",
        "visible",
    )

    def __init__(self, parent: "History | None" = None, name: str = "", number: int = 0) -> None:
        self.parent = parent
        self.name = name  # of the parent's tool
        self.address: Address = (
            () if parent is None else child_address(parent.address, name, number)
        )
        self.model = NO_MODEL
        self.instructions: str | None = None
        self.messages: list[Message] = []
        self.visible: list[Message] = []  # what the model sees of them
        self.characters = 0  # in those, for estimates
        self.spent: list[Spent] = []  # by this agent and all beneath it
        self._opaque_at: list[tuple[int, ModelRef]] = []  # which visible message, from which model
        self._calls: list[ToolCall] = []  # of the last reply, until all have their results
        self._results: dict[int, ToolResult] = {}

    def all_messages(self) -> list[Message]:
        """With the results that an unfinished batch already has."""
        return self.messages + [Message("tool", (r,)) for _, r in sorted(self._results.items())]

    def hide_foreign_parts(self) -> None:
        """Keep from the present model what only another provider understands."""
        for position, maker in self._opaque_at:
            message = self.visible[position]
            kept = [
                part
                for part in message.content
                if not isinstance(part, Opaque)
                or part.provider == self.model.provider
                or maker == self.model
            ]
            if len(kept) != len(message.content):
                self.visible[position] = replace(message, content=tuple(kept))

    def add(self, message: Message, characters: int) -> None:
        self.messages.append(message)
        self.visible.append(message)
        self.characters += characters

    def add_custom(self, custom: Custom, text: str | None) -> None:
        self.messages.append(Message("custom", (custom,)))
        if text:
            self.visible.append(Message("user", (Text(text),)))
            self.characters += len(text)

    def add_reply(self, record: Record) -> None:
        parts: list[Part] = []
        self._calls, characters = [], 0
        for part in record["parts"]:
            if isinstance(part, str):
                parts.append(Text(part))
                characters += len(part)
            elif part[0] == "call":
                self._calls.append(call := ToolCall(part[1], part[2], part[3]))
                parts.append(call)
                characters += len(call.arguments)
            else:
                parts.append(Opaque(part[1], part[2]))
                self._opaque_at.append((len(self.visible), self.model))
        if parts:
            self.add(Message("assistant", tuple(parts), partial="cut" in record), characters)
        spent = Spent(self.model, record["usage"], "estimated" in record, record.get("billing"))
        history: History | None = self
        while history is not None:
            history.spent.append(spent)
            history = history.parent

    def add_result(self, record: Record) -> None:
        """A batch's results join the messages together, in the order of their calls (H1)."""
        call, results = self._calls[record["i"]], self._results
        outcome = Outcome(record["outcome"]) if "outcome" in record else Outcome.OK
        results[record["i"]] = ToolResult(call.id, call.name, record["text"], outcome)
        if len(results) == len(self._calls):
            for index in range(len(results)):
                self.add(Message("tool", (results[index],)), len(results[index].text))
            self._calls, self._results = [], {}

    def child(self, record: Record, number: int) -> "History":
        return History(self, self._calls[record["i"]].name, number)


def child_address(parent: Address, tool: str, number: int) -> Address:
    return (*parent, f"{tool}-{number}")


class Transcript:
    def __init__(self, message_types: MessageTypes | None = None) -> None:
        self._message_types = message_types or {}
        self._clear()

    def _clear(self) -> None:
        self.root = History()
        self.histories = [self.root]  # by the conversation's number
        self.begin: Record = {}  # of the last activation
        self.end: Record | None = None  # None while that one is active
        self.data: dict[str, Any] = {}
        self.host_state: Record = {}
        self.plan: Record = {}  # what the plan records have said, the latest on top

    def apply(self, record: Record) -> None:
        history = self.histories[record.get("n", 0)]
        match record["k"]:
            case "reply":
                history.add_reply(record)
            case "result":
                history.add_result(record)
                if "changes" in record:
                    data.apply(self.data, record["changes"])
            case "start":
                pass
            case "user":
                text, is_nudge = record["text"], record["via"] == "nudge"
                history.add(Message("user", (Text(text),), synthetic=is_nudge), len(text))
            case "custom":
                history.add_custom(custom_part(record, self._message_types), record.get("text"))
            case "model":
                history.model = ModelRef(record["provider"], record["name"])
            case "instructions":
                history.instructions = record["text"]
            case "child":
                self.histories.append(history.child(record, len(self.histories)))
            case "data":
                data.apply(self.data, record["changes"])
            case "host":
                self.host_state = self.host_state | record
            case "plan":
                self.plan = record if record["event"] == "enter" else self.plan | record
            case "begin":
                self.begin, self.end = record, None
            case "end":
                self.end = record
            case "restore":
                self._clear()
            case "restored":
                self._restored(record)

    def _restored(self, record: Record) -> None:
        if self.begin and (self.end is None or self.end["status"] == "failed"):
            self.end = {"k": "end", "t": record["t"], "status": "suspended", "reason": "restored"}
        for provider, name, *spent in record.get("spent", ()):
            self.root.spent.append(Spent(ModelRef(provider, name), *spent))


def custom_part(record: Record, types: MessageTypes) -> Custom:
    """A custom message, which keeps its data even if no registered type accepts it (K5)."""
    try:
        value = types[record["type"]].model_validate(record["data"], strict=False)
    except (KeyError, ValueError):
        value = None
    return Custom(record["type"], record["data"], value)


class MessageView(Sequence[Message]):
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
        return f"MessageView({list(self)!r})"
