"""The engine's rules, inputs and commands as JSON with named fields."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from typing import Any

from safepoint._engine.commands import CallModel, Command, Consult, ShowQuestion
from safepoint._engine.inputs import Compacted, Input
from safepoint._engine.writes import Batch
from safepoint._errors import DamagedData
from safepoint._journal.content import media_record
from safepoint._journal.letters import Letter, read_body
from safepoint._messages import Media, Opaque, ToolResult
from safepoint.machines._chart import event_name

# Left out at their defaults even where all else is written, so older traces keep their meaning.
_OPTIONAL = {(CallModel, "fallback"), (CallModel, "retry"), (ToolResult, "media")}


def plain(value: Any, *, short: bool = False) -> Any:
    """With `short`, a field that has its default is left out."""
    if isinstance(value, Enum):
        return value.value
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if isinstance(value, BaseException):
        return type(value).__name__
    if isinstance(value, Media):
        return media_record(value)["digest"]
    if hasattr(value, "_fields") or is_dataclass(value):
        return {name: plain(each, short=short) for name, each in fields_of(value, short).items()}
    if isinstance(value, Mapping):
        return {name: plain(each, short=short) for name, each in value.items()}
    items = sorted(value) if isinstance(value, set | frozenset) else value
    return [plain(each, short=short) for each in items]


def fields_of(value: Any, short: bool) -> dict[str, Any]:
    if is_dataclass(value):
        defaults = {field.name: field.default for field in fields(value)}
    else:
        defaults = dict.fromkeys(value._fields, MISSING) | value._field_defaults
    found = {name: getattr(value, name) for name in defaults}
    return {
        name: each
        for name, each in found.items()
        if not ((short or (type(value), name) in _OPTIONAL) and each == defaults[name])
    }


def rows(items: Any, *names: str) -> list[dict[str, Any]]:
    return [dict(zip(names, plain(item), strict=True)) for item in items]


def encode_input(event: Input) -> dict[str, Any]:
    """The `state` of an `Open` must be the records that it is the fold of."""
    found = _with_op(event, short=True)
    if "state" in found:
        found["journal"] = found.pop("state")
    return found


def encode_command(command: Command) -> dict[str, Any]:
    return _with_op(command, short=False)


def encode_batch(batch: Batch) -> dict[str, Any]:
    found: dict[str, Any] = plain(batch)
    return found | {
        "event": None
        if batch.event is None
        else {"op": event_name(type(batch.event)), **found["event"]}
    }


def _with_op(value: Any, short: bool) -> dict[str, Any]:
    special = _SPECIAL | _SPECIAL_IN.get(type(value), {})
    found = {
        name: special[name](each) if name in special else plain(each, short=short)
        for name, each in fields_of(value, short).items()
    }
    return {"op": event_name(type(value)), **found}


def _letter(letter: Letter) -> dict[str, Any]:
    try:
        body = read_body(letter)
    except DamagedData:
        body = None
    return {"id": letter.id, "queue": letter.queue, "body": body}


def _part(part: Any) -> Any:
    if isinstance(part, str):
        return part
    return {"opaque" if isinstance(part, Opaque) else "call": plain(part)}


_SPECIAL: dict[str, Callable[[Any], Any]] = {
    "inbox": lambda inbox: {"stamp": inbox.stamp, "letters": list(map(_letter, inbox.letters))},
    "change": lambda change: _with_op(change, short=True),
    "parts": lambda parts: list(map(_part, parts)),
    "problems": lambda problems: rows(problems.items(), "slot", "problem"),
    "fingerprints": lambda found: rows(
        [(*signature, each) for signature, each in found.items()], "name", "arguments", "values"
    ),
    "question": lambda question: rows([question], "position", "text")[0],
    "answers": lambda answers: rows(answers, "position", "question", "answer"),
    "owners": lambda owners: rows(owners, "agent", "model_calls"),
    "calls": lambda calls: rows(calls, "slot", "call"),
    "compare": lambda signatures: rows(signatures, "name", "arguments"),
}
_SPECIAL_IN: dict[type, dict[str, Callable[[Any], Any]]] = {
    Compacted: {"call": lambda replied: _with_op(replied, short=True)},
    Consult: {"owners": list},
    ShowQuestion: {"question": plain},
}
