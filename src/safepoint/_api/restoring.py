"""Puts a checkpoint into a store in one write: over its own run, or as a fork (K2, K4).

A restore takes the conversation back, but not the world. So what the run has spent stays spent,
and a call that may have acted since the checkpoint counts as one whose outcome is unknown.
"""

import json
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

import anyio

from safepoint._api.checkpoint import Checkpoint, lives_of
from safepoint._engine.ledger import Ledger, MessageTypes, fold, records_in
from safepoint._errors import Refused, UnknownRun
from safepoint._journal import codec
from safepoint._runtime.conversation import Record, signature
from safepoint._runtime.draft import Draft
from safepoint.machines import call
from safepoint.stores._protocol import Claim, Letter, Snapshot, Store, Write


class Attempt(NamedTuple):
    """A started call that is not read-only."""

    position: int  # of its "start" record
    conversation: int
    call_id: str
    signature: tuple[str, str]
    key: str


@asynccontextmanager
async def owning(
    store: Store, run_id: str, *, create: bool = False
) -> AsyncIterator[tuple[Claim, Snapshot]]:
    """Own the run for a block that no cancel can cut in two."""
    with anyio.CancelScope(shield=True):
        claim, snapshot = await store.acquire(run_id, lambda news: None, create=create)
        try:
            yield claim, snapshot
        finally:
            await store.release(claim)


async def fork(store: Store, checkpoint: Checkpoint, run_id: str, types: MessageTypes) -> Ledger:
    draft = _draft_of(checkpoint, types)
    draft.seal_as_fork()
    return await _create(store, run_id, draft)


async def restore(
    store: Store, checkpoint: Checkpoint, rewind: bool, types: MessageTypes
) -> Ledger:
    draft = _draft_of(checkpoint, types)
    try:
        async with owning(store, checkpoint.run_id) as (claim, snapshot):
            return await _replace(store, claim, snapshot, draft, rewind)
    except UnknownRun:
        draft.seal()
        return await _create(store, checkpoint.run_id, draft)


def _draft_of(checkpoint: Checkpoint, types: MessageTypes) -> Draft:
    draft = Draft(*checkpoint._parts(), types)
    if not draft.ledger.root.messages:
        raise Refused("this checkpoint has no messages, so there is nothing to restore")
    return draft


def _write(draft: Draft, snapshot: Snapshot, stamp: int, take: Sequence[str]) -> Write:
    return Write(
        snapshot.info.length,
        codec.encode([{"k": "restore"}, *draft.records]),
        stamp,
        draft.ledger.status.value,
        take,
        must_drain=True,
        put=[Letter(one["id"], one["queue"], codec.encode(one["body"])) for one in draft.waiting],
    )


async def _create(store: Store, run_id: str, draft: Draft) -> Ledger:
    async with owning(store, run_id, create=True) as (claim, snapshot):
        await store.append(claim, _write(draft, snapshot, snapshot.inbox.stamp, ()))
    return draft.ledger


async def _replace(
    store: Store, claim: Claim, snapshot: Snapshot, draft: Draft, rewind: bool
) -> Ledger:
    run_id = claim.run_id
    lives = lives_of(records_in(snapshot.entries, run_id))
    present = fold(lives[-1], f"run {run_id!r}")
    known = {one["id"] for one in draft.waiting} | {r["id"] for r in draft.records if _is_mail(r)}
    attempts: list[Attempt] = []
    for life, shared in _since(draft.records, lives):
        attempts += (one for one in _attempts(life) if one.position >= shared)
        if not rewind and any(_is_new_message(record, known) for record in life[shared:]):
            raise _would_forget(run_id, "accepted a message")
    if attempts and not rewind:
        raise _would_forget(run_id, f"started a call to {attempts[0].signature[0]!r}")
    _carry_over(draft, present, attempts)
    inbox = snapshot.inbox
    while True:  # a write is declined only if a message came or went meanwhile
        waiting = [letter.id for letter in inbox.letters if letter.queue != "control"]
        if not rewind and not known.issuperset(waiting):
            raise _would_forget(run_id, "accepted a message")
        written = await store.append(claim, _write(draft, snapshot, inbox.stamp, waiting))
        if written.accepted:
            return draft.ledger
        inbox = written.inbox or inbox


