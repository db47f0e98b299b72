"""The shape of every stored record and letter. spec/journal.md says what each one means.

`records` builds them as plain dicts. These types check what arrives from outside, in a checkpoint,
and give the JSON Schemas. Whether a record fits its place is for the fold to say.
"""

from functools import cache
from typing import Annotated, Any, Literal, NotRequired

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    Strict,
    TypeAdapter,
    ValidationError,
    with_config,
)
from typing_extensions import TypedDict

from safepoint._journal import codec
from safepoint._journal.data import copy_json
from safepoint._journal.sections import LAST_MOMENT, MemoryState, PromptState

_STRICT = ConfigDict(strict=True, extra="forbid")
_FROM_A_LIST = Strict(False)  # JSON has no tuples; their items stay strict


def _is_an_object(arguments: str) -> str:
    if codec.parse_object(arguments) is None:
        raise ValueError("a call's arguments must be a JSON object")
    return arguments


def _is_json(text: str) -> str:
    if not codec.is_json(text):
        raise ValueError("it must be the text of a JSON value")
    return text


Count = Annotated[int, Field(ge=0)]
Time = Annotated[int, Field(ge=0, le=LAST_MOMENT)]
Flag = Literal[True]  # false is written by leaving the field out
Json = Annotated[Any, AfterValidator(lambda value: copy_json(value, "the value"))]
Arguments = Annotated[str, AfterValidator(_is_an_object)]
Counts = Annotated[list[int], Field(min_length=5, max_length=5)]
Path = Annotated[list[str], Field(min_length=1, max_length=65)]
Change = (
    Annotated[tuple[Literal["set"], Path, Json], _FROM_A_LIST]
    | Annotated[tuple[Literal["extend"], Path, list[Json]], _FROM_A_LIST]
    | Annotated[tuple[Literal["delete"], Path], _FROM_A_LIST]
)
Part = (
    str
    | Annotated[tuple[Literal["call"], str, str, Arguments], _FROM_A_LIST]
    | Annotated[tuple[Literal["call"], str, str, Arguments, str], _FROM_A_LIST]
    | Annotated[tuple[Literal["opaque"], str, Json], _FROM_A_LIST]
)
MediaPart = Annotated[tuple[Literal["media"], str], _FROM_A_LIST]
Outcome = Literal["ok", "failed", "denied", "not_run", "unknown"]
MessagePart = (
    str
    | MediaPart
    | Annotated[tuple[Literal["call"], str, str, Arguments], _FROM_A_LIST]
    | Annotated[tuple[Literal["result"], str, str, str, Outcome, list[str]], _FROM_A_LIST]
    | Annotated[tuple[Literal["opaque", "custom"], str, Json], _FROM_A_LIST]
)
ModelName = Annotated[tuple[str, str], _FROM_A_LIST]
JsonText = Annotated[str, AfterValidator(_is_json)]
Queue = Literal["steer", "follow_up"]


@with_config(_STRICT)
class Billing(TypedDict, total=False):
    cache_write_1h_tokens: Count
    web_searches: Count
    other_models: dict[str, Counts]
    dollars: Annotated[str, Field(pattern=r"^[0-9]+(\.[0-9]+)?$")]


Spent = (
    Annotated[tuple[str, str, Counts, bool], _FROM_A_LIST]
    | Annotated[tuple[str, str, Counts, bool, Billing], _FROM_A_LIST]
)


@with_config(_STRICT)
class Shape(TypedDict):
    pass


# The run


class Run(Shape):
    k: Literal["run"]
    format: Literal[1]
    salt: str


class Format(Shape):
    k: Literal["format"]
    format: Literal[2]


class Media(Shape):
    k: Literal["media"]
    digest: str
    type: str
    data: str


class Signal(Shape):
    k: Literal["signal"]
    t: Time
    id: str
    name: str
    value: JsonText


class Receipt(Shape):
    k: Literal["receipt"]
    id: str
    refused: NotRequired[Flag]


class Begin(Shape):
    k: Literal["begin"]
    t: Time
    token: Count
    max_rounds: Count
    note: NotRequired[dict[str, Json]]


class CancelInfo(Shape):
    mode: list[Literal["immediate", "after_model", "after_tools"]]
    escalated: bool
    timed_out: bool
    addresses: list[list[str]]


class Poll(Shape):
    hook: str
    t: Time
    stop: bool
    ms: Count


class End(Shape):
    k: Literal["end"]
    t: Time
    status: Literal["completed", "suspended", "cancelled", "failed"]
    reason: NotRequired[str]
    hook: NotRequired[str]
    detail: NotRequired[str]
    outcome: NotRequired[Literal["cancelled", "timed_out", "already_ended"]]
    cancel: NotRequired[CancelInfo]
    polls: NotRequired[list[Poll]]


class Restore(Shape):
    k: Literal["restore"]


