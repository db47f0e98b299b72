"""Makes one sequence of events from a run's journal and its live streams (V3). It does no I/O.

Before each event is yielded, the place is moved past it. So the place is at every yield the
cursor of that event, and a reader who starts from it is in the same state as this one.
"""

import io
import zlib
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence

from safepoint._api import cursors
from safepoint._api.cursors import Given, Loss, Place
from safepoint._api.saved_events import SavedEvents
from safepoint._engine import fold
from safepoint._engine.state import ROOT
from safepoint._errors import DamagedData, InvalidCursor
from safepoint._events import Event, QuestionAsked, ReplyDiscarded, RunEnded
from safepoint._journal import codec
from safepoint._journal.content import text_of
from safepoint._journal.live import Attempt, activation_name
from safepoint._journal.records import HANDED_OVER, Record
from safepoint._journal.transcript import MessageTypes
from safepoint._messages import Address, TextDelta, ThinkingDelta
from safepoint.machines import IllegalEvent
from safepoint.machines.lifecycle import Status
from safepoint.stores._serving import Piece

Item = tuple[str, Event]
"""An event, after the cursor from which the next one is read."""

_OWNER_LOST = "owner_lost"
_TAKING_UP = ("begin", "user", "answer", "result")  # kinds that show a crashed run to go on
_MOST_LOST = 2**20  # characters that a cursor may name and the store lack; anybody can make one
_NOTHING = Given()