def _would_forget(run_id: str, what: str) -> Refused:
    return Refused(
        f"run {run_id!r} has {what} since this checkpoint; fork the checkpoint instead, "
        "or rewind to go back all the same"
    )


def _since(records: list[Record], lives: list[list[Record]]) -> Iterator[tuple[list[Record], int]]:
    """Each life that may hold something later than `records`, and how many records they share."""
    born: dict[str, int] = {}
    for number, life in enumerate(lives):
        for record in life:
            if record["k"] == "restored":
                born.setdefault(record["salt"], number)
    # The lives before the checkpoint's own were accounted for when that one began.
    first = max((born.get(r["salt"], 0) for r in records if r["k"] == "restored"), default=0)
    for life in lives[first:]:
        pairs = enumerate(zip(life, records, strict=False))
        shortest = min(len(life), len(records))
        yield life, next((position for position, (a, b) in pairs if a != b), shortest)


def _attempts(records: list[Record]) -> list[Attempt]:
    ledger = Ledger()
    found: dict[int, Attempt] = {}
    marked_at: dict[tuple[int, int], int] = {}
    for position, record in enumerate(records):
        ledger.apply(record)
        place = (record.get("n", 0), record.get("i", 0))
        if record["k"] == "start":
            marked_at[place] = position
            if "read_only" not in record:
                one = ledger.conversations[place[0]].calls[place[1]]
                request = one.request
                found[position] = Attempt(
                    position, place[0], request.id, signature(request), one.key
                )
        elif record["k"] == "withdraw":
            found.pop(marked_at[place], None)
    return list(found.values())


def _is_mail(record: Record) -> bool:
    return record["k"] in ("user", "custom") and "id" in record


def _is_new_message(record: Record, known: set[str]) -> bool:
    if _is_mail(record):
        return record["id"] not in known
    if record["k"] == "loop":  # the host's start carries its prompt
        return bool(record["event"].get("sender") == "host")
    return bool(record["k"] == "user" and record["via"] == "prompt")


def _carry_over(draft: Draft, present: Ledger, attempts: list[Attempt]) -> None:
    own_keys = {one.key for one in _attempts(draft.records)}
    unknown = {equal: key for equal, key in present.unknown.items() if key not in own_keys}
    for one in attempts:
        unknown.setdefault(one.signature, one.key)
    _cast_doubt(draft, attempts)
    forgotten = _spending(present) - _spending(draft.ledger)
    draft.seal(
        spent=list(map(json.loads, forgotten.elements())),
        unknown=[[*equal, key] for equal, key in unknown.items()],
    )


def _spending(ledger: Ledger) -> Counter[str]:
    """Each model call, as the JSON of its entry in a `restored` record."""
    return Counter(
        json.dumps([*s.model, s.counts, s.estimated, *filter(None, [s.billing])], sort_keys=True)
        for s in ledger.root.subtree_spent()
    )


def _cast_doubt(draft: Draft, attempts: list[Attempt]) -> None:
    """An open call that has started since gets that attempt, so its approval is spent (A3)."""
    keys = {(one.conversation, one.call_id, one.signature): one.key for one in attempts}
    for talk in draft.ledger.conversations:
        for one in talk.open_calls():
            key = keys.get((talk.number, one.request.id, signature(one.request)))
            if key is None or one.state.phase is call.Phase.MARKED:
                continue
            scribe = draft.scribe(talk)
            if one.question is not None:
                draft.reopen()
                scribe.add({"k": "answer", "i": one.index})
            scribe.add({"k": "start", "i": one.index, "repeatable": True, "key": key})
            scribe.abort(one)
