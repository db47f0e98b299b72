"""Makes a checkpoint's records into a run again: over its own run, or as a fork (K2, K4).

A restore takes the conversation back, but not the world. So what the run has spent stays spent,
and a call that may have acted since the checkpoint counts as one whose outcome is unknown.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from safepoint._engine import fold, ledger, recording, resumables
from safepoint._engine.activation import Recorder
from safepoint._engine.inputs import Now
from safepoint._engine.ledger import Ledger
from safepoint._engine.state import ROOT, Call, State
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
    earlier: tuple[str, ...] = ()  # its arguments before each edit
    is_resumable: bool = False
    outcome: call.Outcome | None = None  # of its call, if that has ended


_VOID = (call.Outcome.FAILED, call.Outcome.DENIED, call.Outcome.NOT_RUN)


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
    """One from before a run's first message is the exception, and ends as a restore does."""
    if not draft.checkpoint.transcript.root.messages and draft.saved[-1]["k"] != "restored":
        raise Refused("this checkpoint has no messages, so there is nothing to restore")


def seal(
    draft: Draft,
    spent: Iterable[Any] = (),
    unknown: Iterable[Any] = (),
    kept: Record | None = None,
    void: Sequence[str] = (),
) -> None:
    run, guarded = draft.run, list(unknown)
    if run.state.format < records.FORMAT and len({key for *_, key in guarded}) < len(guarded):
        recording.add(run, records.upgrade())  # format 1 has one set of arguments for a key
    recording.add(run, records.restored(run.now.wall, draft.salt, list(spent), guarded, kept, void))


def reopen(draft: Draft) -> None:
    """The questions are about to change, so the last end no longer says why the run stands."""
    if draft.run.state.status not in lifecycle.ACTIVE:
        recording.add(draft.run, draft.checkpoint.transcript.begin | {"t": draft.run.now.wall})


def fork(draft: Draft) -> None:
    """Leave nothing that was allowed, or under way, in the run that it came from."""
    state = draft.run.state
    if state.questions or state.parked:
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
    earlier: list[Attempt] = []
    for life, shared in since(draft.saved, lives):
        for each in attempts_in(life):
            (attempts if each.position >= shared else earlier).append(each)
        if not rewind and any(is_new_message(draft, kept, record) for record in life[shared:]):
            raise _would_forget(run_id, "accepted a message")
    if attempts and not rewind:
        raise _would_forget(run_id, f"started a call to {attempts[0].request.name!r}")
    carry_over(draft, present.state, attempts, earlier, spent_since(draft, present))


def carry_over(
    draft: Draft, present: State, attempts: list[Attempt], earlier: list[Attempt], spent: list[Any]
) -> None:
    """End the draft with what has happened since. The `earlier` attempts are in the checkpoint."""
    unknown = guards_since(draft, present, attempts)
    cast_doubt(draft, attempts)
    calls = (each for one in draft.run.state.conversations.values() for each in one.open_calls())
    in_use = {*(key for *_, key in unknown), *(each.key for each in calls)}
    void = [key for key in void_keys(present, attempts, earlier) if key in in_use]
    seal(draft, spent, unknown, resumables.kept(present), void)


def void_keys(present: State, attempts: list[Attempt], earlier: list[Attempt]) -> list[str]:
    """Those under which every call came to nothing, if another call of that tool may have acted."""
    made = [*attempts, *(each for each in earlier if each.outcome is not None)]
    guarded = {guard.key: guard.name for guard in present.guards.values()}
    names = {each.key: each.request.name for each in made} | guarded
    acted = {*guarded, *(each.key for each in made if each.outcome not in _VOID)} - present.void
    tools = {names[key] for key in acted}
    return [key for key, name in names.items() if key not in acted and name in tools]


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
    found: dict[int, tuple[Attempt, Call]] = {}
    marked_at: dict[tuple[int, int, str | None], int] = {}
    for position, record in enumerate(life):
        fold.apply(state, record)
        number, index = record.get("n", ROOT), record.get("i", 0)
        is_a_step = record["k"] == "step"  # it counts as a started call (D1)
        event, name = (record["event"], record["name"]) if is_a_step else (record["k"], None)
        if event == "start":
            marked_at[number, index, name] = position
            if "read_only" not in record:
                of = state.conversations[number].calls[index]
                made = Attempt(position, number, of.request, of.key, of.earlier, of.is_resumable)
                found[position] = made, of
        elif event == "withdraw":
            found.pop(marked_at[number, index, name], None)
    return [
        made._replace(outcome=of.state.outcome if of.state.phase is call.Phase.DONE else None)
        for made, of in found.values()
    ]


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
    sets = [(g.name, each, g.key) for g in carried for each in (g.arguments, *g.earlier)]
    known = {guard.key for guard in carried}
    for _, _, request, key, earlier, *_ in attempts:
        if earlier or key not in known:
            sets += ((request.name, each, key) for each in (request.arguments, *earlier))
        known.add(key)
    return [list(each) for each in dict.fromkeys(sets)]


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
    latest = {_as_asked(each.conversation, each): each for each in attempts}
    for conversation in draft.run.state.conversations.values():
        for open_call in conversation.open_calls():
            number, index = conversation.number, open_call.index
            made = latest.get(_as_asked(number, open_call))
            if made is None or open_call.state.phase in (call.Phase.MARKED, call.Phase.RUNNING):
                continue
            if open_call.question is not None:
                reopen(draft)
                recording.add(draft.run, records.answer(number, index))
            elif open_call.awaits:
                reopen(draft)
                recording.add(draft.run, records.unpark(number, index))
            if made.request != open_call.request:  # what was approved is the edited call
                edit = records.policy(number, index, made.request.arguments, None)
                recording.add(draft.run, edit)
            # The attempt was allowed when it was made, so its mark has to pass whatever
            # came before.
            mark = records.start(number, index, True, False, made.key, made.is_resumable)
            recording.add(draft.run, mark)
            recording.add(draft.run, records.abort(number, index))


def _as_asked(number: int, of: Call | Attempt) -> tuple[int, str, str, str]:
    """The call as the model made it, whatever edits have come since."""
    return number, of.request.id, of.request.name, (*of.earlier, of.request.arguments)[0]