class Replay:
    def __init__(self, run_id: str, types: MessageTypes, after: str | None, children: bool) -> None:
        self._run_id = run_id
        self._after = after
        self._children = children
        self._saved = SavedEvents(types)
        self._tag = b""
        self._place = Place()
        self._entries = 0  # that have been read or passed over
        self._applied = 0  # records, since the last restore
        self._lost = 0  # characters
        self._activation: str | None = None  # the one that has begun and not ended
        self._streams: dict[tuple[Attempt, bool], io.StringIO] = {}
        # Two ways into those, which each piece would otherwise have to find anew
        self._by_name: dict[str, io.StringIO] = {}
        self._flying: dict[int, tuple[io.StringIO, io.StringIO]] | None = None

    def saved(self, entries: Sequence[bytes], pieces: Iterable[Piece]) -> Iterator[Item | None]:
        """Takes in what has come since the last call, and gives the events of its records.

        None follows each record, so that the caller can pause where there are no events.
        """
        try:
            if not self._tag:
                entries = self._since_last_restore(entries)
                self._find_place(self._decode(entries[0], self._entries))
            self._add(pieces)
            for entry in entries:
                yield from self._of_entry(self._decode(entry, self._entries))
                self._entries += 1
        except fold.UnknownKind as error:
            raise DamagedData(f"run {self._run_id!r} holds {error}; upgrade safepoint") from None
        except (IllegalEvent, LookupError, TypeError, ValueError, AttributeError) as error:
            raise DamagedData(
                f"run {self._run_id!r} is damaged at record {self._applied}: {error!r}"
            ) from error
        if self._applied < self._place.records:
            raise self._foreign_cursor()
        if entries:
            self._forget_streams()

    def unsaved(self, is_at_rest: bool) -> Iterator[Item]:
        """The events that no record holds yet. `saved` must have been used up."""
        loss = self._place.loss
        if self._activation is not None and loss is not Loss.ENDED:
            has_crashed = is_at_rest or loss is Loss.WITHDRAWING
            yield from self._with_cursors(self._of_a_crash() if has_crashed else self._in_flight())

    def _with_cursors(self, events: Iterable[Event]) -> Iterator[Item]:
        for event in events:
            if self._children or not event.address or isinstance(event, QuestionAsked):
                yield cursors.write(self._tag, self._place), event

    # Taking in

    def _decode(self, entry: bytes, position: int) -> list[Record]:
        records: list[Record] = codec.decode(entry, f"entry {position} of run {self._run_id!r}")
        return records

    def _since_last_restore(self, entries: Sequence[bytes]) -> Sequence[bytes]:
        for position, entry in enumerate(entries):
            if b'"restore"' in entry and _restores(self._decode(entry, position)):
                self._entries = position
        return entries[self._entries :]

    def _add(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            if (stream := self._by_name.get(piece.stream)) is None:
                attempt, _ = key = Attempt.of(piece.stream)
                if attempt.number != ROOT and not self._children:
                    continue
                stream = self._streams.setdefault(key, io.StringIO(newline=""))
                self._by_name[piece.stream], self._flying = stream, None
            if piece.offset <= stream.seek(0, io.SEEK_END):  # or else a piece was lost
                stream.seek(piece.offset)
                stream.write(piece.text)

    def _find_place(self, first: Sequence[Record]) -> None:
        salts = [each["salt"] for each in first if each["k"] in ("run", "restored")]
        self._tag = cursors.tag_of(self._run_id, salts[-1])
        if self._after is None:
            return
        tag, self._place = cursors.read(self._after)
        if tag != self._tag:
            raise self._foreign_cursor()
        given = self._place.given
        self._place.given = {n: each for n, each in given.items() if self._children or n == ROOT}

    def _foreign_cursor(self) -> InvalidCursor:
        return InvalidCursor(
            f"this cursor is not from run {self._run_id!r}, or the run has been restored "
            "since; read it again without a cursor"
        )

    # The journal

    def _of_entry(self, records: Sequence[Record]) -> Iterator[Item | None]:
        if self._applied and _restores(records):
            raise InvalidCursor(
                f"run {self._run_id!r} has been restored; read it again without a cursor"
            )
        taken_up = max(
            (at for at, each in enumerate(records) if each["k"] in _TAKING_UP), default=0
        )
        for at, record in enumerate(records):
            if self._applied < self._place.records:
                self._apply(record)
            else:
                yield from self._with_cursors(self._of_record(record, at < taken_up))
            yield None

    def _apply(self, record: Record) -> list[Event]:
        events = self._saved.apply(record)
        self._applied, self._flying = self._applied + 1, None
        if record["k"] == "begin":
            self._activation = activation_name(self._saved.state.salt, record["token"])
        elif record["k"] in ("end", "restored"):
            self._activation = None
        return events

    def _of_record(self, record: Record, is_taken_up: bool) -> Iterator[Event]:
        place = self._place
        if record["k"] == "reply":
            events = yield from self._up_to_reply(record)
        elif record["k"] == "end":
            events = yield from self._up_to_end(record, is_taken_up)
        else:
            events = self._apply(record)
        for event in events[place.events : -1]:
            place.events += 1
            yield event
        place.records, place.events = self._applied, 0
        yield from events[-1:]

    def _up_to_reply(self, record: Record) -> Generator[Event, None, list[Event]]:
        """Yields what the live streams owe, and returns the record's own event."""
        number, text = record.get("n", ROOT), text_of(record["parts"])
        yield from self._more_thinking(number)
        given = self._given(number)
        if len(text) < given.text or _checksum(text[: given.text]) != given.checksum:
            yield from self._withdraw(number, "")
        rest = text[self._place.given.pop(number, _NOTHING).text :]
        self._apply(record)
        return [TextDelta(rest, self._address(number))] if rest else []

    def _up_to_end(self, record: Record, is_taken_up: bool) -> Generator[Event, None, list[Event]]:
        place, was_lost = self._place, record.get("reason") == _OWNER_LOST
        yield from self._withdraw_all(_OWNER_LOST if was_lost else "")
        self._apply(record)
        is_told = place.loss is Loss.ENDED
        place.loss, place.given = Loss.NOTHING, {}
        if record.get("detail") == HANDED_OVER or (was_lost and (is_taken_up or is_told)):
            return []
        return [RunEnded(Status(record["status"]))]

    # The live streams

    def _in_flight(self) -> Iterator[Event]:
        for number in self._streaming():
            yield from self._more_thinking(number)
            given = self._given(number)
            if text := self._read(number, False, given.text):
                checksum = _checksum(text, given.checksum)
                self._place.given[number] = Given(given.text + len(text), checksum, given.thinking)
                yield TextDelta(text, self._address(number))

    def _of_a_crash(self) -> Iterator[Event]:
        self._place.loss = Loss.WITHDRAWING
        yield from self._withdraw_all(_OWNER_LOST)
        self._place.loss = Loss.ENDED
        yield RunEnded(Status.FAILED)

    def _more_thinking(self, number: int) -> Iterator[Event]:
        given = self._given(number)
        if text := self._read(number, True, given.thinking):
            self._place.given[number] = given._replace(thinking=given.thinking + len(text))
            yield ThinkingDelta(text, self._address(number))

    def _withdraw_all(self, reason: str) -> Iterator[Event]:
        known = self._saved.state.conversations
        for number in sorted({*self._streaming(), *filter(known.__contains__, self._place.given)}):
            yield from self._more_thinking(number)
            yield from self._withdraw(number, reason)

    def _withdraw(self, number: int, reason: str) -> Iterator[Event]:
        given = self._given(number)
        if given.text:
            # Live text is not flushed, so a power cut may have taken what the reader has seen.
            text = self._read(number, False, 0)[: given.text]
            self._lost += given.text - len(text)
            if self._lost > _MOST_LOST:
                raise InvalidCursor(
                    f"this cursor names text that run {self._run_id!r} does not have; "
                    "read it again without a cursor"
                )
            self._place.given[number] = Given(thinking=given.thinking)
            yield ReplyDiscarded(text.ljust(given.text, "\ufffd"), self._address(number), reason)

    def _streaming(self) -> Mapping[int, tuple[io.StringIO, io.StringIO]]:
        """The text and the thinking of each conversation whose next reply has a stream."""
        if self._flying is None:
            coming = {each for each, _ in self._streams if each == self._next(each.number)}
            find = self._streams.get
            self._flying = {
                each.number: (find((each, False), io.StringIO()), find((each, True), io.StringIO()))
                for each in sorted(coming)
            }
        return self._flying

    def _next(self, number: int) -> Attempt | None:
        conversation = self._saved.state.conversations.get(number)
        if self._activation is None or conversation is None:
            return None
        return Attempt(self._activation, number, conversation.replies)

    def _read(self, number: int, is_thinking: bool, start: int) -> str:
        if (streams := self._streaming().get(number)) is None:
            return ""
        streams[is_thinking].seek(start)
        return streams[is_thinking].read()

    def _forget_streams(self) -> None:
        """All but those whose record may still come."""
        self._by_name, self._flying = {}, None
        self._streams = {
            (attempt, is_thinking): stream
            for (attempt, is_thinking), stream in self._streams.items()
            if attempt.activation == self._activation
            and attempt >= (self._next(attempt.number) or attempt)
        }

    def _given(self, number: int) -> Given:
        return self._place.given.get(number, _NOTHING)

    def _address(self, number: int) -> Address:
        return self._saved.state.conversations[number].address


def _restores(entry: Sequence[Record]) -> bool:
    return bool(entry) and entry[0]["k"] == "restore"


def _checksum(text: str, so_far: int = 0) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"), so_far)