class KeptStep(Shape):
    key: str
    name: str
    outcome: Literal["ok", "failed", "unknown"]
    value: NotRequired[JsonText]
    error: NotRequired[Arguments]
    steps: Count


class KeptWait(Shape):
    key: str
    name: str
    signal: NotRequired[str]
    until: NotRequired[Time]
    is_over: bool
    value: NotRequired[JsonText]
    steps: Count


class KeptSignal(Shape):
    id: str
    name: str
    t: Time
    value: JsonText
    is_taken: bool


class Kept(Shape):
    steps: list[KeptStep]
    waits: list[KeptWait]
    signals: list[KeptSignal]


class Restored(Shape):
    k: Literal["restored"]
    t: Time
    salt: str
    spent: NotRequired[list[Spent]]
    unknown: NotRequired[list[Annotated[tuple[str, Arguments, str], _FROM_A_LIST]]]
    kept: NotRequired[Kept]
    void: NotRequired[list[str]]


class Data(Shape):
    k: Literal["data"]
    changes: list[Change]


class Host(Shape):
    k: Literal["host"]
    prompt: NotRequired[PromptState]
    memory: NotRequired[MemoryState]


class Plan(Shape):
    k: Literal["plan"]
    event: Literal["enter", "move", "submit", "approve", "reject"]
    t: NotRequired[Time]
    pre_permission_mode: NotRequired[str]
    plan_file_path: NotRequired[str | None]
    to: NotRequired[Literal["exploring", "designing", "reviewing", "finalizing"]]
    plan: NotRequired[str]


class Loop(Shape):
    k: Literal["loop"]
    event: dict[str, Json]  # the loop's own decoder checks it, in the fold
    admitted: NotRequired[bool]


class Verdict(Shape):
    k: Literal["verdict"]
    id: str
    reply: dict[str, Json]


# A conversation


class OfConversation(Shape):
    n: NotRequired[Count]


class Model(OfConversation):
    k: Literal["model"]
    provider: str
    name: str


class Instructions(OfConversation):
    k: Literal["instructions"]
    text: str


class User(OfConversation):
    k: Literal["user"]
    text: str
    via: Literal["prompt", "steer", "follow_up", "nudge", "objective", "task", "again"]
    id: NotRequired[str]
    content: NotRequired[list[str | MediaPart]]


class Message(Shape):
    role: Literal["user", "assistant", "tool", "custom"]
    parts: list[MessagePart]
    partial: NotRequired[Flag]
    synthetic: NotRequired[Flag]


class History(Shape):
    k: Literal["history"]
    messages: list[Message]


class Custom(OfConversation):
    k: Literal["custom"]
    type: str
    data: Json
    text: NotRequired[str]
    via: Queue
    id: str


class Reply(OfConversation):
    k: Literal["reply"]
    t: Time
    parts: list[Part]
    usage: Counts
    billing: NotRequired[Billing]
    estimated: NotRequired[Flag]
    cut: NotRequired[Flag]
    finish: NotRequired[str]
    by: NotRequired[ModelName]


class Clip(OfConversation):
    k: Literal["clip"]
    limit: NotRequired[Annotated[int, Field(ge=1)]]


class Overflow(OfConversation):
    k: Literal["overflow"]
    t: Time
    drops_media: NotRequired[Flag]


class Summary(OfConversation):
    k: Literal["summary"]
    by: ModelName
    usage: Counts
    billing: NotRequired[Billing]
    estimated: NotRequired[Flag]


class View(OfConversation):
    k: Literal["view"]
    t: Time
    messages: list[Annotated[tuple[Count, Count], _FROM_A_LIST] | Message]


class Session(OfConversation):
    k: Literal["session"]
    kind: str


class Finish(OfConversation):
    k: Literal["finish"]
    text: NotRequired[str]
    output: NotRequired[JsonText]
    kept: NotRequired[JsonText]


class ChildEnd(OfConversation):
    k: Literal["child_end"]
    status: Literal["completed", "failed", "cancelled", "timed_out", "stopped"]
    text: str


# A call


class OfCall(OfConversation):
    i: Count


class Child(OfCall):
    k: Literal["child"]
    background: NotRequired[Flag]


class Policy(OfCall):
    k: Literal["policy"]
    arguments: NotRequired[Arguments]
    ask: NotRequired[str]


class Start(OfCall):
    k: Literal["start"]
    repeatable: NotRequired[Flag]
    read_only: NotRequired[Flag]
    key: NotRequired[str]
    resumable: NotRequired[Flag]


class Withdraw(OfCall):
    k: Literal["withdraw"]


class Abort(OfCall):
    k: Literal["abort"]


class Wait(OfCall):
    k: Literal["wait"]
    t: Time
    children: list[str]
    until: Literal["all", "any", "first_error"]
    lease: Count


