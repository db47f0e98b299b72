"""What a database is given to save live text, and what it is asked by those who follow a run."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from safepoint.stores._encoding import unhex
from safepoint.stores._live import Mark
from safepoint.stores._row import Row
from safepoint.stores._serving import Piece

_PIECES = 2**40  # a mark's piece is its claim's token times this, plus its number


class LiveWrite(NamedTuple):
    """The streams of one claim. Those in `dropped` go, and `pieces` has none of theirs."""

    key: int
    token: int
    pieces: list[tuple[int, Piece]]  # numbered within the claim
    dropped: list[str]


class FollowRequest(NamedTuple):
    run_id: str
    mark: Mark
    content: bool

    def last_piece(self) -> tuple[int | None, int | None]:
        """Its token and number. None if no pieces are wanted, as nothing is greater than null."""
        return divmod(self.mark.piece, _PIECES) if self.content else (None, None)


class Update(NamedTuple):
    """All as it was at one instant."""

    pulse: Hashable
    row: Row | None  # None if the pulse is the mark's
    entries: Sequence[tuple[int, bytes]]
    pieces: list[Piece]
    last_piece: int


def pieces_of(found: list[list[Any]], mark: Mark) -> tuple[list[Piece], int]:
    """From each piece's token, number, stream, start and body, with the texts in hexadecimal."""
    if not found:
        return [], mark.piece
    found.sort()
    pieces = [Piece(unhex(stream), start, unhex(body)) for _, _, stream, start, body in found]
    return pieces, found[-1][0] * _PIECES + found[-1][1]
