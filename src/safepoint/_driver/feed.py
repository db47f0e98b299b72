"""Keeps a run's events. The run never waits for a reader, and a slow one loses nothing."""

from safepoint._events import Event
from safepoint._messages import Address, ToolCall
from safepoint._waiting import Condition


class TextStream:
    """Text that streams. It stands in the feed twice: where it began and where it closed."""

    __slots__ = ("address", "call", "chunks", "closed_at", "is_thinking", "text")

    def __init__(self, address: Address, call: ToolCall | None) -> None:
        self.address = address
        self.call = call
        self.chunks: list[str] = []
        self.text = ""  # takes the place of the chunks once closed
        self.closed_at = -1
        self.is_thinking = False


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
        if self.changed.waiters:
            self.changed.notify()

    def close(self, stream: TextStream) -> None:
        if not stream.chunks and not self.has_readers and self.entries[-1] is stream:
            self.entries.pop()  # as for most replies that call tools
            return
        stream.text = "".join(stream.chunks)
        stream.chunks = []  # a store's thread may still be reading the old list
        stream.closed_at = len(self.entries)
        self.add(stream)
