"""Reads what `encoding` writes. Whatever is malformed raises a ValueError that names the field."""

import functools
import json
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from safepoint._engine import inputs, ledger
from safepoint._engine.requests import StopRequest, check_mode
from safepoint._engine.state import State
from safepoint._errors import DamagedData, OwnershipLost
from safepoint._journal import codec
from safepoint._journal.records import Record
from safepoint._messages import Opaque, ToolCall
from safepoint._verify.engine.world import Inbox, Letter
from safepoint.machines._chart import event_name

# Signals and answers come as letters, of which the engine itself makes these.
_OF_LETTERS = (inputs.Signalled, inputs.Answered)
INPUTS = {event_name(x): x for x in get_args(inputs.Input) if x not in _OF_LETTERS}
_CHANGES = {event_name(kind): kind for kind in get_args(inputs.HostChange)}
# Every other name is an ordinary error, which the engine only passes on.
_ERRORS = {kind.__name__: kind for kind in (OwnershipLost, SystemExit, KeyboardInterrupt)}


@functools.cache
def _adapter(hint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(list[hint], config=ConfigDict(extra="forbid"))  # a dataclass takes no config


def read(hint: Any, value: Any, name: str) -> Any:
    try:
        return _adapter(hint).validate_json(json.dumps([value]), strict=True)[0]
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, (name, *first["loc"][1:])))
        raise ValueError(f"{field:.60}: {first['msg']}") from None


def decode_input(event: dict[str, Any]) -> inputs.Input:
    found: inputs.Input = _with_op(INPUTS, event)
    return found


def _with_op(kinds: dict[str, Any], event: dict[str, Any]) -> Any:
    given = dict(event)
    op = given.pop("op", None)
    if not isinstance(op, str) or op not in kinds:
        raise ValueError(f"unknown op {json.dumps(op):.40}; the ops are {', '.join(kinds)}")
    kind, values = kinds[op], {}
    special = _SPECIAL | _SPECIAL_IN.get(kind, {})
    for field, hint in _hints(kind).items():
        name = "journal" if field == "state" else field
        if name in given:
            written, convert = special.get(name, (hint, None))
            if kind._field_defaults.get(field, ...) is None:
                written = written | None
            value = read(written, given.pop(name), name)
            values[field] = value if convert is None or value is None else convert(value)
        elif field not in kind._field_defaults:
            raise ValueError(f"{op} needs the field {name}")
    if given:
        raise ValueError(f"{op} has no field {next(iter(given))!r:.40}")
    return kind(**values)


_hints = functools.cache(get_type_hints)


class _Letter(NamedTuple):
    id: str
    queue: Literal["steer", "follow_up", "control"]
    body: Record | None  # None if it is damaged


class _Inbox(NamedTuple):
    stamp: int
    letters: list[_Letter]


class _CallPart(NamedTuple):
    call: ToolCall


class _OpaquePart(NamedTuple):
    opaque: Opaque


class _Problem(NamedTuple):
    slot: int
    problem: str | None


class _Fingerprints(NamedTuple):
    name: str
    arguments: str
    values: tuple[str, ...]


class _Question(NamedTuple):
    position: int
    text: str


def _error(name: str) -> BaseException:
    error: BaseException = (_ERRORS.get(name) or type(name, (Exception,), {}))()
    return error


def _inbox(inbox: _Inbox) -> Inbox:
    letters = (
        Letter(id, queue, b"" if body is None else codec.encode(body))
        for id, queue, body in inbox.letters
    )
    return Inbox(inbox.stamp, tuple(letters))


def _state(journal: list[Record]) -> State:
    try:
        return ledger.read(journal, "the journal").state
    except DamagedData as error:
        raise ValueError(str(error)) from None


def _request(request: StopRequest) -> StopRequest:
    check_mode(request.mode)
    return request


_Special = dict[str, tuple[Any, Callable[[Any], Any] | None]]
_SPECIAL: _Special = {
    "error": (str, _error),
    "fatal": (str, _error),
    "data_error": (str, _error),
    "ticket": (str | int, None),
    "inbox": (_Inbox, _inbox),
    "journal": (list[Record], _state),
    "request": (StopRequest, _request),
    "change": (dict[str, Any], functools.partial(_with_op, _CHANGES)),
    "parts": (
        list[str | _CallPart | _OpaquePart],
        lambda parts: [part if isinstance(part, str) else part[0] for part in parts],
    ),
    "problems": (list[_Problem], dict),
    "fingerprints": (list[_Fingerprints], lambda found: {row[:2]: row.values for row in found}),
    "question": (_Question, tuple),
}
_SPECIAL_IN: dict[type, _Special] = {
    inputs.Compacted: {
        "call": (dict[str, Any], functools.partial(_with_op, {"replied": inputs.Replied}))
    },
    inputs.StepEnded: {"error": (str, None)},
}
