"""Turns a run's journal into a timeline of what happened, for `safepoint show`."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from safepoint._api.results import moment
from safepoint._cli.render.lines import call_line, label, result_line
from safepoint._cli.render.reports import status_style
from safepoint._cli.render.screen import Screen, Span
from safepoint._engine.ledger import load
from safepoint._engine.state import Conversation
from safepoint._errors import DamagedData
from safepoint._journal.codec import records_in
from safepoint._journal.records import Record
from safepoint.machines import IllegalEvent

Item = dict[str, Any]
"""One thing that happened: its `time` (or None), `address` and `event`, and the event's fields."""

_SENDERS = {"prompt": "user", "follow_up": "follow-up"}


class Timeline:
    def __init__(self, run_id: str) -> None:
        self.ledger = load((), run_id)
        self.entries: list[bytes] = []
        self._run_id = run_id

    def extend(self, entries: Sequence[bytes]) -> list[Item]:
        self.entries += entries
        items = []
        try:
            for record in records_in(entries, self._run_id):
                conversation = self.ledger.state.conversations[record.get("n", 0)]
                common = {
                    "time": moment(record["t"]).isoformat() if "t" in record else None,
                    "address": list(conversation.address),
                }
                items += [common | item for item in self._read(record, conversation)]
                self.ledger.apply(record)
        except (IllegalEvent, LookupError, TypeError, ValueError, AttributeError) as error:
            load(self.entries, self._run_id)  # raises with a more exact message
            raise DamagedData(f"run {self._run_id!r} is damaged: {error!r}") from error
        return items

    def _read(self, record: Record, conversation: Conversation) -> Iterator[Item]:
        def fields(*names: str) -> Item:
            return {name: record[name] for name in names if name in record}

        def call() -> Item:
            request = conversation.calls[record["i"]].request
            return {"call_id": request.id, "name": request.name, "arguments": request.arguments}

        match record["k"]:
            case "begin":
                yield {"event": "resumed" if self.ledger.transcript.begin else "started"}
            case "end":
                yield {"event": "ended"} | fields("status", "reason", "hook", "detail", "cancel")
            case "restored":
                yield {"event": "restored"}
            case "model" if not conversation.address or conversation.model.name:
                yield {"event": "model"} | fields("provider", "name")
            case "user" | "custom":
                yield {"event": "message"} | fields("via", "text", "type", "data")
            case "reply":
                parts = record["parts"]
                yield {
                    "event": "reply",
                    "text": "".join(part for part in parts if isinstance(part, str)),
                    "calls": [p[2] for p in parts if not isinstance(p, str) and p[0] == "call"],
                    "partial": "cut" in record,
                }
            case "start" | "withdraw" | "abort" as kind:
                event = {"start": "started", "withdraw": "withdrawn", "abort": "interrupted"}[kind]
                yield {"event": f"tool_{event}"} | call()
            case "result":
                outcome = record.get("outcome", "ok")
                yield {"event": "tool_finished", "outcome": outcome} | call() | fields("text")
            case "ask":
                yield {"event": "question"} | fields("id", "kind", "text")
            case "answer":
                question = conversation.calls[record["i"]].question
                yield {
                    "event": "answer",
                    "id": question and question.id,
                    "answer": record.get("text", True),
                }
            case "child_end":
                yield {"event": "child_ended"} | fields("status")
            case "plan":
                yield {"event": "plan", "step": record.get("to", record["event"])}


def _describe_end(end: Item) -> str:
    words = [end["status"]]
    if cancel := end.get("cancel"):
        at_once = cancel["escalated"] or "immediate" in cancel["mode"]
        if cancel["timed_out"]:
            words.append("after a timeout")
        else:
            words.append("at once" if at_once else "at a safe point")
    elif end.get("reason") == "owner_lost":
        words.append("(its process was lost)")
    elif cause := ": ".join(filter(None, (end.get("hook", end.get("reason")), end.get("detail")))):
        words.append(f"({cause})")
    return " ".join(words)


def show_item(screen: Screen, item: Item, *, full: bool) -> None:
    prefix = label(item["address"])
    reserved = len(prefix) + 21

    def labelled(name: str, style: str, text: str) -> list[Span]:
        text = (
            text.strip().replace("\n", "\n" + " " * reserved)
            if full
            else screen.brief(text, reserved=reserved)
        )
        return [(f"{name:<10}", style), text]

    def with_text(spans: list[Span], text: str) -> list[Span]:
        indented = f" {text}".rstrip().replace("\n", "\n" + " " * reserved)
        return [" " * 10, *([spans[0], (indented, "dim")] if full else spans)]

    match item["event"]:
        case "started" | "resumed" | "restored" as event:
            spans: list[Span] = [(event, "bold")]
        case "ended":
            spans = [(_describe_end(item), f"bold {status_style(item['status'])}")]
        case "model":
            spans = labelled("uses", "dim", f"{item['provider']}:{item['name']}".lstrip(":"))
        case "message":
            name = _SENDERS.get(item["via"], str(item["via"]))
            spans = labelled(name, "blue", item.get("text") or f"({item['type']})")
        case "reply":
            summary = f"(calls {', '.join(item['calls'])})" if item["calls"] else "(nothing)"
            text = item["text"].strip() or summary
            spans = labelled("cut off" if item["partial"] else "model", "magenta", text)
        case "tool_started":
            line = call_line(screen, item["name"], item["arguments"], reserved=reserved)
            spans = with_text(line, item["arguments"])
        case "tool_finished":
            line = result_line(
                screen, item["name"], item["outcome"], item["text"], reserved=reserved
            )
            spans = with_text(line, item["text"])
        case "tool_withdrawn":
            spans = labelled("", "", f"{item['name']} was stopped before it began")
        case "tool_interrupted":
            spans = labelled("", "", f"{item['name']} was left unfinished")
        case "question":
            spans = labelled("question", "yellow", f"{item['id']}: {item['text']}")
        case "answer":
            answer = "approved" if item["answer"] is True else str(item["answer"])
            spans = labelled("answer", "yellow", f"{item['id']}: {answer}")
        case "child_ended":
            spans = labelled(item["status"], status_style(item["status"]), "")
        case _:
            spans = labelled("plan", "cyan", item["step"])
    screen.line((f"{_clock(item['time']):<8}  ", "dim"), spans[0], (prefix, "dim"), *spans[1:])


def _clock(time: str | None) -> str:
    return "" if time is None else f"{datetime.fromisoformat(time).astimezone():%H:%M:%S}"
