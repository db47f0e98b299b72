"""What a conversation is made of, and the protocol by which a model reads and extends it."""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Protocol, TypedDict

from safepoint.machines.call import Outcome

Address = tuple[str, ...]
"""The ids of the children on the way down from the root, whose own address is `()`."""

MEDIA_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
MEDIA_BYTES = 20 * 2**20


@dataclass(slots=True)  # not frozen: one is built for every chunk, and freezing doubles the cost
class TextDelta:
    """A piece of a reply's text: what a model yields, and what a run's reader receives."""

    text: str
    address: Address = ()


@dataclass(slots=True)
class ThinkingDelta:
    """A piece of a model's thinking. Readers receive it, and the history does not keep it."""

    text: str
    address: Address = ()


@dataclass(frozen=True, slots=True)
class Text:
    """A message's text."""

    text: str


@dataclass(frozen=True, slots=True)
class Media:
    """An image (PNG, JPEG, GIF or WebP) or a PDF, of at most 20 MiB."""

    data: bytes
    media_type: str

    def __post_init__(self) -> None:
        if not isinstance(self.data, bytes | bytearray | memoryview):
            raise TypeError(
                f"Media takes a file's bytes, not {type(self.data).__name__}; "
                "read it with Path(...).read_bytes()"
            )
        object.__setattr__(self, "data", bytes(self.data))
        if self.media_type not in MEDIA_TYPES:
            raise ValueError(
                f"the media type {self.media_type!r:.60} is not one of {', '.join(MEDIA_TYPES)}"
            )
        if not self.data:
            raise ValueError("the media file is empty")
        if len(self.data) > MEDIA_BYTES:
            raise ValueError(
                f"the media file has {len(self.data):,} bytes, and the limit is "
                f"{MEDIA_BYTES:,} (20 MiB): scale it down, or split it"
            )

    def __repr__(self) -> str:
        return f"<Media {self.media_type}, {len(self.data):,} bytes>"


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A whole call. `arguments` is JSON text; in a history it is always a JSON object."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What the model is told about one call."""

    call_id: str
    name: str
    text: str
    outcome: Outcome = Outcome.OK
    media: tuple[Media, ...] = field(default=(), kw_only=True, repr=False)
    """The images and PDFs that the tool returned besides its text."""


@dataclass(frozen=True, slots=True)
class Opaque:
    """JSON that only `provider` understands, such as signed thinking. Nobody else is sent it."""

    provider: str
    data: Any


@dataclass(frozen=True, slots=True)
class Custom:
    """A message of the host's own. `value` is None while its type is not registered."""

    type: str
    data: Any
    value: Any = None


@dataclass(frozen=True, slots=True)
class Finish:
    """Why a reply ended: "stop", "tool_calls", "length", "refusal" or the provider's word."""

    reason: str


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts. Input includes the cached tokens, and output includes the reasoning ones."""

    input_tokens: int = 0
    output_tokens: int = 0
    _: KW_ONLY
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    estimated: bool = False
    """True if any part of the count is safepoint's guess."""


class Billing(TypedDict, total=False):
    """What bears on a model call's cost besides its token counts. It is saved as JSON."""

    cache_write_1h_tokens: int
    """Those of the cache writes that are kept for an hour, at a higher price."""
    web_searches: int
    other_models: dict[str, list[int]]
    """The share of the counts that an advisor or a fallback used, in the order of `Usage`."""
    dollars: str
    """The cost as the provider stated it, a decimal number."""


@dataclass(frozen=True, slots=True, kw_only=True)
class BilledUsage(Usage):
    """One call's usage, from a provider that reported more than tokens."""

    billing: Billing


Part = Text | Media | ToolCall | ToolResult | Opaque | Custom


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Message:
    """One entry of a history. A "tool" message holds exactly one `ToolResult`."""

    role: Literal["user", "assistant", "tool", "custom"]
    content: Sequence[Part]
    _: KW_ONLY
    partial: bool = False
    """The reply was cut off by a cancel or an error."""
    synthetic: bool = False
    """safepoint wrote this user message, to ask the model to go on or to say what is left out."""
    truncated: bool = field(default=False, compare=False, repr=False)
    """The token limit cut the reply."""

    @property
    def text(self) -> str:
        """The text parts and the result's text, joined."""
        return "".join(p.text for p in self.content if isinstance(p, Text | ToolResult))

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls of a reply, in order."""
        return [part for part in self.content if isinstance(part, ToolCall)]


class ToolSpec(Protocol):
    """What a model is told about a tool."""

    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def parameters(self) -> Mapping[str, Any]:
        """The JSON Schema of the arguments."""


@dataclass(slots=True)
class Request:
    """One model call. `messages` is a read-only view of fixed length, with no custom message.

    Within an activation, the same position holds the same `Message` object in every request,
    so an adapter may cache what it derives from one. When the view is shortened, all are new.
    """

    instructions: str | None
    tools: Sequence[ToolSpec]
    messages: Sequence[Message]


ModelItem = TextDelta | ThinkingDelta | ToolCall | Usage | Opaque | Finish


class Model(Protocol):
    """Any object with a `name` and a `stream`. An optional `provider` string is saved too."""

    @property
    def name(self) -> str: ...

    def stream(self, request: Request) -> AsyncIterator[ModelItem]:
        """Yield one reply. Returning means that it is whole; raise if it was cut.

        Of several `Usage` items the last counts, so yield one as soon as a count is known.
        """
