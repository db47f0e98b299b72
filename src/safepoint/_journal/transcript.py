"""The text of a run: what its records say, for models and people to read.

It only grows, but for each conversation's `view`, and no decision reads it. `_engine.fold` has
checked each record before it comes here.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import BaseModel

from safepoint._journal import data
from safepoint._journal.content import Decoder
from safepoint._journal.history import History
from safepoint._journal.models import ModelRef, Spent
from safepoint._journal.records import Record
from safepoint._journal.turns import Turns
from safepoint._journal.view import CLIP_ON_OVERFLOW
from safepoint._messages import Custom

MessageTypes = Mapping[str, type[BaseModel]]


@dataclass(slots=True)
class Shortenings:
    """How often the views of a run were shortened (M2)."""

    count: int = 0
    last_at: int | None = None
    overflows: int = 0
    overflows_in_a_row: int = 0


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
        self.shortenings = Shortenings()
        self.decoder = Decoder(partial(custom_part, types=self._message_types))

    @property
    def is_compacted(self) -> bool:
        """Whether a resume can do with much less than all of it. A foreign loop needs all."""
        return self.shortenings.count > 0 and all(each.turns is None for each in self.histories)

    def without_past(self) -> dict[str, Any]:
        """Its fields, less the files and what each history can do without."""
        copies: dict[History | None, History] = {}
        for history in self.histories:
            copies[history] = history.without_past(copies.get(history.parent))
        fields = vars(self) | {"root": copies[self.root], "histories": list(copies.values())}
        return fields | {"decoder": None, "_message_types": None}

    @classmethod
    def with_past(
        cls, fields: dict[str, Any], past: Callable[[], "Transcript"], types: MessageTypes
    ) -> "Transcript":
        """The inverse. `past` gives the whole of it, as it was then."""
        made = cls(types)
        vars(made).update(fields, decoder=made.decoder, _message_types=types)
        made.decoder.earlier = lambda: past().decoder
        for number, history in enumerate(made.histories):
            history.past = partial(lambda number: past().histories[number].log, number)
        return made

    def apply(self, record: Record) -> None:
        history = self.histories[record.get("n", 0)]
        match record["k"]:
            case "reply":
                history.add_reply(record)
                if self.shortenings.overflows_in_a_row and "cut" not in record:
                    self.shortenings.overflows_in_a_row = 0
            case "result":
                history.add_result(record, self.decoder)
                if "changes" in record:
                    data.apply(self.data, record["changes"])
            case "start":
                pass
            case "user":
                history.add_user(record, self.decoder)
            case "custom":
                custom = self.decoder.custom(record["type"], record["data"])
                history.add_custom(custom, record.get("text"))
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
            case "media":
                self.decoder.keep(record)
            case "history":
                history.add_imported(list(map(self.decoder.message, record["messages"])))
            case "summary":
                history.spend(ModelRef(*record["by"]), record)
            case "session":
                history.turns = Turns(len(history.visible))
            case "finish" if history.turns is not None:
                history.turns.end(record, len(history.visible))
            case "clip" | "overflow" | "view":
                self._shorten(history, record)

    def _shorten(self, history: History, record: Record) -> None:
        view, counts = history.view, self.shortenings
        if record["k"] == "clip":
            view.limit = record.get("limit")
            if view.limit is not None:
                view.clip(view.limit)
            return
        if record["k"] == "view":
            history.replace_view(record["messages"], self.decoder)
        else:
            counts.overflows += 1
            counts.overflows_in_a_row += 1
            if not view.clip(CLIP_ON_OVERFLOW, drops_media="drops_media" in record):
                return
        counts.count, counts.last_at = counts.count + 1, record["t"]

    def _restored(self, record: Record) -> None:
        if self.begin and (self.end is None or self.end["status"] == "failed"):
            self.end = {"k": "end", "t": record["t"], "status": "suspended", "reason": "restored"}
        for provider, name, *spent in record.get("spent", ()):
            self.root.add_spent(Spent(ModelRef(provider, name), *spent))


def custom_part(kind: str, fields: Any, types: MessageTypes) -> Custom:
    """A custom message, which keeps its data even if no registered type accepts it (K5)."""
    try:
        value = types[kind].model_validate(fields, strict=False)
    except (KeyError, ValueError):
        value = None
    return Custom(kind, fields, value)
