"""The messages of one conversation, as its records add them."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, field
from typing import Any

from safepoint._journal.compaction import note_of
from safepoint._journal.content import Decoder, check_history
from safepoint._journal.models import NO_MODEL, ModelRef, Spent, total_usage
from safepoint._journal.records import AGAIN, Record
from safepoint._journal.turns import Turns
from safepoint._journal.view import View, size_of, size_of_media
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


@dataclass(slots=True)
class Log:
    """What only grows in a conversation. No model call needs it."""

    messages: list[Message] = field(default_factory=list)
    visible: list[Message] = field(default_factory=list)  # those that are for the model
    spent: list[Spent] = field(default_factory=list)  # by this agent and all beneath it
    total: tuple[int, Usage] = (0, Usage())  # how many of `spent` are added up, and the sum


class History:
    """The messages of one conversation.

    One that comes from a saved ledger lacks its `past`, which is folded only if somebody asks.
    """

    __slots__ = (
        "_calls",
        "_results",
        "address",
        "call_id",
        "instructions",
        "is_truncated",
        "log",
        "model",
        "models_used",
        "name",
        "parent",
        "past",
        "turns",
        "unknown",
        "view",
    )

    def __init__(self, parent: "History | None" = None, name: str = "", number: int = 0) -> None:
        self.parent = parent
        self.name = name  # of the parent's tool
        self.call_id = ""  # of the parent's call
        self.address: Address = (
            () if parent is None else child_address(parent.address, name, number)
        )
        self.model = NO_MODEL
        self.instructions: str | None = None
        self.log = Log()
        self.past: Callable[[], Log] | None = None  # folds the part before `log`
        self.is_truncated = False  # the token limit cut the last reply
        self.view = View()  # what the model is sent
        self.unknown: dict[str, None] = {}  # a note of each call whose outcome is unknown
        self.models_used: set[ModelRef] = set()  # in all that was spent
        self.turns: Turns | None = None  # if its loop is not ours
        self._calls: list[ToolCall] = []  # of the last reply, until all have their results
        self._results: dict[int, ToolResult] = {}

    @property
    def messages(self) -> list[Message]:
        return self.whole_log().messages

    @property
    def visible(self) -> list[Message]:
        return self.whole_log().visible

    @property
    def spent(self) -> list[Spent]:
        return self.whole_log().spent

    def whole_log(self) -> Log:
        if self.past is not None:
            past, own, self.past = self.past(), self.log, None
            total = len(past.spent) + own.total[0], own.total[1]
            lists = past.messages + own.messages, past.visible + own.visible, past.spent + own.spent
            self.log = Log(*lists, total)
        return self.log

    def without_past(self, parent: "History | None") -> "History":
        """A copy to save, which shares all else with this one."""
        bare = copy(self)
        bare.parent, bare.past, bare.log = parent, None, Log(total=(0, self.usage()))
        return bare

    def usage(self) -> Usage:
        log, (counted, total) = self.log, self.log.total
        log.total = len(log.spent), total_usage(log.spent[counted:], total)
        return log.total[1]

    def all_messages(self) -> list[Message]:
        """With the results that an unfinished batch already has."""
        found = self.messages_so_far()
        return found() if callable(found) else found

    def messages_so_far(self) -> list[Message] | Callable[[], list[Message]]:
        """`all_messages` as they are now, or what gives them if that takes a fold."""
        past = self.past
        own = self.log.messages + [Message("tool", (r,)) for _, r in sorted(self._results.items())]
        return own if past is None else lambda: past().messages + own

    def add(self, message: Message, characters: int) -> None:
        self.log.messages.append(message)
        self.log.visible.append(message)
        self.view.add(message, characters)

    def add_user(self, record: Record, decoder: Decoder) -> None:
        message = message_of(record, decoder)
        self.add(message, size_of(message))
        if self.turns is not None and record["via"] != AGAIN:
            self.turns.begin(len(self.visible))

    def add_custom(self, custom: Custom, text: str | None) -> None:
        self.log.messages.append(Message("custom", (custom,)))
        if text:
            self.log.visible.append(message := Message("user", (Text(text),)))
            self.view.add(message, len(text))
            if self.turns is not None:
                self.turns.begin(len(self.visible))

    def add_imported(self, messages: list[Message]) -> None:
        check_history(messages, "the history")
        calls: dict[str, ToolCall] = {}
        for message in messages:
            if message.role == "custom":
                self.log.messages.append(message)
                continue
            self.add(message, size_of(message))
            for part in message.content:
                if isinstance(part, Opaque):
                    self.view.note_maker(part, NO_MODEL)
                elif isinstance(part, ToolCall):
                    calls[part.id] = part
                elif isinstance(part, ToolResult) and part.outcome is Outcome.UNKNOWN:
                    self.unknown[note_of(calls[part.call_id])] = None

    def add_reply(self, record: Record) -> None:
        model = ModelRef(*record["by"]) if "by" in record else self.model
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
                parts.append(opaque := Opaque(part[1], part[2]))
                self.view.note_maker(opaque, model)
        if parts:
            is_cut, self.is_truncated = "cut" in record, record.get("finish") == "length"
            message = Message(
                "assistant", tuple(parts), partial=is_cut, truncated=self.is_truncated
            )
            self.add(message, characters)
            if "estimated" not in record:
                self.view.reported = (sum(record["usage"][:2]), self.view.characters)
        if self.turns is not None and "cut" not in record:
            self.turns.replies.append(message if parts else Message("assistant", ()))
            self.turns.replied += [len(self.visible) - 1] if parts else []
        self.spend(model, record)

    def spend(self, model: ModelRef, record: Record) -> None:
        self.add_spent(Spent(model, record["usage"], "estimated" in record, record.get("billing")))

    def add_spent(self, spent: Spent) -> None:
        history: History | None = self
        while history is not None:
            history.log.spent.append(spent)
            history.models_used.add(spent.model)
            history = history.parent

    def add_result(self, record: Record, decoder: Decoder) -> None:
        """A batch's results join the messages together, in the order of their calls (H1)."""
        call, results = self._calls[record["i"]], self._results
        results[record["i"]] = result_of(call, record, decoder)
        if self.turns is not None:
            self.turns.add_result(results[record["i"]], record)
        if record.get("outcome") == "unknown":
            self.unknown[note_of(call)] = None
        if len(results) == len(self._calls):
            for index in range(len(results)):
                result = results[index]
                size = len(result.text) + (size_of_media(result.media) if result.media else 0)
                self.add(Message("tool", (result,)), size)
            self._calls, self._results = [], {}

    def replace_view(self, items: Iterable[Any], decoder: Decoder) -> None:
        old, new = self.view.messages, []
        for item in items:
            new += old[slice(*item)] if isinstance(item, list) else [decoder.message(item)]
        check_history(new, "the view")
        self.view.change(new)

    def child(self, record: Record, number: int) -> "History":
        call = self._calls[record["i"]]
        child = History(self, call.name, number)
        child.call_id = call.id
        return child


def result_of(call: ToolCall, record: Record, decoder: Decoder) -> ToolResult:
    outcome = Outcome(record["outcome"]) if "outcome" in record else Outcome.OK
    media = decoder.files(record["media"]) if "media" in record else ()
    return ToolResult(call.id, call.name, record["text"], outcome, media=media)


def message_of(record: Record, decoder: Decoder) -> Message:
    """Of a `user` or a `custom` record."""
    if record["k"] == "custom":
        return Message("custom", (decoder.custom(record["type"], record["data"]),))
    if "content" in record:
        return Message("user", tuple(map(decoder.part, record["content"])))
    return Message("user", (Text(record["text"]),), synthetic=record["via"] in ("nudge", AGAIN))


def child_address(parent: Address, tool: str, number: int) -> Address:
    return (*parent, f"{tool}-{number}")
