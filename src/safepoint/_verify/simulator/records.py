"""Reads a stored journal for the checks, from its records alone and without the runtime's fold."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from safepoint._journal import codec

Record = dict[str, Any]


@dataclass(eq=False)
class Call:
    name: str
    arguments: dict[str, Any]  # after its edits
    child: "Conversation | None" = field(default=None, repr=False)
    result: Record | None = None
    has_verdict: bool = False  # of the policies, and no person has edited it since

    @property
    def outcome(self) -> str | None:
        return None if self.result is None else self.result.get("outcome", "ok")

    @property
    def text(self) -> str:
        return "" if self.result is None else self.result["text"]


@dataclass(eq=False)
class Conversation:
    address: tuple[str, ...] = ()
    background: bool = False
    calls: list[Call] = field(default_factory=list)
    last_calls: list[Call] = field(default_factory=list)  # those of its last reply
    end: Record | None = None  # only a child has one

    def open_calls(self) -> list[Call]:
        return [call for call in self.calls if call.result is None]

    def calls_beneath(self) -> Iterator[Call]:
        """Its own, and those of all its descendants."""
        for call in self.calls:
            yield call
            if call.child is not None:
                yield from call.child.calls_beneath()


class Journal:
    def __init__(self, entries: Iterable[bytes]) -> None:
        self.records: list[Record] = []
        self.replies: list[tuple[int, Record]] = []  # each with the position of its entry
        self.conversations = [Conversation()]
        self.end: Record | None = None  # of the last activation
        for position, entry in enumerate(entries):
            for record in codec.decode(entry, f"entry {position}"):
                self._read(position, record)

    def _read(self, position: int, record: Record) -> None:
        self.records.append(record)
        conversation = self.conversations[record.get("n", 0)]
        match record["k"]:
            case "begin":
                self.end = None
            case "end":
                self.end = record
            case "reply":
                self.replies.append((position, record))
                parts = [part for part in record["parts"] if part[0] == "call"]
                conversation.last_calls = [Call(part[2], json.loads(part[3])) for part in parts]
                conversation.calls += conversation.last_calls
            case "result":
                conversation.last_calls[record["i"]].result = record
            case "policy" | "answer":
                call = conversation.last_calls[record["i"]]
                if "arguments" in record:
                    call.arguments, call.has_verdict = json.loads(record["arguments"]), False
                call.has_verdict |= record["k"] == "policy"
            case "child":
                call = conversation.last_calls[record["i"]]
                call.child = Conversation(
                    self.next_address(conversation, call), "background" in record
                )
                self.conversations.append(call.child)
            case "child_end":
                conversation.end = record

    def next_address(self, parent: Conversation, call: Call) -> tuple[str, ...]:
        """The address that the child of this call has, if it is the next to start."""
        return (*parent.address, f"{call.name}-{len(self.conversations)}")

    def open_children(self) -> list[Conversation]:
        return [child for child in self.conversations[1:] if child.end is None]

    def calls(self) -> list[Call]:
        return [call for conversation in self.conversations for call in conversation.calls]
