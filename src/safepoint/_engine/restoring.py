"""Makes a checkpoint's records into a run again: over its own run, or as a fork (K2, K4).

A restore takes the conversation back, but not the world. So what the run has spent stays spent,
and a call that may have acted since the checkpoint counts as one whose outcome is unknown.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from safepoint._engine import fold, ledger, recording
from safepoint._engine.activation import Recorder
from safepoint._engine.inputs import Now
from safepoint._engine.ledger import Ledger
from safepoint._engine.state import ROOT, State
from safepoint._errors import Refused
from safepoint._journal import records
from safepoint._journal.records import Record
from safepoint._messages import ToolCall
from safepoint.machines import call, lifecycle, loop_events


class Attempt(NamedTuple):
    """A started call that is not read-only."""

    position: int  # of its "start" record
    conversation: int
    request: ToolCall
    key: str


class Draft:
    """A checkpoint's records, to which a restore or a fork adds its own."""

    def __init__(self, saved: list[Record], now: Now, salt: str) -> None:
        self.saved = saved
        self.salt = salt
        self.checkpoint = ledger.read(saved, "the checkpoint")
        self.run = Recorder(self.checkpoint.state, now)

    def all_records(self) -> list[Record]:
        return [records.restore(), *self.saved, *self.run.queued.records]


def check_not_empty(draft: Draft) -> None:
    if not draft.checkpoint.transcript.root.messages:
        raise Refused("this checkpoint has no messages, so there is nothing to restore")


def seal(draft: Draft, spent: Iterable[Any] = (), unknown: Iterable[Any] = ()) -> None:
    record = records.restored(draft.run.now.wall, draft.salt, list(spent), list(unknown))
    recording.add(draft.run, record)


def reopen(draft: Draft) -> None:
    """The questions are about to change, so the last end no longer says why the run stands."""
    if draft.run.state.status not in lifecycle.ACTIVE:
        recording.add(draft.run, draft.checkpoint.transcript.begin | {"t": draft.run.now.wall})


def fork(draft: Draft) -> None:
    """Leave nothing that was allowed, or under way, in the run that it came from."""
    state = draft.run.state
    if state.questions:
        reopen(draft)
    seal(draft)
    for conversation in state.conversations.values():
        recording.close_calls(draft.run, conversation)
    if state.loop is not None and state.loop.grant is not None:
        recording.add(draft.run, records.loop(loop_events.encode_event(loop_events.Revoke())))


def replace(
    draft: Draft, run_id: str, journal: Iterable[Record], kept: Collection[str], rewind: bool
) -> None:
    """Prepare the draft to replace the stored run. `kept` is the checkpoint's waiting messages."""
    lives = lives_of(journal)
    present = ledger.read(lives[-1], f"run {run_id!r}")
    attempts: list[Attempt] = []
    for life, shared in since(draft.saved, lives):
        attempts += (each for each in attempts_in(life) if each.position >= shared)
        if not rewind and any(is_new_message(draft, kept, record) for record in life[shared:]):
            raise _would_forget(run_id, "accepted a message")
    if attempts and not rewind:
        raise _would_forget(run_id, f"started a call to {attempts[0].request.name!r}")
    spent, unknown = spent_since(draft, present), guards_since(draft, present.state, attempts)
    cast_doubt(draft, attempts)
    seal(draft, spent, unknown)


def check_waiting(
    draft: Draft, run_id: str, waiting: Iterable[str], kept: Collection[str], rewind: bool
) -> None:
    """A restore drops the waiting messages that its checkpoint does not know."""
    if not rewind and not all(_knows(draft, kept, letter_id) for letter_id in waiting):
        raise _would_forget(run_id, "accepted a message")


def _would_forget(run_id: str, what: str) -> Refused:
    return Refused(
        f"run {run_id!r} has {what} since this checkpoint; fork the checkpoint instead, "
        "or rewind to go back all the same"
    )


