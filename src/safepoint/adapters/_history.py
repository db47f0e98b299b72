"""Turns a history into request JSON, encoding each message once."""

import hashlib
import json
import math
import operator
import re
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from safepoint._messages import Message, Part, ToolCall, ToolResult

Json = dict[str, Any]

_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")
_loads = json.JSONDecoder(
    parse_constant=str,
    parse_float=lambda text: number if math.isfinite(number := float(text)) else text,
).decode
_MAYBE_NOT_STRICT = re.compile(r"\\u[dD]|NaN|Infinity|\d[eE]\+?\d{3}")


def encode(value: object) -> bytes:
    """UTF-8 JSON, with U+FFFD for each lone surrogate: no provider accepts one."""
    text = _dumps(value)
    try:
        return text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def parse_arguments(arguments: str) -> Any:
    """The arguments as a value that strict JSON can hold. Numbers that it can't become text."""
    return _loads(arguments)


def portable_name(name: str) -> str:
    """The nearest tool name that every provider accepts."""
    return _NOT_IN_A_NAME.sub("_", name)[:64] or "_"


@dataclass(frozen=True)
class Dialect:
    """How one protocol writes a history."""

    call_id: re.Pattern[str]
    """The ids that it accepts."""
    items: Callable[[Message], Iterable[Json]]
    """The entries of the request that stand for a message."""
    absorb: Callable[[Json, Json], bool] = lambda last, item: False
    """Adds an entry to the one before it, if the protocol wants the two as one."""


@dataclass(slots=True)
class _Conversation:
    release: "weakref.ref[Message]"
    """Drops this entry of the cache when the first message dies."""
    messages: "list[weakref.ref[Message]]" = field(default_factory=list)
    settled: bytearray = field(default_factory=bytearray)
    """The JSON of every entry but the last, each with its comma."""
    last: Json | None = None
    used_ids: set[str] = field(default_factory=set)
    open_ids: dict[str, str] = field(default_factory=dict)
    """The id on the wire of each call that has no result yet."""


class HistoryEncoder:
    """Remembers each conversation's JSON for as long as its messages live, and no longer."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._cache: dict[int, _Conversation] = {}

    def array(self, history: Iterable[Message]) -> bytes:
        """The history's entries, with commas between them."""
        messages = list(history)
        if not messages:
            return b""
        cache, key = self._cache, id(messages[0])
        refs = list(map(weakref.ref, messages))
        # Out of the cache while it changes, so that an error cannot leave half an update there.
        known = cache.pop(key, None)
        if known is None or known.messages != refs[: len(known.messages)]:
            known = _Conversation(weakref.ref(messages[0], lambda _: cache.pop(key, None)))
        self._extend(known, messages[len(known.messages) :])
        known.messages = refs
        array = b"".join((known.settled, encode(known.last))) if known.last else b""
        cache[key] = known
        return array

    def _extend(self, known: _Conversation, messages: list[Message]) -> None:
        items = [known.last] if known.last else []
        for message in messages:
            content = [self._portable(known, part) for part in message.content]
            if any(map(operator.is_not, content, message.content)):
                message = replace(message, content=content)
            for item in self._dialect.items(message):
                if not (items and self._dialect.absorb(items[-1], item)):
                    items.append(item)
        known.last = items.pop() if items else None
        if items:
            known.settled += encode(items)[1:-1] + b","

    def _portable(self, known: _Conversation, part: Part) -> Part:
        """The part without what a lenient provider wrote and a strict one would refuse."""
        if isinstance(part, ToolResult):
            wire_id = known.open_ids.pop(part.call_id, part.call_id)
            return part if wire_id == part.call_id else replace(part, call_id=wire_id)
        if not isinstance(part, ToolCall):
            return part
        wire_id = part.id
        while wire_id in known.used_ids or not self._dialect.call_id.fullmatch(wire_id):
            # The same in every request, or the provider's prompt cache would miss.
            seed = encode([wire_id, len(known.used_ids)])
            wire_id = f"call_{hashlib.sha256(seed).hexdigest()[:24]}"
        known.used_ids.add(wire_id)
        known.open_ids[part.id] = wire_id
        arguments = part.arguments
        if _MAYBE_NOT_STRICT.search(arguments):
            arguments = encode(parse_arguments(arguments)).decode()
        fields = wire_id, portable_name(part.name), arguments
        return part if fields == (part.id, part.name, part.arguments) else ToolCall(*fields)
