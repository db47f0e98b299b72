"""What `loop_manager` takes: requests, their origins, events, and the events' stored form."""

import hashlib
import json
import re
from enum import StrEnum
from typing import Any, NamedTuple

__all__: list[str] = []

MAX_ITERATIONS = 100
MAX_ROUNDS = 1000
MAX_OBJECTIVE_BYTES = 16_384
_MAX_NUMBER = 2**63 - 1
_UUID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[0-9a-fA-F]{32}")


class Action(StrEnum):
    STATUS = "status"
    START = "start"
    UPDATE = "update"
    STOP = "stop"


class Request(NamedTuple):
    """A command's fields, under their JSON names. None means absent."""

    action: Action
    operation_id: str | None = None
    generation: str | None = None
    expected_generation: str | None = None
    expected_revision: int | None = None
    objective: str | None = None
    max_iterations: int | None = None
    max_total_rounds: int | None = None


class Sender(StrEnum):
    MODEL = "model"
    HOST = "host"
    SUPERVISOR = "supervisor"


class Origin(NamedTuple):
    sender: Sender
    grant_id: str | None = None  # a supervisor's; nobody else has one


MODEL = Origin(Sender.MODEL)
HOST = Origin(Sender.HOST)


class Activate(NamedTuple):
    """An activation begins. With no ceilings (zeros), a live loop goes on but none can start."""

    max_iterations: int = 0
    max_total_rounds: int = 0


class Round(NamedTuple):
    """The engine asks to call the model."""

    prompted: bool = False  # a prompt, steering or follow-up has come since the last reply
    again: bool = False  # the previous round was admitted, and its reply was never saved whole


class Answer(NamedTuple):
    """The model has given a final answer."""


class Command(NamedTuple):
    """A request, with the facts about the run by which it is judged (L3, L8)."""

    request: Request
    origin: Origin = MODEL
    new_generation: str | None = None  # a fresh UUID, needed for a start
    plan_mode: bool = False
    replayed_approval: bool = False
    work_open: bool = False  # a question, a wait or a child
    output_limit: int | None = None  # of the reply, in bytes


class HostStop(NamedTuple):
    """The host's sticky stop."""


class Grant(NamedTuple):
    """The host lets a supervisor act in this activation. It replaces any earlier grant."""

    grant_id: str  # a fresh UUID
    actions: tuple[Action, ...]
    max_iterations: int
    max_total_rounds: int


class Revoke(NamedTuple):
    """The host withdraws its grant."""


class Complete(NamedTuple):
    """The activation has completed."""


Event = Activate | Round | Answer | Command | HostStop | Grant | Revoke | Complete

_CHANGES = ("objective", "max_iterations", "max_total_rounds")
_TARGET = ("operation_id", "generation", "expected_revision")
# For each action, the fields that it needs and those that it may have besides.
_FIELDS: dict[Action, tuple[tuple[str, ...], tuple[str, ...]]] = {
    Action.STATUS: ((), ()),
    Action.START: (("operation_id", "expected_revision", *_CHANGES), ("expected_generation",)),
    Action.UPDATE: (_TARGET, _CHANGES),
    Action.STOP: (_TARGET, ()),
}


def is_uuid(value: object) -> bool:
    return isinstance(value, str) and _UUID.fullmatch(value) is not None


def size(text: str) -> int:
    """The length in UTF-8, where a lone surrogate takes three bytes."""
    return len(text.encode("utf-8", "surrogatepass"))


def compact(document: Any) -> str:
    return json.dumps(document, ensure_ascii=False, separators=(",", ":"))


