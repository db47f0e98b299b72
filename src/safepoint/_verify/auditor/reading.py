"""Turns entries into records of a known shape, each with its place in the journal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, NotRequired

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from safepoint._errors import DamagedData, Refused
from safepoint._journal import codec, shapes

MAX_ENTRIES = 1_000_000
MAX_BYTES = 1 << 30


class Place(NamedTuple):
    """Where a record is. It holds none of the record's text, which may be private."""

    record: int  # counted from 0 over the whole journal
    entry: int
    kind: str
    conversation: int
    call: int | None

    def __str__(self) -> str:
        call = "" if self.call is None else f" of call {self.call}"
        conversation = f" in conversation {self.conversation}" if self.conversation else ""
        return f"record {self.record} (entry {self.entry}): {self.kind}{call}{conversation}"


@dataclass(slots=True, eq=False)
class Record:
    kind: str
    fields: dict[str, Any]
    position: int
    entry: int
    write: list["Record"]  # all the records of its entry
    is_copy: bool = False  # a restore or a fork wrote it, so its entry and token say nothing
    is_replayed: bool = False  # it stands for an attempt that came after the checkpoint

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.fields.get(name, default)

    def following(self) -> "Record | None":
        """The next record of the same entry."""
        index = self.position - self.write[0].position + 1
        return self.write[index] if index < len(self.write) else None

    def place(self) -> Place:
        return Place(self.position, self.entry, self.kind, self.get("n", 0), self.get("i"))


def check_length(entries: int, run_id: str) -> None:
    if entries > MAX_ENTRIES:
        raise Refused(
            f"{_name(run_id)} has {entries:,} entries, and an audit reads at most {MAX_ENTRIES:,}"
        )


def read(entries: Sequence[bytes], run_id: str) -> Iterator[Record]:
    check_length(len(entries), run_id)
    if (size := sum(map(len, entries))) > MAX_BYTES:
        raise Refused(
            f"{_name(run_id)} takes {size:,} bytes, and an audit reads at most {MAX_BYTES:,}"
        )
    position, name = 0, _name(run_id)
    for number, entry in enumerate(entries):
        write: list[Record] = []
        for fields in _decode(entry, f"entry {number} of {name}"):
            write.append(Record(fields["k"], fields, position, number, write))
            position += 1
        if write and write[0].kind == "restore":
            _mark_copies(write)
        yield from write


def _name(run_id: str) -> str:
    return f"run {run_id!r}" if run_id else "the journal"


def _decode(entry: bytes, what: str) -> list[dict[str, Any]]:
    records: list[dict[str, Any]] = codec.decode(entry, what)
    try:
        shapes.check("journal-entry", records)
        for record in records:
            if record["k"] == "loop":
                _check_loop_event(record["event"])
    except (ValueError, RecursionError) as error:
        raise DamagedData(
            f"{what} is damaged, or comes from a newer version ({error}); "
            "upgrade safepoint, or restore the store from a backup"
        ) from None
    return records


def _mark_copies(write: list[Record]) -> None:
    """Find the attempts that each restore put before its `restored` (spec/checkpoint.md)."""
    for index, record in enumerate(write):
        record.is_copy = True
        if record.kind != "restored":
            continue
        position = _before(write, index)
        while write[position].kind == "abort":
            attempt = [write[position]]
            position = _before(write, position)
            for kind in ("start", "policy", "answer", "unpark"):
                if write[position].place()[2:] == (kind, *attempt[0].place()[3:]):
                    attempt.append(write[position])
                    position = _before(write, position)
            if len(attempt) == 1 or attempt[1].kind != "start":
                break
            for replayed in attempt:
                replayed.is_replayed = True
            position -= write[position].kind == "begin"


def _before(write: list[Record], index: int) -> int:
    """A `format` may stand before any record."""
    return index - 1 - (write[index - 1].kind == "format")


# The journal's schema leaves a loop's event open. These are the fields that the checks read.


class _Bounds(TypedDict):
    max_iterations: NotRequired[int]
    max_total_rounds: NotRequired[int]


class _Change(_Bounds):
    action: Literal["start", "update", "stop"]
    operation_id: str
    expected_revision: int
    objective: NotRequired[str]


class _Command(TypedDict):
    op: Literal["command"]
    command: _Change
    sender: NotRequired[Literal["host", "supervisor"]]


class _Other(_Bounds):
    op: Literal["activate", "round", "answer", "host_stop", "grant", "revoke", "complete"]
    actions: NotRequired[list[str]]


@cache
def _loop_events() -> TypeAdapter[Any]:
    return TypeAdapter(Annotated[_Command | _Other, Field(discriminator="op")])


def _check_loop_event(event: dict[str, Any]) -> None:
    try:
        _loop_events().validate_python(event, strict=True)
    except ValidationError:
        raise ValueError("a loop's event is malformed") from None
