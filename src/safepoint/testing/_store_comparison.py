"""Makes the same seeded calls on a store and on a `MemoryStore`, and compares the answers.

The other tests take the clauses one at a time; this one finds faults that need a combination.
Tokens, stamps and times are each store's own, so only how they relate is compared.
"""

import random
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Literal

from safepoint._errors import OwnershipLost, RunBusy, RunExists, StoreError, UnknownRun
from safepoint.stores import Claim, Inbox, Letter, MemoryStore, Store, Write
from safepoint.testing._store_probe import expect

_CALLS = 300
_RUN = "run"
_IDS = "abcdefgh"
_STATUSES = (None, None, "running", "running", "finalizing", "suspended", "completed")
_QUEUES: tuple[Literal["steer", "follow_up"], ...] = ("steer", "follow_up")
_REFUSALS = (OwnershipLost, RunBusy, RunExists, UnknownRun, StoreError)


class _Side:
    """One of the two storages. A claim is named by its place among those that were granted."""

    def __init__(self, *stores: Store) -> None:
        self._stores = stores
        self._claims: list[tuple[Store, Claim]] = []
        self._stamp = -1
        self._letters: list[object] | None = None

    async def acquire(self, through: int, create: bool) -> object:
        store = self._stores[through]
        claim, snapshot = await store.acquire(_RUN, lambda inbox: None, create=create)
        if snapshot.entries:
            expect(claim.token > self._claims[-1][1].token, True, "each claim has a higher token")
        self._claims.append((store, claim))
        return list(snapshot.entries), self._shown(snapshot.inbox)

    async def append(self, place: int, write: Write, is_current: bool) -> object:
        store, claim = self._claims[place]
        stamp = self._stamp if is_current else self._stamp - 1
        options = (write.status, write.take, write.must_drain, write.put)
        written = await store.append(claim, Write(write.position, write.entry, stamp, *options))
        if write.position == 0:  # the stamp of a run that does not exist cannot be read
            return written.accepted
        return written.accepted, written.inbox and self._shown(written.inbox)

    async def release(self, place: int) -> None:
        store, claim = self._claims[place]
        await store.release(claim)

    async def delete(self, place: int) -> None:
        store, claim = self._claims[place]
        await store.delete(claim)

    async def post(self, through: int, letter: Letter, place: int) -> bool:
        if letter.queue == "control":
            letter = Letter(letter.id, "control", letter.body, self._claims[place][1].token)
        return await self._stores[through].post(_RUN, letter)

    async def withdraw(self, through: int, letter_id: str) -> bool:
        return await self._stores[through].withdraw(_RUN, letter_id)

    async def read(self, through: int) -> object:
        before, self._letters = self._letters, None
        found = await self._stores[through].read(_RUN)
        self._letters = self._shown(found.inbox)
        if before is not None:
            least = self._stamp + (self._letters != before)
            expect(found.inbox.stamp >= least, True, "the stamp rises with every change")
        self._stamp = found.inbox.stamp
        owner = found.info.owner
        is_owned = None if owner is None else owner == self._claims[-1][1].token
        return list(found.entries), found.info.length, found.info.status, is_owned, self._letters

    def _shown(self, inbox: Inbox) -> list[object]:
        return [(letter.id, letter.queue, letter.body) for letter in inbox.letters]


async def compare_with_memory(store: Store, other: Store) -> None:
    dice, memory = random.Random(0), MemoryStore()
    tested, reference = _Side(store, other), _Side(memory, memory)
    claims = 0
    for number in range(_CALLS):
        name, arguments = await _choose(dice, memory, claims, number)
        wanted = await _outcome(partial(getattr(reference, name), *arguments))
        found = await _outcome(partial(getattr(tested, name), *arguments))
        expect(found, wanted, f"call {number}, {name}{arguments}")
        claims += name == "acquire" and isinstance(wanted, tuple)
        wanted = await _outcome(partial(reference.read, number % 2))
        found = await _outcome(partial(tested.read, number % 2))
        expect(found, wanted, f"the run after call {number}, {name}{arguments}")


async def _outcome(call: Callable[[], Awaitable[object]]) -> object:
    try:
        return await call()
    except _REFUSALS as error:
        return next(kind.__name__ for kind in _REFUSALS if isinstance(error, kind))


async def _choose(
    dice: random.Random, memory: MemoryStore, claims: int, number: int
) -> tuple[str, tuple[object, ...]]:
    """The name of a method of `_Side`, and its arguments."""
    length, is_owned, waiting = 0, True, []
    if await memory.runs():
        run = await memory.read(_RUN)
        length, is_owned = run.info.length, run.info.owner is not None
        waiting = [letter.id for letter in run.inbox.letters]
    through, body = dice.randrange(2), b"%d" % number
    if not claims or dice.random() < (0.05 if is_owned and length else 0.4):
        return "acquire", (through, dice.random() < (0.2 if length else 0.8))
    place = claims - 1 if dice.random() < 0.8 else dice.randrange(claims)
    name = dice.choices(("append", "post", "withdraw", "release", "delete"), (9, 6, 2, 2, 0.5))[0]
    if name == "append":
        write = _random_write(dice, length, waiting, body)
        return name, (place, write, dice.random() < 0.7)
    if name == "post" and dice.random() < 0.3:
        return name, (through, Letter(f"control {number}", "control", body), place)
    if name == "post":
        letter_id = dice.choice((dice.choice(_IDS), str(number)))
        return name, (through, Letter(letter_id, dice.choice(_QUEUES), body), place)
    if name == "withdraw":
        return name, (through, dice.choice([*waiting, dice.choice(_IDS)]))
    return name, (place,)


def _random_write(dice: random.Random, length: int, waiting: list[str], entry: bytes) -> Write:
    write = Write(length, entry, 0, dice.choice(_STATUSES) if length else "running")
    take = [letter_id for letter_id in waiting if dice.random() < 0.4]
    write.take = take
    absent = [letter_id for letter_id in _IDS if letter_id not in waiting]
    if absent and dice.random() < 0.25:
        write.put = [Letter(dice.choice(absent), dice.choice(_QUEUES), entry)]
    if dice.random() < 0.1:
        write.position += 1
        return write
    write.must_drain = dice.random() < 0.3
    if absent and dice.random() < 0.1:
        take.append(dice.choice(absent))
    return write
