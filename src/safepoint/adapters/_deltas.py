"""A history told by the one before it, so that a turn stores only what it has changed."""

import json
from collections.abc import Sequence
from typing import Any

Json = dict[str, Any]
Delta = list[list[int] | Json]
"""`[start, stop]` for messages that stay, or a new one."""


def delta(old: Sequence[Json], rest: Sequence[Json], same: int = 0) -> Delta:
    """`old[:same]` and then `rest`, in few bytes even if that drops or rewrites some of `old`."""
    pieces: Delta = [[0, same]] if same else []
    places: dict[str, int] | None = None
    stop = same
    for message in rest:
        if stop < len(old) and old[stop] == message:
            place: int | None = stop
        elif stop == len(old):
            place = None
        else:
            places = places or {_key(each): at for at, each in reversed(list(enumerate(old)))}
            place = places.get(_key(message))
        if place is None:
            pieces.append(message)
            continue
        if place == stop and pieces and isinstance(last := pieces[-1], list):
            last[1] += 1
        else:
            pieces.append([place, place + 1])
        stop = place + 1
    return pieces


def _key(message: Json) -> str:
    return json.dumps(message, sort_keys=True)


def applied(pieces: Delta, old: list[Json]) -> list[Json]:
    history: list[Json] = []
    for piece in pieces:
        history += old[piece[0] : piece[1]] if isinstance(piece, list) else [piece]
    return history
