"""Tells a run's journal as the things that happened, in order."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from safepoint._api.results import moment
from safepoint._cli.render.reports import status_style
from safepoint._cli.render.screen import Screen, Span
from safepoint._cli.render.transcript import call_line, label, result_line
from safepoint._engine.ledger import Ledger, load, records_in
from safepoint._errors import DamagedData
from safepoint._runtime.conversation import Conversation, Record
from safepoint.machines import IllegalEvent

Happening = dict[str, Any]
"""Has `time` (None if it is not recorded), `address` and `event`, and that event's own fields."""

_SPEAKERS = {"prompt": "user", "follow_up": "follow-up"}


class Timeline:
    def __init__(self, run_id: str) -> None:
        self.ledger = Ledger()
        self.entries: list[bytes] = []
        self._run_id = run_id

    def extend(self, entries: Sequence[bytes]) -> list[Happening]:
        self.entries += entries
        happenings = []
        try:
            for record in records_in(entries, self._run_id):
                talk = self.ledger.conversations[record.get("n", 0)]
                place = {
                    "time": moment(record["t"]).isoformat() if "t" in record else None,
                    "address": list(talk.address),
                }
                happenings += [place | one for one in self._read(record, talk)]
                self.ledger.apply(record)
        except (IllegalEvent, LookupError, TypeError, ValueError, AttributeError) as error:
            load(self.entries, self._run_id)  # it has the better words
            raise DamagedData(f"run {self._run_id!r} is damaged: {error!r}") from error
        return happenings

    def _read(self, record: Record, talk: Conversation) -> Iterator[Happening]:
        def fields(*names: str) -> Happening:
            return {name: record[name] for name in names if name in record}

        def call() -> Happening:
            request = talk.calls[record["i"]].request
            return {"call_id": request.id, "name": request.name, "arguments": request.arguments}

        match record["k"]:
            case "begin":
                yield {"event": "resumed" if self.ledger.begin else "started"}
            case "end":
                yield {"event": "ended"} | fields("status", "reason", "hook", "detail", "cancel")
            case "restored":
                yield {"event": "restored"}
            case "model" if not talk.address or talk.model.name:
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
                question = talk.calls[record["i"]].question or {}
                yield {"event": "answer", "id": question["id"], "answer": record.get("text", True)}
            case "child_end":
                yield {"event": "child_ended"} | fields("status")
            case "plan":
                yield {"event": "plan", "step": record.get("to", record["event"])}


def how_it_ended(end: Happening) -> str:
    words = [end["status"]]
    if cancel := end.get("cancel"):
        at_once = cancel["escalated"] or "immediate" in cancel["mode"]
        words.append(
            "after a timeout"
            if cancel["timed_out"]
            else "at once"
            if at_once
            else "at a safe point"
        )
    elif end.get("reason") == "owner_lost":
        words.append("(its process was lost)")
    elif cause := ": ".join(filter(None, (end.get("hook", end.get("reason")), end.get("detail")))):
        words.append(f"({cause})")
    return " ".join(words)


def show_happening(screen: Screen, one: Happening, *, full: bool) -> None:
    who = label(one["address"])
    less = len(who) + 21

    def said(speaker: str, style: str, text: str) -> list[Span]:
        text = (
            text.strip().replace("\n", "\n" + " " * less) if full else screen.brief(text, less=less)
        )
        return [(f"{speaker:<10}", style), text]

    def with_text(spans: list[Span], text: str) -> list[Span]:
        indented = f" {text}".rstrip().replace("\n", "\n" + " " * less)
        return [" " * 10, *([spans[0], (indented, "dim")] if full else spans)]

    match one["event"]:
        case "started" | "resumed" | "restored" as event:
            spans: list[Span] = [(event, "bold")]
        case "ended":
            spans = [(how_it_ended(one), f"bold {status_style(one['status'])}")]
        case "model":
            spans = said("uses", "dim", f"{one['provider']}:{one['name']}".lstrip(":"))
        case "message":
            speaker = _SPEAKERS.get(one["via"], str(one["via"]))
            spans = said(speaker, "blue", one.get("text") or f"({one['type']})")
        case "reply":
            wordless = f"(calls {', '.join(one['calls'])})" if one["calls"] else "(nothing)"
            text = one["text"].strip() or wordless
            spans = said("cut off" if one["partial"] else "model", "magenta", text)
        case "tool_started":
            line = call_line(screen, one["name"], one["arguments"], less=less)
            spans = with_text(line, one["arguments"])
        case "tool_finished":
            line = result_line(screen, one["name"], one["outcome"], one["text"], less=less)
            spans = with_text(line, one["text"])
        case "tool_withdrawn":
            spans = said("", "", f"{one['name']} was stopped before it began")
        case "tool_interrupted":
            spans = said("", "", f"{one['name']} was left unfinished")
        case "question":
            spans = said("question", "yellow", f"{one['id']}: {one['text']}")
        case "answer":
            answer = "approved" if one["answer"] is True else str(one["answer"])
            spans = said("answer", "yellow", f"{one['id']}: {answer}")
        case "child_ended":
            spans = said(one["status"], status_style(one["status"]), "")
        case _:
            spans = said("plan", "cyan", one["step"])
    screen.line((f"{_clock(one['time']):<8}  ", "dim"), spans[0], (who, "dim"), *spans[1:])


def _clock(time: str | None) -> str:
    return "" if time is None else f"{datetime.fromisoformat(time).astimezone():%H:%M:%S}"
