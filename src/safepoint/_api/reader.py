"""The iterator behind `Run.events`."""

from collections import deque
from typing import Self

from safepoint._driver.feed import Feed, TextStream
from safepoint._events import Event, QuestionAsked, RunEnded, ToolOutput
from safepoint._messages import TextDelta, ThinkingDelta


class _Place:
    """How much of an open stream has been read."""

    __slots__ = ("characters", "chunks", "stream")

    def __init__(self, stream: TextStream) -> None:
        self.stream = stream
        self.chunks = self.characters = 0

    def take(self) -> Event | None:
        stream = self.stream
        if stream.closed_at >= 0:
            text = stream.text[self.characters :]
        else:
            text = "".join(stream.chunks[self.chunks :])
        self.chunks = len(stream.chunks)
        if not text:
            return None
        self.characters += len(text)
        if stream.call is None:
            return (ThinkingDelta if stream.is_thinking else TextDelta)(text, stream.address)
        return ToolOutput(stream.call, text, stream.address)


class Reader:
    """Reads a feed from its start. Deltas that have piled up come as one."""

    def __init__(self, feed: Feed, children: bool) -> None:
        feed.has_readers = True
        self._feed = feed
        self._children = children
        self._position = 0
        self._open: dict[TextStream, _Place] = {}
        self._unread: deque[_Place] = deque()  # those that had changed at the last look, in turn
        self._last: _Place | None = None
        self._ended = False

    @property
    def source(self) -> TextStream:
        """The reply or the call that the last text came from."""
        assert self._last is not None
        return self._last.stream

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        feed, unread = self._feed, self._unread
        while not self._ended:
            if self._position < len(feed.entries) and (event := self._next_entry()) is not None:
                self._ended = isinstance(event, RunEnded)
                return event
            if not unread:
                for place in self._open.values():
                    if len(place.stream.chunks) != place.chunks:
                        unread.append(place)
                if not unread:
                    await feed.changed.wait()
                    continue
            self._last = unread.popleft()
            if (event := self._last.take()) is not None:
                return event
        raise StopAsyncIteration

    def _next_entry(self) -> Event | None:
        entries = self._feed.entries
        while self._position < len(entries):
            entry = entries[self._position]
            self._position += 1
            if entry.address and not (self._children or isinstance(entry, QuestionAsked)):
                continue
            if not isinstance(entry, TextStream):
                return entry
            if entry.closed_at == self._position - 1:
                place = self._open.pop(entry)
            else:
                place = self._open[entry] = _Place(entry)
            self._last = place
            if (event := place.take()) is not None:
                return event
        return None
