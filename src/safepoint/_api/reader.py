"""The iterator behind `Run.events`."""

from typing import Self

from safepoint._driver.feed import Feed, TextStream
from safepoint._events import Event, QuestionAsked, RunEnded, ToolOutput
from safepoint._messages import TextDelta, ThinkingDelta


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
            has_entries = self._position < len(self._feed.entries)
            event = (self._next_entry() if has_entries else None) or self._next_text()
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
            if entry.address and not (self._children or isinstance(entry, QuestionAsked)):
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
        if len(self._open) == 1:  # as nearly always, and this runs twice for each chunk
            ((stream, (chunks, _)),) = self._open.items()
            return self._take(stream) if len(stream.chunks) != chunks else None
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
            return (ThinkingDelta if stream.is_thinking else TextDelta)(text, stream.address)
        return ToolOutput(stream.call, text, stream.address)
