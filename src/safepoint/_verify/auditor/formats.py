"""Checks that what a record relies on is stored before it: its format, and its files."""

import base64
import hashlib
from collections.abc import Iterator
from typing import Any

from safepoint._verify.auditor.checks import Check
from safepoint._verify.auditor.reading import Record
from safepoint._verify.auditor.state import Run

# What spec/journal.md marks as format 2.
_KINDS = frozenset(
    {"media", "signal", "history", "clip", "overflow", "summary", "view"}
    | {"policy", "step", "await", "wake", "park", "unpark", "receipt"}
    | {"session", "finish", "defer"}
)
_FIELDS = {
    "restored": {"kept", "void"},
    "user": {"content"},
    "reply": {"by"},
    "start": {"resumable"},
    "answer": {"arguments"},
    "result": {"media"},
}


class FormatChecks:
    def __init__(self) -> None:
        self._format: Record | None = None
        self._media: dict[str, Record] = {}

    def check(self, run: Run, record: Record) -> None:
        if record.kind == "format":
            if self._format:
                run.report(Check.format_comes_before_its_use, record, self._format)
            self._format = record
        elif record.kind in _KINDS or not _FIELDS.get(record.kind, set()).isdisjoint(record.fields):
            if self._format is None:
                run.report(Check.format_comes_before_its_use, record)
            self._check_media(run, record)

    def _check_media(self, run: Run, record: Record) -> None:
        if record.kind == "media":
            first = self._media.setdefault(record["digest"], record)
            if first is not record or record["digest"] != _digest(record):
                run.report(Check.media_is_stored_once, record, first)
        elif any(digest not in self._media for digest in _named_in(record)):
            run.report(Check.media_comes_before_its_use, record)


def _digest(media: Record) -> str | None:
    try:
        content = media["type"].encode() + base64.b64decode(media["data"], validate=True)
    except ValueError:
        return None
    return hashlib.sha256(content).hexdigest()


def _named_in(record: Record) -> Iterator[str]:
    yield from record.get("media", ())
    yield from _named_by(record.get("content", ()))
    for message in record.get("messages", ()):
        if isinstance(message, dict):
            yield from _named_by(message["parts"])


def _named_by(parts: list[Any]) -> Iterator[str]:
    for part in parts:
        match part:
            case ["media", digest]:
                yield digest
            case ["result", *_, digests]:
                yield from digests
