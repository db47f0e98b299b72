"""What a run tells its readers. The run never waits for one, and a slow one loses nothing."""

from dataclasses import dataclass
from typing import Self

from safepoint._driver.waiting import Condition
from safepoint._engine.commands import Status
from safepoint._messages import Address, TextDelta, ToolCall, ToolResult


@dataclass(slots=True)
class ToolStarted:
    """A call's start is saved, and its body begins."""

    call: ToolCall
    address: Address = ()


@dataclass(slots=True)
class ToolOutput:
    """Text that a tool yielded or reported while it ran."""

    call: ToolCall
    text: str
    address: Address = ()


@dataclass(slots=True)
class ToolFinished:
    """A call has its result, whether or not it ran."""

    result: ToolResult
    address: Address = ()


@dataclass(slots=True)
class IterationStarted:
    """A managed loop has opened an iteration."""

    iteration: int
    max_iterations: int
    objective: str
    address: Address = ()


@dataclass(slots=True)
class RunEnded:
    """The last event: the activation is over, and saved."""

    status: Status
    address: Address = ()


Event = TextDelta | ToolStarted | ToolOutput | ToolFinished | IterationStarted | RunEnded


class TextStream:
    """Text that streams. It stands in the feed twice: where it began and where it closed."""

    __slots__ = ("address", "call", "chunks", "closed_at", "text")

    def __init__(self, address: Address, call: ToolCall | None) -> None:
        self.address = address
        self.call = call
        self.chunks: list[str] = []
        self.text = ""  # takes the place of the chunks once closed
        self.closed_at = -1


class Feed:
    """One activation's events. They share their text with the transcript, so they cost little."""

    __slots__ = ("changed", "entries", "has_readers")

    def __init__(self) -> None:
        self.entries: list[Event | TextStream] = []
        self.changed = Condition()
        self.has_readers = False

    def add(self, entry: Event | TextStream) -> None:
        self.entries.append(entry)
        if self.has_readers:
            self.changed.notify()

    def open(self, address: Address, call: ToolCall | None = None) -> TextStream:
        self.entries.append(stream := TextStream(address, call))
        return stream

    def write(self, stream: TextStream, text: str) -> None:
        stream.chunks.append(text)
        if self.changed.waiters is not None:
            self.changed.notify()

    def close(self, stream: TextStream) -> None:
        if not stream.chunks and not self.has_readers and self.entries[-1] is stream:
            self.entries.pop()  # as for most replies that call tools
            return
        stream.text = "".join(stream.chunks)
        stream.chunks.clear()
        stream.closed_at = len(self.entries)
        self.add(stream)


class Reader:
    """Reads a feed from its start. Deltas that have piled up come as one."""

    def __init__(self, feed: Feed, children: bool) -> None:
        feed.has_readers = True
        self._feed = feed
        self._children = children
        self._position = 0
        self._open: dict[TextStream, tuple[int, int]] = {}  # the chunks and characters read of each
        self._unread: list[TextStream] = []  # open streams that this sweep has yet to visit
        self._ended = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._ended:
            event = self._next_entry() or self._next_text()
            if event is not None:
                self._ended = isinstance(event, RunEnded)
                return event
            await self._feed.changed.wait()
        raise StopAsyncIteration

    def _next_entry(self) -> Event | None:
        entries = self._feed.entries
        while self._position < len(entries):
            entry = entries[self._position]
            self._position += 1
            if entry.address and not self._children:
                continue
            if not isinstance(entry, TextStream):
                return entry
            event = self._take(entry)
            if entry.closed_at == self._position - 1:
                del self._open[entry]
            if event is not None:
                return event
        return None

    def _next_text(self) -> Event | None:
        for refill in (False, True):
            if refill:
                self._unread = list(reversed(self._open))
            while self._unread:
                stream = self._unread.pop()
                if stream in self._open and (event := self._take(stream)) is not None:
                    return event
        return None

    def _take(self, stream: TextStream) -> Event | None:
        chunks, characters = self._open.get(stream, (0, 0))
        text = (
            stream.text[characters:] if stream.closed_at >= 0 else "".join(stream.chunks[chunks:])
        )
        self._open[stream] = (len(stream.chunks), characters + len(text))
        if not text:
            return None
        if stream.call is None:
            return TextDelta(text, stream.address)
        return ToolOutput(stream.call, text, stream.address)
