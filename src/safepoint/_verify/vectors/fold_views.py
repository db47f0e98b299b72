"""Journals with results long enough to be clipped, for each rule of spec/view.md.

Each is a list of entries, after each of which the state is observed.
"""

from safepoint._journal import records as r
from safepoint._journal.records import Record
from safepoint._journal.view import CLIP_ON_OVERFLOW
from safepoint._verify.engine.views import PICTURE

_OPENING = [r.run("0"), r.begin(0, 1, 200, None), r.user(0, "Go.", "prompt"), r.upgrade(), PICTURE]
_MARK = {"role": "user", "parts": ["Left out."], "synthetic": True}


def _round(call_id: str, length: int, outcome: str = "ok", has_media: bool = False) -> list[Record]:
    """Its result counts upwards, so that a cut at another place gives another text."""
    parts = [["opaque", "", "a thought"], ["call", call_id, "read", "{}"]]
    text = ("\N{PAGE FACING UP} " + " ".join(map(str, range(length))))[:length]
    return [
        {"k": "reply", "t": 0, "parts": parts, "usage": [0] * 5},
        r.start(0, 0, False, False, None),
        r.result(0, 0, text, outcome, media=[PICTURE["digest"]] * has_media),
    ]


ENTRIES: dict[str, list[list[Record]]] = {
    "a limit clips the results so far and later ones": [
        [*_OPENING, *_round("a", 120), *_round("b", 300), *_round("c", 9), r.clip(0, 120)],
        _round("d", 121),
        [r.clip(0, None), *_round("e", 121)],
    ],
    "a result is clipped again from its whole text, and never grows": [
        [*_OPENING, *_round("a", 300), *_round("b", 40), r.clip(0, 150)],
        [r.clip(0, 31)],
        [r.clip(0, 50)],
    ],
    "an unknown outcome keeps more": [[*_OPENING, r.clip(0, 120), *_round("a", 1200, "unknown")]],
    "an overflow clips, and may leave the media out": [
        [*_OPENING, *_round("a", 9, has_media=True), r.overflow(0, 0, False)],
        [*_round("b", CLIP_ON_OVERFLOW + 1), r.overflow(0, 0, True)],
    ],
    "thinking goes from a view's first change on": [
        [*_OPENING, *_round("a", 9), *_round("b", 9), *_round("c", 9)],
        [r.view(0, 0, [[0, 3], _MARK, [5, 7]])],
        _round("d", 9),
    ],
}
