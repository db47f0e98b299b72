"""What a model is sent of a conversation (M1, M2). Only a saved record shortens it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from safepoint._journal.models import NO_MODEL, ModelRef
from safepoint._messages import Media, Message, Opaque, Part, Text, ToolCall, ToolResult
from safepoint.machines.call import Outcome

CHARACTERS_PER_TOKEN = 4
CLIP_ON_OVERFLOW = 10_000
MEDIA_LEFT_OUT = "\n[The images and files of this result are left out.]"

_LEAST_OF_AN_UNKNOWN = 1_000  # so that the note at its head is never cut
_CHARACTERS_PER_IMAGE = 6_000
_UNKNOWN = (None, NO_MODEL)


class View:
    __slots__ = (
        "_filtered",
        "_makers",
        "_origins",
        "_whole",
        "characters",
        "limit",
        "messages",
        "reported",
    )

    def __init__(self) -> None:
        self.messages: list[Message] = []  # it only grows; a change makes a new list
        self.characters = 0  # for estimates
        self.limit: int | None = None  # of each result
        self.reported = (0, 0)  # the provider's last count of tokens, and the characters then
        self._whole: dict[str, str] = {}  # the text that each clipped one stands for
        self._makers: dict[int, tuple[Opaque, ModelRef]] = {}  # by the part's identity
        self._origins: set[tuple[str, ModelRef]] = set()  # their providers, each with its maker
        self._filtered: dict[ModelRef, list[Message]] = {}

    def __getstate__(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in self.__slots__}
        return fields | {"_makers": list(self._makers.values()), "_filtered": {}}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        for name, value in fields.items():
            setattr(self, name, value)
        self._makers = {id(part): (part, maker) for part, maker in fields["_makers"]}

    def add(self, message: Message, characters: int) -> None:
        if self.limit is not None and message.role == "tool":
            message = self._clipped(message, self.limit)
            characters = size_of(message)
        self.messages.append(message)
        self.characters += characters

    def note_maker(self, part: Opaque, maker: ModelRef) -> None:
        self._makers[id(part)] = part, maker
        self._origins.add((part.provider, maker))

    def for_model(self, model: ModelRef) -> list[Message]:
        """Without what only another provider understands."""
        if not self._origins or all(_understands(model, *origin) for origin in self._origins):
            return self.messages
        kept = self._filtered.setdefault(model, [])
        for message in self.messages[len(kept) :]:
            parts = tuple(
                part
                for part in message.content
                if not isinstance(part, Opaque)
                or _understands(model, part.provider, self._makers.get(id(part), _UNKNOWN)[1])
            )
            is_whole = len(parts) == len(message.content)
            kept.append(message if is_whole else replace(message, content=parts))
        return kept

    def clip(self, limit: int, *, drops_media: bool = False) -> bool:
        """Clip the results so far, and say whether that changed any."""
        return self.change(
            [
                self._clipped(each, limit, drops_media) if each.role == "tool" else each
                for each in self.messages
            ]
        )

    def after_an_overflow(self) -> tuple[int, bool]:
        """Its size if the results were clipped, and whether any of them has media."""
        results = [each.content[0] for each in self.messages if each.role == "tool"]
        sizes = [(len(each.text), each.media) for each in results if isinstance(each, ToolResult)]
        saved = sum(max(length - CLIP_ON_OVERFLOW, 0) for length, _ in sizes)
        return self.characters - saved, any(media for _, media in sizes)

    def change(self, messages: Sequence[Message]) -> bool:
        """Thinking is signed for all that came before it, so it goes from the first change on."""
        pairs = enumerate(zip(self.messages, messages, strict=False))
        shorter = min(len(self.messages), len(messages))
        first = next((position for position, (old, new) in pairs if old is not new), shorter)
        if first == len(self.messages) == len(messages):
            return False
        self.messages = [*map(replace, messages[:first]), *map(_without_opaque, messages[first:])]
        self.characters = sum(map(size_of, self.messages))
        self.reported, self._filtered = (0, 0), {}
        parts = [part for message in self.messages for part in message.content]
        texts = (part.text for part in parts if isinstance(part, ToolResult))
        self._whole = {text: self._whole[text] for text in texts if text in self._whole}
        self._makers = {key: self._makers[key] for key in map(id, parts) if key in self._makers}
        return True

    def _clipped(self, message: Message, limit: int, drops_media: bool = False) -> Message:
        (result,) = message.content
        assert isinstance(result, ToolResult)
        if result.outcome is Outcome.UNKNOWN:
            limit = max(limit, _LEAST_OF_AN_UNKNOWN)
        if len(result.text) > limit:
            whole = self._whole.get(result.text, result.text)
            if len(text := clip(whole, limit)) < len(result.text):
                result, self._whole[text] = replace(result, text=text), whole
        if drops_media and result.media:
            result = replace(
                result,
                text=clip(result.text, limit - len(MEDIA_LEFT_OUT)) + MEDIA_LEFT_OUT,
                media=(),
            )
        return message if result is message.content[0] else replace(message, content=(result,))


def _understands(model: ModelRef, provider: str, maker: ModelRef) -> bool:
    return provider == model.provider or maker == model


def _without_opaque(message: Message) -> Message:
    return replace(message, content=tuple(p for p in message.content if not isinstance(p, Opaque)))


def clip(text: str, limit: int) -> str:
    """Its head and its tail. The mark between them counts, unless it would take most of it."""
    if len(text) <= limit:
        return text
    room = len(_gap(len(text)))
    kept = limit - room if limit > 2 * room else limit
    head, tail = kept - kept // 2, kept // 2
    clipped = text[:head] + _gap(len(text) - kept) + text[len(text) - tail :]
    return min(text, clipped, key=len)


def _gap(characters: int) -> str:
    return f"\n[... {characters:,} characters are left out ...]\n"


def size_of(message: Message) -> int:
    """In characters, or as many as would cost the same."""
    return sum(map(_size_of_part, message.content))


def _size_of_part(part: Part) -> int:
    match part:
        case Text():
            return len(part.text)
        case ToolCall():
            return len(part.arguments)
        case ToolResult():
            return len(part.text) + size_of_media(part.media)
        case Media():
            return size_of_media([part])
    return 0


def size_of_media(files: Iterable[Media]) -> int:
    """Providers scale an image down, and count a PDF by its pages."""
    return sum(
        max(_CHARACTERS_PER_IMAGE, len(each.data) // 10 * (each.media_type == "application/pdf"))
        for each in files
    )


def tokens_in(characters: int) -> int:
    return -(-characters // CHARACTERS_PER_TOKEN)
