"""A conversation's view and a run's files, as far as the stored records tell of their sizes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from safepoint._journal.content import media_record
from safepoint._journal.records import Record
from safepoint._messages import Media

PICTURE, CHART = (media_record(Media(data, "image/png")) for data in (b"picture", b"chart"))

# A tool returns these for an order of the same name. Clipping halves only a view with the first.
HUGE, LONG, WITH_PICTURE = "huge", "long", "picture"
_CLIPPED_OFF = {HUGE: 40, LONG: 1}
ROUND = 4  # the size of each, where a prompt's is 1


class View(NamedTuple):
    rounds: int = 0  # a summary would stand for all of them, and leave the results below
    excess: int = 0  # what clipping would take off its results
    has_media: bool = False  # in a result
    limit: int | None = None

    @property
    def droppable(self) -> int:
        return self.rounds * ROUND

    @property
    def size(self) -> int:
        return 1 + self.droppable + self.excess + self.has_media


def after(view: View, record: Record) -> View:
    match record["k"]:
        case "reply" if "cut" not in record:
            return view._replace(rounds=view.rounds + 1)
        case "result":
            excess = 0 if view.limit else _CLIPPED_OFF.get(record["text"], 0)
            has_media = view.has_media or "media" in record
            return view._replace(excess=max(view.excess, excess), has_media=has_media)
        case "clip":
            limit = record.get("limit")
            return view._replace(excess=0 if limit else view.excess, limit=limit)
        case "overflow":
            return view._replace(excess=0, has_media=view.has_media and "drops_media" not in record)
        case "view":  # the prompt, a mark, and one message for each round that is kept
            return view._replace(rounds=len(record["messages"]) - 2)
    return view


def files_named(record: Record) -> Iterator[str]:
    yield from record.get("media", ())
    messages = [each for each in record.get("messages", ()) if isinstance(each, dict)]
    parts: list[Any] = [*record.get("content", ()), *(p for m in messages for p in m["parts"])]
    for part in parts:
        if part[0] == "media":
            yield part[1]
        elif part[0] == "result":
            yield from part[5]
