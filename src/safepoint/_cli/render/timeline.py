"""Turns a run's journal into a timeline of what happened, for `safepoint show`."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from safepoint._api.results import moment
from safepoint._cli.render.lines import media_json
from safepoint._engine.ledger import load
from safepoint._engine.state import Conversation
from safepoint._errors import DamagedData
from safepoint._journal.codec import records_in
from safepoint._journal.content import media_of, text_of
from safepoint._journal.records import Record
from safepoint.machines import IllegalEvent

Item = dict[str, Any]
"""One thing that happened: its `time` (or None), `address` and `event`, and the event's fields."""

_STEP_STATES = {
    "start": "started",
    "withdraw": "withdrawn",
    "abort": "interrupted",
    "result": "finished",
}


class Timeline:
    def __init__(self, run_id: str) -> None:
        self.ledger = load((), run_id)
        self.entries: list[bytes] = []
        self._run_id = run_id
        self._files: dict[str, Item] = {}  # the type and size of each, by digest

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
            case "media":
                (self._files[record["digest"]],) = media_json([media_of(record)])
            case "begin":
                yield {"event": "resumed" if self.ledger.transcript.begin else "started"}
            case "end":
                yield {"event": "ended"} | fields("status", "reason", "hook", "detail", "cancel")
            case "restored":
                yield {"event": "restored"}
            case "model" if not conversation.address or conversation.model.name:
                yield {"event": "model"} | fields("provider", "name")
            case "user" | "custom":
                files = self._media(_digests(record.get("content", ())))
                yield {"event": "message"} | fields("via", "text", "type", "data") | files
            case "history":
                files = self._media(_digests(p for m in record["messages"] for p in m["parts"]))
                yield {"event": "history", "messages": len(record["messages"])} | files
            case "reply":
                parts = record["parts"]
                if "by" in record:
                    yield {"event": "fallback"} | _model(record["by"])
                yield {
                    "event": "reply",
                    "text": "".join(part for part in parts if isinstance(part, str)),
                    "calls": [p[2] for p in parts if not isinstance(p, str) and p[0] == "call"],
                    "partial": "cut" in record,
                    "truncated": record.get("finish") == "length",
                }
            case "clip":
                yield {"event": "clip", "limit": record.get("limit")}
            case "overflow":
                yield {"event": "overflow", "drops_media": "drops_media" in record}
            case "summary":
                yield {"event": "summary"} | _model(record["by"])
            case "view":
                made = [m for m in record["messages"] if isinstance(m, dict) and "synthetic" in m]
                yield {"event": "view", "text": "\n".join(text_of(m["parts"]) for m in made)}
            case "policy":
                verdict = {"edit": record.get("arguments"), "ask": record.get("ask")}
                yield {"event": "policy"} | call() | verdict
            case "step":
                yield {"event": "step"} | call() | _step(record)
            case "await":
                until = moment(record["until"]).isoformat() if "until" in record else None
                yield {"event": "wait", "signal": record.get("signal"), "until": until} | call()
            case "wake":
                yield {"event": "woke", "signal_id": record.get("id")} | call()
            case "park" | "unpark" as kind:
                yield {"event": f"tool_{kind}ed"} | call()
            case "signal":
                yield {"event": "signal", "value": json.loads(record["value"])} | fields(
                    "id", "name"
                )
            case "start" | "withdraw" | "abort" as kind:
                event = {"start": "started", "withdraw": "withdrawn", "abort": "interrupted"}[kind]
                yield {"event": f"tool_{event}"} | call()
            case "result":
                outcome = record.get("outcome", "ok")
                content = fields("text") | self._media(record.get("media", ()))
                yield {"event": "tool_finished", "outcome": outcome} | call() | content
            case "ask":
                yield {"event": "question"} | fields("id", "kind", "text")
            case "answer":
                question = conversation.calls[record["i"]].question
                yield {
                    "event": "answer",
                    "id": question and question.id,
                    "answer": record.get("text", True),
                    "edit": record.get("arguments"),
                }
            case "child_end":
                yield {"event": "child_ended"} | fields("status")
            case "plan":
                yield {"event": "plan", "step": record.get("to", record["event"])}

    def _media(self, digests: Iterable[str]) -> Item:
        files = [self._files[digest] for digest in digests]
        return {"media": files} if files else {}


def _digests(parts: Iterable[Any]) -> Iterator[str]:
    for part in parts:
        match part:
            case ["media", digest]:
                yield digest
            case ["result", *_, digests]:
                yield from digests


def _model(by: Sequence[str]) -> Item:
    return {"provider": by[0], "name": by[1]}


def _step(record: Record) -> Item:
    step = {"step": record["name"], "state": _STEP_STATES[record["event"]]}
    return step | {name: json.loads(record[name]) for name in ("value", "error") if name in record}
