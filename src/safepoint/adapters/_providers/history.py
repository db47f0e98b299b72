"""Turns a history into request JSON, encoding each message once."""

import hashlib
import operator
import re
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from safepoint._messages import Media, Message, Opaque, Part, Text, ToolCall, ToolResult
from safepoint.adapters._providers import jsontext
from safepoint.adapters._providers.files import PDF, Files, digest_of, note_for
from safepoint.adapters._providers.jsontext import Json, encode
from safepoint.adapters._providers.refusals import Quirk
from safepoint.adapters._providers.repairs import LeaveOut, Repairs, marked

_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")


def portable_name(name: str) -> str:
    """The nearest tool name that every provider accepts."""
    return _NOT_IN_A_NAME.sub("_", name)[:64] or "_"


class Writer(ABC):
    """Writes one conversation in one protocol's form, message by message."""

    provider: str
    call_id: re.Pattern[str]
    """The ids that the server accepts."""
    files_in_results = True
    """If false, a user message after the batch's last result carries them."""

    @abstractmethod
    def entries(self, message: Message) -> Iterable[Json]:
        """The entries of the request that stand for the next message."""

    @abstractmethod
    def is_thinking(self, data: Json) -> bool:
        """Whether an opaque part of this provider is the model's thinking."""

    def look_ahead(self, messages: Sequence[Message]) -> bool:
        """See the next messages before they are written. True if they change earlier entries."""
        return False

    def absorb(self, last: Json, entry: Json) -> bool:
        """Add an entry to the one before it, if the protocol wants the two as one."""
        return False

    def stand_in_id(self, digest: str) -> str:
        return f"call_{digest[:24]}"

    def fields(self) -> Json:
        """What a request with this history needs besides."""
        return {}


@dataclass(slots=True)
class _Conversation:
    release: "weakref.ref[Message]"
    """Drops this entry of the cache when the first message dies."""
    writer: Writer
    quirks: Quirk
    left_out: dict[str, int]
    """Before which message each kind of opaque part, and each file by its digest, is left out."""
    marks: dict[str, int] = field(default_factory=dict)
    """The same, as the marks in the history demand it."""
    messages: "list[weakref.ref[Message]]" = field(default_factory=list)
    settled: bytearray = field(default_factory=bytearray)
    """The JSON of every entry but the last, each with its comma."""
    last: Json | None = None
    used_ids: set[str] = field(default_factory=set)
    open_ids: dict[str, str] = field(default_factory=dict)
    """The id on the wire of each call that has no result yet."""
    files: list[Media] = field(default_factory=list)
    answered_files: int = 0
    carried: list[Part] = field(default_factory=list)
    """The files of the open batch's results, if they must follow it."""


class HistoryEncoder:
    """Remembers each conversation's JSON for as long as its messages live, and no longer."""

    def __init__(self, provider: str, model: str, make_writer: Callable[[Quirk], Writer]) -> None:
        self._provider = provider
        self._model = model
        self._make_writer = make_writer
        self._cache: dict[int, _Conversation] = {}

    def encode(self, history: Iterable[Message], repairs: Repairs) -> tuple[bytes, Json, Files]:
        """The entries with commas between, the other fields that they need, and their files."""
        messages = list(history)
        if not messages:
            return b"", {}, Files()
        cache, key = self._cache, id(messages[0])
        refs = list(map(weakref.ref, messages))
        # Out of the cache while it changes, so that an error cannot leave half an update there.
        known = cache.pop(key, None)
        if known and known.messages != refs[: len(known.messages)]:
            known = None
        start = len(known.messages) if known else 0
        marks = dict(known.marks) if known else {}
        for position in range(start, len(messages)):
            found = marked(messages[position], self._provider, self._model)
            marks |= dict.fromkeys(found, position)
        left_out = marks | dict.fromkeys(repairs.files, len(messages))
        if repairs.leave_out:
            left_out[repairs.leave_out] = len(messages)
        if (
            known is None
            or (known.quirks, known.left_out) != (repairs.quirks, left_out)
            or known.writer.look_ahead(messages[start:])
        ):
            release = weakref.ref(messages[0], lambda _: cache.pop(key, None))
            writer, start = self._make_writer(repairs.quirks), 0
            known = _Conversation(release, writer, repairs.quirks, left_out)
            writer.look_ahead(messages)
        _extend(known, messages, start)
        known.messages, known.marks = refs, marks
        array = b"".join((known.settled, encode(known.last))) if known.last else b""
        cache[key] = known
        return array, known.writer.fields(), Files(tuple(known.files), known.answered_files)


