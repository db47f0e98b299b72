"""The replies in flight, as a store takes them for the readers of other processes (V3).

The store pulls from a thread of its own, out of the lists that the feed fills anyway. Those only
grow, and each field here has one writer, so there is no lock and a chunk costs nothing more.
"""

from collections import deque

from safepoint._engine.state import ROOT, State
from safepoint._journal.content import text_of
from safepoint._journal.live import Attempt, activation_name
from safepoint._journal.records import Record
from safepoint.stores import Claim
from safepoint.stores._serving import LiveNews, Piece, ServingStore

Segment = tuple[bool, list[str]]
"""Whether it is thinking, and its chunks. It is complete once another follows it."""


class _Flight:
    """An attempt at a reply, from its request until its record is saved."""

    __slots__ = ("is_being_saved", "is_saved", "next", "record", "segments", "sent", "which")

    def __init__(self, which: tuple[str, int, int], segments: list[Segment]) -> None:
        self.which = which  # the salt, the conversation and the ordinal
        self.segments = segments
        self.record: Record = {}
        self.is_being_saved = self.is_saved = False
        # The taker's own
        self.next = (0, 0)  # a segment, and a chunk of it
        self.sent = [0, 0]  # the characters of text, and of thinking

    def take(self) -> tuple[list[str], list[str]]:
        """The new chunks of text, and of thinking."""
        new: tuple[list[str], list[str]] = ([], [])
        first, start = self.next
        for position, (is_thinking, chunks) in enumerate(self.segments[first:], first):
            taken = chunks[start:]
            new[is_thinking].extend(taken)
            self.next, start = (position, start + len(taken)), 0
        if self.is_being_saved:  # the record brings the rest, so it is not written twice
            new[False].clear()
        return new

    def is_in_its_record(self) -> bool:
        """Otherwise a reader who comes back needs the stream, to know what to withdraw."""
        return len(text_of(self.record["parts"])) >= self.sent[False]


class Live:
    """One activation's `LiveSource`. Only `take` is for other threads."""

    def __init__(self, state: State, token: int) -> None:
        self._state = state
        self._token = token
        self._streaming: dict[int, _Flight] = {}  # by conversation
        self._recorded: list[_Flight] = []
        self._writing: list[_Flight] = []
        self._begun: deque[_Flight] = deque()
        self._watched: list[_Flight] = []  # the taker's own

    def begin(self, number: int, segments: list[Segment]) -> None:
        which = (self._state.salt, number, self._state.conversations[number].replies)
        self._streaming[number] = flight = _Flight(which, segments)
        self._begun.append(flight)

    def on_reply(self, record: Record) -> None:
        flight = self._streaming.pop(record.get("n", ROOT))
        flight.record = record
        self._recorded.append(flight)

    def before_write(self) -> None:
        """A write holds every record so far, also those of a write that was declined."""
        while self._recorded:
            self._writing.append(flight := self._recorded.pop())
            flight.is_being_saved = True

    def on_saved(self) -> None:
        while self._writing:
            self._writing.pop().is_saved = True

    def take(self) -> LiveNews | None:
        while self._begun:
            self._watched.append(self._begun.popleft())
        pieces, dropped, unsaved = [], [], []
        for flight in self._watched:
            is_saved = flight.is_saved  # first: by then it has all its chunks
            text, thinking = flight.take()
            for is_thinking, chunks in ((True, thinking), (False, text)):
                if chunks and (new := "".join(chunks)):
                    offset = flight.sent[is_thinking]
                    pieces.append(Piece(self._stream(flight, is_thinking), offset, new))
                    flight.sent[is_thinking] += len(new)
            if not is_saved:
                unsaved.append(flight)
            elif flight.sent[False] and flight.is_in_its_record():
                dropped.append(self._stream(flight, False))
        self._watched = unsaved
        return LiveNews(pieces, dropped) if pieces or dropped else None

    def _stream(self, flight: _Flight, is_thinking: bool) -> str:
        salt, number, ordinal = flight.which
        return Attempt(activation_name(salt, self._token), number, ordinal).stream(is_thinking)


def share(store: ServingStore | None, claim: Claim, state: State) -> Live | None:
    """None for a store that keeps no live text."""
    if store is None:
        return None
    store.share_live(claim, live := Live(state, claim.token))
    return live
