"""What is saved of a conversation for a loop that is not ours (X1)."""

from dataclasses import dataclass, field
from typing import NamedTuple

from safepoint._journal.records import Record
from safepoint._messages import Message, ToolResult


class Kept(NamedTuple):
    """What the loop saved at the end of a turn, as JSON text."""

    value: str
    position: int  # how many of the model's messages there were by then


@dataclass(slots=True)
class Turns:
    start: int  # the messages up to and with the one that began this turn
    replies: list[Message] = field(default_factory=list)  # the whole ones of this turn
    results: dict[str, ToolResult] = field(default_factory=dict)  # likewise, by their calls' ids
    replied: list[int] = field(default_factory=list)  # the positions of all turns' whole replies
    natives: dict[str, str] = field(default_factory=dict)  # of all results that have one
    kept: list[Kept] = field(default_factory=list)
    finish: Record | None = None  # None while a turn is under way
    converted: object = field(default=None, compare=False)  # what a plug-in has made of `kept`

    def begin(self, start: int) -> None:
        self.start, self.replies, self.results, self.finish = start, [], {}, None

    def add_result(self, result: ToolResult, record: Record) -> None:
        self.results[result.call_id] = result
        if "native" in record:
            self.natives[result.call_id] = record["native"]

    def end(self, record: Record, position: int) -> None:
        self.finish = record
        if "kept" in record:
            self.kept.append(Kept(record["kept"], position))
