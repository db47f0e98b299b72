"""A reader's place among a run's events, and its form as text (V3)."""

import base64
import hashlib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import chain
from typing import NamedTuple

from safepoint._errors import InvalidCursor

_VERSION = 1
_TAG_BYTES, _CHECK_BYTES = 6, 4
_LONGEST_NUMBER = 63  # in bits


class Given(NamedTuple):
    """How much of a reply in flight the reader has."""

    text: int = 0
    checksum: int = 0  # of that text, which the store drops once the reply is saved
    thinking: int = 0


class Loss(IntEnum):
    """What the reader has been told of a crash that the journal does not show yet."""

    NOTHING = 0
    WITHDRAWING = 1
    ENDED = 2


@dataclass(slots=True)
class Place:
    records: int = 0  # since the last restore, whose events are all given
    events: int = 0  # of the next record, if that is an imported history
    loss: Loss = Loss.NOTHING
    given: dict[int, Given] = field(default_factory=dict)  # by conversation


def tag_of(run_id: str, salt: str) -> bytes:
    """Tells a run from others, from a deleted one with its id, and from itself before a restore."""
    named = f"{salt} {run_id}".encode(errors="surrogatepass")
    return hashlib.sha256(named).digest()[:_TAG_BYTES]


def write(tag: bytes, place: Place) -> str:
    streams = chain.from_iterable((number, *given) for number, given in place.given.items())
    body = bytearray([_VERSION, *tag])
    for number in (place.records, place.events, place.loss, *streams):
        while number > 0x7F:
            body.append(number & 0x7F | 0x80)
            number >>= 7
        body.append(number)
    return _as_text(body + zlib.crc32(body).to_bytes(_CHECK_BYTES))


def read(cursor: str) -> tuple[bytes, Place]:
    try:
        data = base64.urlsafe_b64decode(cursor + "==")
        body, check = data[:-_CHECK_BYTES], data[-_CHECK_BYTES:]
        if _as_text(data) != cursor or zlib.crc32(body).to_bytes(_CHECK_BYTES) != check:
            raise ValueError(cursor)
        if body[0] != _VERSION:
            raise InvalidCursor("this cursor is from another release; read without a cursor")
        records, events, loss, *rest = _numbers(body[1 + _TAG_BYTES :])
        streams = zip(*[iter(rest)] * (1 + len(Given._fields)), strict=True)
        given = {number: Given(*counts) for number, *counts in streams}
        return body[1 : 1 + _TAG_BYTES], Place(records, events, Loss(loss), given)
    except (ValueError, IndexError):
        raise InvalidCursor(
            "this cursor is damaged; pass one just as it came, or read without one"
        ) from None


def _as_text(data: bytes | bytearray) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def _numbers(data: bytes) -> Iterator[int]:
    """Each has seven bits to a byte, lowest first. The top bit says that more follow."""
    number = shift = 0
    for byte in data:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if shift > _LONGEST_NUMBER:
            raise ValueError("a number is too long")
        if byte <= 0x7F:
            yield number
            number = shift = 0