class Ask(OfCall):
    k: Literal["ask"]
    id: str
    kind: Literal["ask", "approval", "repeat", "unknown", "plan"]
    text: str
    position: NotRequired[Count]
    expires: NotRequired[Count]


class Defer(OfCall):
    k: Literal["defer"]
    text: str


class Answer(OfCall):
    k: Literal["answer"]
    arguments: NotRequired[Arguments]
    text: NotRequired[str]


class Result(OfCall):
    k: Literal["result"]
    text: str
    outcome: NotRequired[Literal["failed", "denied", "not_run", "unknown"]]
    settled: NotRequired[Literal["runner", "person"]]
    changes: NotRequired[list[Change]]
    reports: NotRequired[list[Count]]
    media: NotRequired[list[str]]
    native: NotRequired[JsonText]


class Step(OfCall):
    k: Literal["step"]
    name: str
    event: Literal["start", "withdraw", "abort", "result"]
    repeatable: NotRequired[Flag]
    value: NotRequired[JsonText]
    error: NotRequired[Arguments]
    failed: NotRequired[Flag]


class Await(OfCall):
    k: Literal["await"]
    name: str
    signal: NotRequired[str]
    until: NotRequired[Time]


class Wake(OfCall):
    k: Literal["wake"]
    name: str
    id: NotRequired[str]


class Park(OfCall):
    k: Literal["park"]
    names: Annotated[list[str], Field(min_length=1)]


class Unpark(OfCall):
    k: Literal["unpark"]


_OfRun = (
    Run
    | Format
    | Begin
    | End
    | Restore
    | Restored
    | Data
    | Host
    | Plan
    | Loop
    | Verdict
    | Media
    | Signal
    | Receipt
)
_OfView = Clip | Overflow | Summary | View
_OfConversation = Model | Instructions | History | User | Custom | Reply | ChildEnd | _OfView
_OfBody = Step | Await | Wake | Park | Unpark
_OfCall = Child | Policy | Start | Withdraw | Abort | Wait | Ask | Answer | Result | _OfBody
_OfSession = Session | Finish | Defer
AnyRecord = Annotated[_OfRun | _OfConversation | _OfCall | _OfSession, Field(discriminator="k")]


# Letters


class TextLetter(Shape):
    text: str
    cut: NotRequired[Flag]


class MediaLetter(Shape):
    content: list[str | MediaPart]
    media: list[Media]
    cut: NotRequired[Flag]


class CustomLetter(Shape):
    type: str
    data: Json
    text: NotRequired[str]
    cut: NotRequired[Flag]


class CancelLetter(Shape):
    op: Literal["cancel"]
    mode: Literal[1, 2, 3, 7]
    timeout: Annotated[float, Field(ge=0)] | None
    recursive: bool
    cancels: bool
    address: list[str]


class LoopLetter(Shape):
    op: Literal["loop"]
    command: dict[str, Json]
    grant_id: str


class SignalLetter(Shape):
    op: Literal["signal"]
    id: str
    name: str
    value: JsonText


class Denial(Shape):
    deny: str


class Edit(Shape):
    edit: Arguments


class AnswerLetter(Shape):
    op: Literal["answer"]
    answers: dict[str, str | bool | Denial | Edit]
    sent: Count


# A checkpoint


class Waiting(Shape):
    id: str
    queue: Queue
    body: TextLetter | MediaLetter | CustomLetter


class Checkpoint(Shape):
    type: Literal["safepoint.checkpoint"]
    version: Literal[1, 2]
    run_id: str
    digest: str
    records: Annotated[list[AnyRecord], Field(min_length=1, fail_fast=True)]
    waiting: Annotated[list[Waiting], Field(fail_fast=True)]


ControlLetter = CancelLetter | LoopLetter | SignalLetter | AnswerLetter
Document = Literal["journal-entry", "letter", "checkpoint"]

_DOCUMENTS: dict[Document, Any] = {
    "journal-entry": list[AnyRecord],
    "letter": TextLetter | MediaLetter | CustomLetter | ControlLetter,
    "checkpoint": Checkpoint,
}


@cache
def _adapter(document: Document) -> TypeAdapter[Any]:
    return TypeAdapter(_DOCUMENTS[document])


def check(document: Document, value: Any) -> None:
    """Raise a ValueError that names the first field which does not fit."""
    try:
        _adapter(document).validate_python(value)
    except ValidationError as error:
        fault = error.errors(include_url=False, include_input=False)[0]
        place = ".".join(f"{step!s:.30}" for step in fault["loc"][:5])
        raise ValueError(f"{place or 'the top level'}: {fault['msg']:.120}") from None


def json_schemas() -> dict[str, dict[str, Any]]:
    """The JSON Schema of each stored document, by name."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {name: dialect | _adapter(name).json_schema() for name in _DOCUMENTS}
