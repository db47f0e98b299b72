"""Checks of what a model is sent: the history that a run is given, and each shorter view.

A `view` record may name a long view in a few bytes. So it is judged by what it drops and adds, and
at the seams between its items.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from safepoint._errors import Refused
from safepoint._verify.auditor.checks import Check
from safepoint._verify.auditor.messages import (
    Message,
    calls_in,
    is_well_formed,
    results_follow_calls,
)
from safepoint._verify.auditor.reading import Record
from safepoint._verify.auditor.state import Run

MAX_MESSAGES = 2_000_000  # a view that names the last one twice doubles it
_COMPARED = 100  # characters of a note; the middle of long arguments is left out of it
_MARK = ("mark", None)

Held = tuple[str, object]


class _View:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.held: Counter[Held] = Counter()
        self.for_good: dict[Held, Record] = {}  # the first prompt, and the notes
        self.unanswered: Counter[Held] = Counter()
        self.batch: list[list[str]] = []  # the calls of the last reply
        self.results: dict[int, Message] = {}
        self.has_prompt = False
        self._calls: dict[str, list[str]] = {}

    def read(self, role: str, parts: list[Any], is_synthetic: bool = False) -> Message:
        if role == "user":
            holds: list[Held] = [("user", (repr(parts), is_synthetic))]
            if is_synthetic:
                lines = "".join(part for part in parts if isinstance(part, str)).split("\n")
                holds += [_MARK, *(("note", line[:_COMPARED]) for line in lines)]
            return Message(role, holds=tuple(holds))
        match parts:
            case [["result", id, _, _, outcome, _]]:
                return _result(id, self._calls.get(id) if outcome == "unknown" else None)
        calls = calls_in(parts)
        self._calls.update((call[1], call) for call in calls)
        ids = tuple(call[1] for call in calls)
        return Message(role, ids, holds=tuple(("call", id) for id in ids))

    def decode(self, message: dict[str, Any]) -> Message:
        return self.read(message["role"], message["parts"], "synthetic" in message)

    def append(self, message: Message, record: Record, is_synthetic: bool = False) -> None:
        self.messages.append(message)
        for held in message.holds:
            self.held[held] += 1
        if message.role == "assistant":
            self.unanswered.clear()
        elif message.role == "user":
            self.unanswered[message.holds[0]] += 1
            if not (self.has_prompt or is_synthetic):
                self.has_prompt, self.for_good[message.holds[0]] = True, record
        elif message.holds:
            self.for_good.setdefault(message.holds[0], record)


def _result(id: str, unknown: list[str] | None) -> Message:
    if unknown is None:
        return Message("tool", answers=id)
    note = f"- {unknown[2]}({unknown[3][:_COMPARED]}): outcome unknown"
    return Message("tool", answers=id, holds=(("note", note.partition("\n")[0][:_COMPARED]),))


class ViewChecks:
    def __init__(self) -> None:
        self._views: dict[int, _View] = defaultdict(_View)

    def check(self, run: Run, record: Record) -> None:
        view = self._views[record.get("n", 0)]
        match record.kind:
            case "user" | "custom" if record.get("content") or record.get("text"):
                is_nudge = record["via"] == "nudge"
                message = view.read("user", record.get("content") or [record["text"]], is_nudge)
                view.append(message._replace(holds=message.holds[:1]), record, is_nudge)
            case "reply":
                view.batch, view.results = calls_in(record["parts"]), {}
                if record["parts"]:
                    view.append(view.read("assistant", record["parts"]), record)
            case "result":
                _add_result(view, record)
            case "history":
                _check_history(run, view, record)
            case "view" if not run.conversation(record).open_calls:
                _check_view(run, view, record)


def _add_result(view: _View, result: Record) -> None:
    if result["i"] in view.results:
        return
    call = view.batch[result["i"]]
    unknown = call if result.get("outcome") == "unknown" else None
    view.results[result["i"]] = _result(call[1], unknown)
    if len(view.results) == len(view.batch):
        for position in range(len(view.batch)):
            view.append(view.results[position], result)


def _check_history(run: Run, view: _View, history: Record) -> None:
    given = history["messages"]
    messages = list(map(view.decode, given))
    sent = [message for message in messages if message.role != "custom"]
    ids = [id for message in messages for id in message.calls]
    if (
        view.messages
        or not all(map(is_well_formed, given))
        or (sent and sent[0].role != "user")
        or len(set(ids)) < len(ids)
        or not results_follow_calls(messages, range(len(messages) + 1))
    ):
        run.report(Check.imported_history_is_valid, history, run.root.last)
    for fields, message in zip(given, messages, strict=True):
        if message.role != "custom":
            view.append(message, history, "synthetic" in fields)


def _check_view(run: Run, view: _View, record: Record) -> None:
    old, items = view.messages, record["messages"]
    spans = [item for item in items if isinstance(item, list)]
    whole = [item for item in items if isinstance(item, dict)]
    if not all(start < stop <= len(old) for start, stop in spans) or not all(
        is_well_formed(message) and message["role"] != "custom" for message in whole
    ):
        run.report(Check.view_is_valid, record)
        return
    if len(whole) + sum(stop - start for start, stop in spans) > MAX_MESSAGES:
        raise Refused(f"a view has more than {MAX_MESSAGES:,} messages, which no audit reads")
    dropped, added = _difference(old, spans)
    length = len(old)
    seams = _splice(view, items, added)
    new, gone, come = view.messages, _held_by(dropped), _held_by(added)
    view.held.subtract(gone)
    view.held.update(come)
    if (
        not (new and new[0].role == "user" and new[-1].role != "assistant")
        or any(held[0] == "call" and view.held[held] > 1 for held in come)
        or not results_follow_calls(new, seams)
    ):
        run.report(Check.view_is_valid, record)
        return
    lost = [h for h in gone if view.held[h] < max(h in view.for_good, view.unanswered[h])]
    if lost:
        run.report(Check.view_keeps_what_it_must, record, view.for_good.get(lost[0]))
    elif len(new) < length and not view.held[_MARK]:
        run.report(Check.view_keeps_what_it_must, record)


def _splice(view: _View, items: list[Any], added: list[Message]) -> list[int]:
    """Change the view, but for a beginning that stays. Gives the position after each item."""
    same = items[0][1] if items and isinstance(items[0], list) and items[0][0] == 0 else 0
    rest: list[Message] = []
    seams = [same]
    for item in items[bool(same) :]:
        if isinstance(item, list):
            rest += view.messages[item[0] : item[1]]
        else:
            rest.append(view.decode(item))
            added.append(rest[-1])
        seams.append(same + len(rest))
    view.messages[same:] = rest
    return seams


def _difference(old: list[Message], spans: list[list[int]]) -> tuple[list[Message], list[Message]]:
    """The messages that no span names, and those that are named once more."""
    dropped: list[Message] = []
    repeated: list[Message] = []
    reached = 0
    for start, stop in sorted(spans):
        dropped += old[reached:start]
        repeated += old[start : min(stop, reached)]
        reached = max(reached, stop)
    return dropped + old[reached:], repeated


def _held_by(messages: Iterable[Message]) -> list[Held]:
    return [held for message in messages for held in message.holds]