def _extend(known: _Conversation, messages: list[Message], start: int) -> None:
    entries = [known.last] if known.last else []
    for position, message in enumerate(messages[start:], start):
        content = [
            _portable(known, _with_files(known, part, position))
            for part in message.content
            if not isinstance(part, Opaque) or _is_sent(known, part, position)
        ]
        if len(content) != len(message.content) or any(
            map(operator.is_not, content, message.content)
        ):
            message = replace(message, content=content)
        written = list(known.writer.entries(message))
        if known.carried and not known.open_ids:
            written += known.writer.entries(Message("user", known.carried))
            known.carried = []
        if message.role == "assistant":
            known.answered_files = len(known.files)
        for entry in written:
            if not (entries and known.writer.absorb(entries[-1], entry)):
                entries.append(entry)
    known.last = entries.pop() if entries else None
    if entries:
        known.settled += encode(entries)[1:-1] + b","


def _is_sent(known: _Conversation, part: Opaque, position: int) -> bool:
    if part.provider != known.writer.provider or position < known.left_out.get(LeaveOut.ALL, 0):
        return False
    return position >= known.left_out.get(LeaveOut.THINKING, 0) or not known.writer.is_thinking(
        part.data
    )


def _with_files(known: _Conversation, part: Part, position: int) -> Part:
    """The part with a note in place of each file that is left out, or is sent later."""
    if isinstance(part, Media):
        return part if _take_file(known, part, position) else Text(f"\n{note_for(part)}\n")
    if not (isinstance(part, ToolResult) and part.media):
        return part
    lines, kept = [part.text], []
    for file in part.media:
        if _take_file(known, file, position):
            kept.append(file)
        else:
            lines.append(note_for(file))
    if kept and not known.writer.files_in_results:
        call = f"{portable_name(part.name)} ({known.open_ids.get(part.call_id, part.call_id)})"
        known.carried += [Text(f"[Not from the user: the files that {call} returned.]"), *kept]
        lines.append("[The files of this result follow in the next user message.]")
        kept = []
    return replace(part, text="\n".join(filter(None, lines)), media=tuple(kept))


def _take_file(known: _Conversation, file: Media, position: int) -> bool:
    """Count the file among the request's, unless it is left out."""
    if (Quirk.NO_PDFS if file.media_type == PDF else Quirk.NO_IMAGES) in known.quirks:
        return False
    if known.left_out and position < known.left_out.get(digest_of(file), 0):
        return False
    known.files.append(file)
    return True


def _portable(known: _Conversation, part: Part) -> Part:
    """The part without what a lenient provider wrote and a strict one would refuse."""
    if isinstance(part, ToolResult):
        wire_id = known.open_ids.pop(part.call_id, part.call_id)
        return part if wire_id == part.call_id else replace(part, call_id=wire_id)
    if not isinstance(part, ToolCall):
        return part
    wire_id = part.id
    while wire_id in known.used_ids or not known.writer.call_id.fullmatch(wire_id):
        # The same in every request, or the provider's prompt cache would miss.
        seed = encode([wire_id, len(known.used_ids)])
        wire_id = known.writer.stand_in_id(hashlib.sha256(seed).hexdigest())
    known.used_ids.add(wire_id)
    known.open_ids[part.id] = wire_id
    fields = wire_id, portable_name(part.name), jsontext.strict(part.arguments)
    return part if fields == (part.id, part.name, part.arguments) else ToolCall(*fields)