def is_objective(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and size(value) <= MAX_OBJECTIVE_BYTES


def given_fields(request: Request) -> dict[str, Any]:
    """The request as JSON, with its keys in the order of the fields and no nulls."""
    given = {name: value for name, value in request._asdict().items() if value is not None}
    return given | {"action": request.action.value}


def digest(request: Request) -> str:
    """The SHA-256 that tells a repeat from a conflict. Key order and nulls play no part."""
    text = compact(given_fields(request))
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


def request_fault(request: Request) -> str | None:
    """What is wrong with the request in itself (L1). The loop judges how large a bound may be."""
    needed, optional = _FIELDS[request.action]
    given = given_fields(request)
    del given["action"]
    if missing := [name for name in needed if name not in given]:
        return f"{request.action} needs {', '.join(missing)}"
    if unused := [name for name in given if name not in needed + optional]:
        return f"{request.action} does not take {', '.join(unused)}"
    if request.action is Action.UPDATE and given.keys().isdisjoint(_CHANGES):
        return f"update needs at least one of {', '.join(_CHANGES)}"
    for name, value in given.items():
        if name == "objective":
            if not is_objective(value):
                return f"objective must be text, not blank, of at most {MAX_OBJECTIVE_BYTES} bytes"
        elif name in ("operation_id", "generation", "expected_generation"):
            if not is_uuid(value):
                return f"{name} must be a UUID: 8-4-4-4-12 hexadecimal digits"
        elif type(value) is not int or not 0 <= value <= _MAX_NUMBER:
            return f"{name} must be a whole number that is neither negative nor huge"
    if request.action is Action.START and request.max_iterations == 0:
        return f"max_iterations must be from 1 to {MAX_ITERATIONS}"
    return None


def check_ceilings(max_iterations: int, max_total_rounds: int) -> None:
    """Raise a ValueError unless these can be a host's or a grant's ceilings (L1)."""
    if type(max_iterations) is not int or not 1 <= max_iterations <= MAX_ITERATIONS:
        raise ValueError(
            f"max_iterations must be a whole number from 1 to {MAX_ITERATIONS}, "
            f"not {max_iterations!r}"
        )
    if type(max_total_rounds) is not int or not max_iterations <= max_total_rounds <= MAX_ROUNDS:
        raise ValueError(
            f"max_total_rounds must be a whole number from max_iterations ({max_iterations}) "
            f"to {MAX_ROUNDS}, not {max_total_rounds!r}"
        )


_OPS: dict[str, Any] = {
    "activate": Activate,
    "round": Round,
    "answer": Answer,
    "command": Command,
    "host_stop": HostStop,
    "grant": Grant,
    "revoke": Revoke,
    "complete": Complete,
}
_OP_OF = {kind: op for op, kind in _OPS.items()}


def encode_event(event: Event) -> dict[str, Any]:
    """The event as JSON, less its defaults, and less the facts that could only have refused it."""
    document: dict[str, Any] = {"op": _OP_OF[type(event)]}
    if isinstance(event, Command):
        document["command"] = given_fields(event.request)
        if event.origin.sender is not Sender.MODEL:
            document["sender"] = event.origin.sender.value
        if event.origin.grant_id is not None:
            document["grant_id"] = event.origin.grant_id
        if event.request.action is Action.START:
            document["new_generation"] = event.new_generation
        return document
    document.update(item for item in zip(event._fields, event, strict=True) if item[1])
    if isinstance(event, Grant):
        document["actions"] = [action.value for action in event.actions]
    return document


def decode_event(document: Any) -> Event:
    """The inverse of `encode_event`. Anything malformed is a ValueError."""
    try:
        if not isinstance(document, dict):
            raise ValueError("it is not an object")
        fields = dict(document)
        kind = _OPS.get(fields.pop("op", None))
        if kind is None:
            raise ValueError(f"its op is none of {', '.join(_OPS)}")
        if kind is Command:
            return _decode_command(**fields)
        event: Event = kind(**fields)
        for name, value in fields.items():
            wanted = list if name == "actions" else kind.__annotations__[name]
            if type(value) is not wanted:
                raise ValueError(f"{name} has the wrong type")
        if isinstance(event, Grant):
            return event._replace(actions=tuple(map(Action, event.actions)))
        return event
    except TypeError:
        raise ValueError("malformed loop event: a field is missing, unknown or mistyped") from None
    except ValueError as error:
        raise ValueError(f"malformed loop event: {error}") from None


def _decode_command(
    command: Any, sender: Any = "model", grant_id: Any = None, new_generation: Any = None
) -> Command:
    request = Request(**command)
    request = request._replace(action=Action(request.action))
    if fault := request_fault(request):
        raise ValueError(fault)
    origin = Origin(Sender(sender), grant_id)
    if not (is_uuid(grant_id) if origin.sender is Sender.SUPERVISOR else grant_id is None):
        raise ValueError("a supervisor has a grant_id, which is a UUID, and nobody else has")
    if not is_uuid(new_generation) and (new_generation is not None or request.action == "start"):
        raise ValueError("new_generation must be a UUID")
    return Command(request, origin, new_generation)