def lives_of(journal: Iterable[Record]) -> list[list[Record]]:
    """A journal, cut at each "restore". The last part alone makes the run's state."""
    lives: list[list[Record]] = [[]]
    for record in journal:
        if record.get("k") == "restore":
            lives.append([])
        else:
            lives[-1].append(record)
    return [life for life in lives if life] or [[]]


def since(saved: list[Record], lives: list[list[Record]]) -> Iterator[tuple[list[Record], int]]:
    """Each life that may hold something later than `saved`, and how many records they share."""
    born: dict[str, int] = {}
    for number, life in enumerate(lives):
        for record in life:
            if record["k"] == "restored":
                born.setdefault(record["salt"], number)
    # The lives before the checkpoint's own were accounted for when that one began.
    first = max((born.get(r["salt"], 0) for r in saved if r["k"] == "restored"), default=0)
    for life in lives[first:]:
        pairs = enumerate(zip(life, saved, strict=False))
        shortest = min(len(life), len(saved))
        yield life, next((position for position, (a, b) in pairs if a != b), shortest)


def attempts_in(life: list[Record]) -> list[Attempt]:
    state = State()
    found: dict[int, Attempt] = {}
    marked_at: dict[tuple[int, int], int] = {}
    for position, record in enumerate(life):
        fold.apply(state, record)
        number, index = record.get("n", ROOT), record.get("i", 0)
        if record["k"] == "start":
            marked_at[number, index] = position
            if "read_only" not in record:
                marked = state.conversations[number].calls[index]
                found[position] = Attempt(position, number, marked.request, marked.key)
        elif record["k"] == "withdraw":
            found.pop(marked_at[number, index], None)
    return list(found.values())


def is_new_message(draft: Draft, kept: Collection[str], record: Record) -> bool:
    if record["k"] == "loop":  # the host's start carries its prompt
        return bool(record["event"].get("sender") == "host")
    if record["k"] not in ("user", "custom"):
        return False
    return not _knows(draft, kept, record["id"]) if "id" in record else record["via"] == "prompt"


def _knows(draft: Draft, kept: Collection[str], letter_id: str) -> bool:
    return letter_id in kept or letter_id in draft.run.state.delivered


def guards_since(draft: Draft, present: State, attempts: list[Attempt]) -> list[list[str]]:
    """What may have acted, and is not in the checkpoint. Its own guards follow from its records."""
    own_keys = {each.key for each in attempts_in(draft.saved)}
    carried = [guard for guard in present.guards.values() if guard.key not in own_keys]
    by_key = {guard.key: [guard.name, guard.arguments, guard.key] for guard in carried}
    for each in attempts:
        by_key.setdefault(each.key, [each.request.name, each.request.arguments, each.key])
    return list(by_key.values())


def spent_since(draft: Draft, present: Ledger) -> list[Any]:
    forgotten = _spending(present) - _spending(draft.checkpoint)
    return [json.loads(entry) for entry in forgotten.elements()]


def _spending(of: Ledger) -> Counter[str]:
    entries = (
        [*each.model, each.counts, each.estimated, *filter(None, [each.billing])]
        for each in of.transcript.root.spent
    )
    return Counter(json.dumps(entry, sort_keys=True) for entry in entries)


def cast_doubt(draft: Draft, attempts: list[Attempt]) -> None:
    """An open call that has started since gets that attempt, so its approval is spent (A3)."""
    keys = {(each.conversation, each.request): each.key for each in attempts}
    for conversation in draft.run.state.conversations.values():
        for open_call in conversation.open_calls():
            number, index = conversation.number, open_call.index
            key = keys.get((number, open_call.request))
            if key is None or open_call.state.phase is call.Phase.MARKED:
                continue
            if open_call.question is not None:
                reopen(draft)
                recording.add(draft.run, records.answer(number, index))
            # The attempt was allowed when it was made, so its mark has to pass whatever
            # came before.
            recording.add(draft.run, records.start(number, index, True, False, key))
            recording.add(draft.run, records.abort(number, index))
