"""What a run tells its readers. The run never waits for one, and a slow one loses nothing."""

from dataclasses import dataclass
from typing import Self

from safepoint._messages import Address, TextDelta, ToolCall, ToolResult
from safepoint._runtime.bell import Bell
from safepoint.machines.lifecycle import Status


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


class Flow:
    """Text that streams. It stands in the feed twice: where it began and where it closed."""

    __slots__ = ("address", "call", "chunks", "closed_at", "text")

    def __init__(self, address: Address, call: ToolCall | None) -> None:
        self.address = address
        self.call = call
        self.chunks: list[str] = []
        self.text = ""  # takes the place of the chunks once closed
        self.closed_at = -1


class Feed:
    """One activation's events. They share their text with the ledger, so keeping them is cheap."""

    __slots__ = ("bell", "entries", "has_readers")

    def __init__(self) -> None:
        self.entries: list[Event | Flow] = []
        self.bell = Bell()
        self.has_readers = False

    def tell(self, entry: Event | Flow) -> None:
        self.entries.append(entry)
        if self.has_readers:
            self.bell.ring()

    def open(self, address: Address, call: ToolCall | None = None) -> Flow:
        self.entries.append(flow := Flow(address, call))
        return flow

    def write(self, flow: Flow, text: str) -> None:
        flow.chunks.append(text)
        self.bell.ring()

    def close(self, flow: Flow) -> None:
        if not flow.chunks and not self.has_readers and self.entries[-1] is flow:
            self.entries.pop()  # as for most replies that call tools
            return
        flow.text = "".join(flow.chunks)
        flow.chunks.clear()
        flow.closed_at = len(self.entries)
        self.tell(flow)


class Reader:
    """Reads a feed from its start. Deltas that have piled up come as one."""

    def __init__(self, feed: Feed, children: bool) -> None:
        feed.has_readers = True
        self._feed = feed
        self._children = children
        self._position = 0
        self._open: dict[Flow, tuple[int, int]] = {}  # the chunks and characters read of each
        self._unread: list[Flow] = []  # open flows that this sweep has yet to visit
        self._ended = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._ended:
            event = self._next_entry() or self._next_text()
            if event is not None:
                self._ended = isinstance(event, RunEnded)
                return event
            await self._feed.bell.wait()
        raise StopAsyncIteration

    def _next_entry(self) -> Event | None:
        entries = self._feed.entries
        while self._position < len(entries):
            entry = entries[self._position]
            self._position += 1
            if entry.address and not self._children:
                continue
            if not isinstance(entry, Flow):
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
                flow = self._unread.pop()
                if flow in self._open and (event := self._take(flow)) is not None:
                    return event
        return None

    def _take(self, flow: Flow) -> Event | None:
        chunks, characters = self._open.get(flow, (0, 0))
        text = flow.text[characters:] if flow.closed_at >= 0 else "".join(flow.chunks[chunks:])
        self._open[flow] = (len(flow.chunks), characters + len(text))
        if not text:
            return None
        if flow.call is None:
            return TextDelta(text, flow.address)
        return ToolOutput(flow.call, text, flow.address)
