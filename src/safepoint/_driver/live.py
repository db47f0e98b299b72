"""The replies in flight, as a store takes them for the readers of other processes (V3).

The store pulls from a thread of its own, out of the lists that the feed fills anyway. Those only
grow, and all that is shared here changes by single operations on a list or a dict. So there is no
lock, and a chunk costs nothing more.
"""

from safepoint._engine.state import ROOT, State
from safepoint._journal.content import text_of
from safepoint._journal.live import Attempt, activation_name
from safepoint._journal.records import Record
from safepoint.stores import Claim
from safepoint.stores._overrides import may_share_live
from safepoint.stores._serving import LiveUpdate, Piece, ServingStore

Segment = tuple[bool, list[str]]
"""Whether it is thinking, and its chunks. It is complete once another follows it."""


class _Flight:
    """An attempt at a reply, from its request until its record is saved."""

    record: Record
    is_being_saved = is_saved = False
    # The taker's own
    next = (0, 0)  # a segment, and a chunk of it
    text_sent = thinking_sent = 0  # in characters
    streams: tuple[str, str] | None = None  # the names of those two

    def __init__(self, number: int, ordinal: int, segments: list[Segment]) -> None:
        self.number, self.ordinal, self.segments = number, ordinal, segments

    def take(self) -> tuple[str, str]:
        """The new text, and the new thinking."""
        text = thinking = ""
        first, start = self.next
        if first + 1 == len(self.segments) and start == len(self.segments[first][1]):
            return text, thinking
        for position, (is_thinking, chunks) in enumerate(self.segments[first:], first):
            taken = chunks[start:]
            if is_thinking:
                thinking += "".join(taken)
            elif not self.is_being_saved:  # or the record brings it, and it is not written twice
                text += "".join(taken)
            self.next, start = (position, start + len(taken)), 0
        return text, thinking

    def is_in_its_record(self) -> bool:
        """Otherwise a reader who comes back needs the stream, to know what to withdraw."""
        return len(text_of(self.record["parts"])) >= self.text_sent


class Live:
    """One activation's `LiveSource`. Only `take` is for other threads."""

    __slots__ = ("_ended", "_recorded", "_state", "_streaming", "_token", "_writing")

    def __init__(self, state: State, token: int) -> None:
        self._state = state
        self._token = token
        self._streaming: dict[int, _Flight] = {}  # by conversation
        self._ended: list[_Flight] = []  # the taker removes them, from the front
        self._recorded: list[_Flight] = []
        self._writing: list[_Flight] = []

    def begin(self, number: int, segments: list[Segment]) -> None:
        ordinal = self._state.conversations[number].replies
        self._streaming[number] = _Flight(number, ordinal, segments)

    def on_reply(self, record: Record) -> None:
        flight = self._streaming[record.get("n", ROOT)]
        if len(flight.segments) > 1 or flight.segments[0][1]:  # many have only calls
            flight.record = record
            self._recorded.append(flight)
            self._ended.append(flight)
        del self._streaming[flight.number]  # last, so that the taker cannot miss it

    def before_write(self) -> None:
        """A write holds every record so far, also those of a write that was declined."""
        while self._recorded:
            self._writing.append(flight := self._recorded.pop())
            flight.is_being_saved = True

    def on_saved(self) -> None:
        while self._writing:
            self._writing.pop().is_saved = True

    def take(self) -> LiveUpdate | None:
        if not (self._streaming or self._ended):
            return None
        pieces: list[Piece] = []
        streaming, ended = self._streaming.copy(), self._ended.copy()
        dropped, unsaved = [], []
        for flight in ended:
            self._take_from(flight, pieces)
            if not flight.is_saved:
                unsaved.append(flight)
            elif flight.text_sent and flight.is_in_its_record():
                dropped.append(self._stream(flight, False))
        self._ended[: len(ended)] = unsaved
        for flight in streaming.values():
            self._take_from(flight, pieces)
        return LiveUpdate(pieces, dropped) if pieces or dropped else None

    def _take_from(self, flight: _Flight, pieces: list[Piece]) -> None:
        text, thinking = flight.take()
        if thinking:
            pieces.append(Piece(self._stream(flight, True), flight.thinking_sent, thinking))
            flight.thinking_sent += len(thinking)
        if text:
            pieces.append(Piece(self._stream(flight, False), flight.text_sent, text))
            flight.text_sent += len(text)

    def _stream(self, flight: _Flight, is_thinking: bool) -> str:
        if flight.streams is None:
            activation = activation_name(self._state.salt, self._token)
            attempt = Attempt(activation, flight.number, flight.ordinal)
            flight.streams = attempt.stream(False), attempt.stream(True)
        return flight.streams[is_thinking]


def share(store: ServingStore | None, claim: Claim, state: State) -> Live | None:
    """None for a store that keeps no live text."""
    if store is None or not may_share_live(store):
        return None
    store.share_live(claim, live := Live(state, claim.token))
    return live
