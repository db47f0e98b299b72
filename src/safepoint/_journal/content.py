"""Messages and media as records hold them (M4, M5). A file is stored once, and named by digest."""

import base64
import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from safepoint._journal import codec, limits, records
from safepoint._journal.data import copy_json
from safepoint._journal.records import Record
from safepoint._messages import Custom, Media, Message, Opaque, Part, Text, ToolCall, ToolResult
from safepoint.machines.call import Outcome

_PARTS_OF_ROLE: dict[str, tuple[type, ...]] = {
    "user": (Text, Media),
    "assistant": (Text, ToolCall, Opaque),
    "tool": (ToolResult,),
    "custom": (Custom,),
}


class Encoder:
    """Encodes parts and messages, and collects the `media` records that they refer to."""

    def __init__(self) -> None:
        self._media: dict[str, Record] = {}

    @property
    def media(self) -> tuple[Record, ...]:
        return tuple(self._media.values())

    def digest(self, media: Media) -> str:
        record = media_record(media)
        digest: str = record["digest"]
        self._media[digest] = record
        return digest

    def part(self, part: Part) -> Any:
        match part:
            case Text():
                return part.text
            case Media():
                return ["media", self.digest(part)]
            case ToolCall():
                return ["call", part.id, part.name, part.arguments]
            case ToolResult():
                digests = list(map(self.digest, part.media))
                return ["result", part.call_id, part.name, part.text, str(part.outcome), digests]
            case Opaque():
                return ["opaque", str(part.provider), copy_json(part.data, "Opaque.data")]
            case Custom():
                return ["custom", str(part.type), copy_json(part.data, "Custom.data")]

    def message(self, message: Message) -> Record:
        flags = {name: True for name in ("partial", "synthetic") if getattr(message, name)}
        return {"role": message.role, "parts": list(map(self.part, message.content)), **flags}


class Decoder:
    """The inverse, for a journal's records in their order."""

    def __init__(self, custom: Callable[[str, Any], Custom]) -> None:
        self.media: dict[str, Media] = {}
        self.custom = custom
        self.earlier: Callable[[], Decoder] | None = None  # of the records that it has not seen

    def keep(self, record: Record) -> None:
        self.media[record["digest"]] = media_of(record)

    def part(self, part: Any) -> Part:
        match part:
            case str():
                return Text(part)
            case ["media", digest]:
                return self.file(digest)
            case ["call", call_id, name, arguments]:
                return ToolCall(call_id, name, arguments)
            case ["result", call_id, name, text, outcome, digests]:
                return ToolResult(call_id, name, text, Outcome(outcome), media=self.files(digests))
            case ["opaque", provider, data]:
                return Opaque(provider, data)
            case ["custom", kind, data]:
                return self.custom(kind, data)
        raise ValueError(f"a message's part of an unknown kind: {part!r:.40}")

    def files(self, digests: Iterable[str]) -> tuple[Media, ...]:
        return tuple(map(self.file, digests))

    def file(self, digest: str) -> Media:
        if digest not in self.media and self.earlier is not None:
            return self.earlier().file(digest)
        return self.media[digest]

    def message(self, fields: Mapping[str, Any]) -> Message:
        parts = tuple(map(self.part, fields["parts"]))
        flags = {"partial": "partial" in fields, "synthetic": "synthetic" in fields}
        return Message(fields["role"], parts, **flags)


def media_record(media: Media) -> Record:
    digest = hashlib.sha256(media.media_type.encode() + media.data).hexdigest()
    return records.media(digest, media.media_type, base64.b64encode(media.data).decode())


def media_of(record: Record) -> Media:
    return Media(base64.b64decode(record["data"], validate=True), record["type"])


def text_of(content: Iterable[Any]) -> str:
    """Of encoded parts."""
    return "".join(part for part in content if isinstance(part, str))


def check_history(messages: Sequence[Message], what: str) -> None:
    """Raise a ValueError unless every provider could be sent these messages (H1)."""
    open_calls: list[ToolCall] = []  # last first
    ids: set[str] = set()
    for position, message in enumerate(messages):
        if fault := _fault_of(message) or _fault_in_order(message, open_calls):
            raise ValueError(f"{what} is invalid at message {position}: {fault}")
        if message.role == "tool":
            open_calls.pop()
        else:
            open_calls = message.tool_calls[::-1]
            count = len(ids) + len(open_calls)
            ids.update(call.id for call in open_calls)
            if len(ids) < count:
                raise ValueError(f"{what} is invalid at message {position}: a call's id is in use")
    if open_calls:
        raise ValueError(f"{what} is invalid: the call {open_calls[-1].id!r} has no result")
    if next((each.role for each in messages if each.role != "custom"), "user") != "user":
        raise ValueError(f"{what} is invalid: it must begin with a user message")


def _fault_of(message: object) -> str | None:
    if not isinstance(message, Message):
        return f"it is a {type(message).__name__}, and not a safepoint.Message"
    kinds = _PARTS_OF_ROLE.get(message.role)
    if kinds is None:
        return f"its role {message.role!r:.40} is not one of {', '.join(_PARTS_OF_ROLE)}"
    parts = message.content
    if not isinstance(parts, list | tuple) or not all(isinstance(p, kinds) for p in parts):
        names = " or ".join(kind.__name__ for kind in kinds)
        return f"the content of a {message.role} message must be a list of {names}"
    if message.role in ("tool", "custom") and len(parts) != 1:
        return f"a {message.role} message holds exactly one {kinds[0].__name__}"
    if fault := next(filter(None, map(_fault_of_part, parts)), None):
        return fault
    if all(isinstance(p, Opaque) or (isinstance(p, Text) and not p.text.strip()) for p in parts):
        return "it is empty"
    return None


def _fault_of_part(part: Part) -> str | None:
    match part:
        case Text(str()) | Media() | Opaque() | Custom():
            return None
        case ToolCall(str(call_id), str(name), str(arguments)) if call_id and name:
            is_too_deep = codec.is_deeper_than(limits.ARGUMENT_DEPTH, arguments)
            if is_too_deep or codec.parse_object(arguments) is None:
                return f"the arguments of the call {call_id!r} are not a JSON object"
            return None
        case ToolResult(str(), str(), str(), outcome) if outcome in tuple(Outcome):
            if all(isinstance(each, Media) for each in part.media):
                return None
    return f"a field of its {type(part).__name__} is empty or of the wrong type"


def _fault_in_order(message: Message, open_calls: list[ToolCall]) -> str | None:
    result = message.content[0]
    if not isinstance(result, ToolResult):
        return f"the call {open_calls[-1].id!r} has no result before it" if open_calls else None
    if not open_calls:
        return f"the result of {result.call_id!r} follows no such call"
    if result.call_id != open_calls[-1].id:
        return f"the result of {open_calls[-1].id!r} must come next, and not {result.call_id!r}"
    return None
