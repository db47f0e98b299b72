"""Decides which of a stream's tool calls are one call that was sent more than once."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations

from safepoint._messages import ToolCall
from safepoint.adapters._providers import arguments
from safepoint.adapters._providers.jsontext import Json


@dataclass(slots=True, eq=False)
class Draft:
    """A tool call as far as the stream has told it."""

    index: Hashable
    """Its place in the reply by the server's numbering, or None if the server gave none."""
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)
    """Fields that the server wants back with the call."""
    event: int | None = None
    """Which event opened it, in a protocol where one event can list several calls."""
    incomplete: bool = False
    """The server said that the call was not finished."""

    def is_whole(self) -> bool:
        return arguments.as_object(arguments.join(self.pieces)) is not None

    def may_repeat(self, other: "Draft") -> bool:
        """Whether the stream leaves it open that the two are the same call."""
        if self is other or self.name != other.name:
            return False
        if self.id and self.id == other.id:
            return True
        if self.event is not None and self.event == other.event:
            return False
        if bool(self.id) != bool(other.id):  # a server that gives ids gives each new call one
            return True
        return self.index == other.index or None in (self.index, other.index)


def assemble(drafts: Sequence[Draft], *, limited: bool) -> dict[Draft, ToolCall]:
    """The reply's calls, by the draft that stands for each. `limited`: the token limit ended it."""
    drafts = [draft for draft in drafts if draft.name or any(draft.pieces)]
    ids = [draft.id for draft in drafts if draft.id]
    indexes = {draft.index for draft in drafts} - {None}
    all_distinct = len(indexes) == len(drafts) and (not ids or len(set(ids)) == len(drafts))
    if not all_distinct:
        drafts = _join_unfinished(drafts)
    texts = {draft: arguments.join(draft.pieces, limited=limited) for draft in drafts}
    values = {draft: arguments.as_object(text.strip() or "{}") for draft, text in texts.items()}
    stray = not all(draft.name for draft in drafts)
    broken = None in values.values()
    calls = {}
    kept = drafts if all_distinct else _without_repeats(values)
    outgrown = set() if all_distinct else _outgrown(kept, texts)
    for draft in kept:
        text = texts[draft]
        # Empty arguments are whole only if the real ones cannot have been cut off or gone astray.
        in_doubt = stray or (limited and draft is drafts[-1])
        if not text.strip():
            in_doubt = in_doubt or limited or broken
        if draft.incomplete or draft in outgrown or (values[draft] == {} and in_doubt):
            text = arguments.cut_short(text)
        calls[draft] = ToolCall(draft.id, draft.name, text)
    return calls


def _join_unfinished(drafts: Sequence[Draft]) -> list[Draft]:
    """What follows unfinished arguments may be their rest, or a new start, but no further call."""
    kept: list[Draft] = []
    unfinished: list[Draft] = []
    for draft in drafts:
        if earlier := next(filter(draft.may_repeat, unfinished), None):
            unfinished.remove(earlier)
            earlier.pieces += draft.pieces
            earlier.extra |= draft.extra
            earlier.incomplete = draft.incomplete
            draft = earlier
        else:
            kept.append(draft)
        if "".join(draft.pieces).strip() and not draft.is_whole():
            unfinished.append(draft)
    return kept


def _without_repeats(values: dict[Draft, Json | None]) -> list[Draft]:
    """Of drafts that may be one call, only the first with the fullest arguments is kept."""
    with suppress(RecursionError):  # the engine refuses arguments that are so deep
        values = {draft: arguments.respelled(value) for draft, value in values.items()}
    kept = dict(values)
    for draft, value in reversed(values.items()):
        if value is None:
            continue
        for other, theirs in kept.items():
            if draft.may_repeat(other) and (
                not value if theirs is None else arguments.includes(theirs, value)
            ):
                other.extra = draft.extra | other.extra
                del kept[draft]
                break
    return list(kept)


def _outgrown(drafts: list[Draft], texts: dict[Draft, str]) -> set[Draft]:
    """Drafts whose arguments may be only the start of a later draft's, as 5 is of 50."""
    return {
        draft
        for draft, later in combinations(drafts, 2)
        if draft.id == later.id
        and draft.may_repeat(later)
        and arguments.goes_on_from(texts[later], texts[draft])
    }
