"""One process's way to the stored run: every method takes time, and a write may fail."""

from contextlib import suppress
from functools import partial

import anyio

from safepoint import StoreError
from safepoint._journal import codec
from safepoint._verify.simulator.loop import at_once
from safepoint._verify.simulator.world import Process
from safepoint.stores import Claim, Inbox, Letter, Snapshot, Watcher, Write, Written

WRITE_FAULTS = ("write-fails", "write-unconfirmed", "write-lands-late", "store-goes-away")
_DELAYS = (0, 0, 0.001, 0.003)
_LEASE = 0.05


class FaultyStore:
    """The methods of `Store` that an activation and its host use."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._world = process.world
        self._disk = process.world.disk

    async def acquire(
        self, run_id: str, watcher: Watcher, *, create: bool = False
    ) -> tuple[Claim, Snapshot]:
        await self._delay()
        claim, snapshot = await self._disk.acquire(run_id, self._tell, create=create)
        self._process.claim, self._process.watcher = claim, watcher
        self._process.first = self._process.length = snapshot.info.length
        try:
            await self._delay()
        except anyio.get_cancelled_exc_class():  # the caller never gets the claim to release
            await self._disk.release(claim)
            raise
        return claim, snapshot

    async def append(self, claim: Claim, write: Write) -> Written:
        world, process = self._world, self._process
        process.last_write, process.write_in_doubt = (write.position, write.entry), write.position
        await self._delay()
        world.writes += 1
        fault = world.write_faults.pop(world.writes, None)
        if fault in (None, "write-unconfirmed"):
            written = self._commit(claim, write)
        elif fault == "write-lands-late":
            delay = world.random.choice(_DELAYS) * 2
            world.loop.later(delay, partial(self._commit_if_still_valid, claim, write))
        await self._delay()
        if fault is None:
            process.write_in_doubt = None
            return written
        world.struck[fault] += 1
        world.note(f"FAULT {fault}, at write {world.writes}")
        process.write_failed, process.offline = True, fault == "store-goes-away"
        process.cut_off()
        if process.offline:
            world.loop.later(_LEASE, partial(world.end_lease, process))
        raise process.inject(StoreError(fault))

    async def release(self, claim: Claim) -> None:
        await self._delay()
        await self._disk.release(claim)
        await self._delay()

    async def read(self, run_id: str, *, after: int = 0) -> Snapshot:
        await self._delay()
        snapshot = await self._disk.read(run_id, after=after)
        await self._delay()
        if after == self._process.write_in_doubt and snapshot.entries:
            self._process.write_in_doubt = None
        return snapshot

    async def post(self, run_id: str, letter: Letter) -> bool:
        await self._delay()
        reaches = await self._disk.post(run_id, letter)
        accepted = self._world.accepted[letter.queue]
        text = codec.decode(letter.body, "a letter")["text"]
        if text not in accepted:
            accepted.append(text)
            self._world.note(f"{self._process.name} sends {text!r}")
        await self._delay()
        return reaches

    async def withdraw(self, run_id: str, letter_id: str) -> bool:
        await self._delay()
        removed = await self._disk.withdraw(run_id, letter_id)
        await self._delay()
        return removed

    async def _delay(self) -> None:
        await anyio.sleep(self._world.random.choice(_DELAYS))
        if self._process.dead or self._process.offline:
            raise self._process.inject(StoreError("the store is out of reach"))

    def _commit(self, claim: Claim, write: Write) -> Written:
        written = at_once(self._disk.append(claim, write))
        if written.accepted:
            self._process.length = write.position + 1
        verb = "saves" if written.accepted else "is declined"
        self._world.note((f"{self._process.name} {verb}", write.entry))
        if written.accepted and write.status == "completed":
            waiting = at_once(self._world.outsider.waiting(claim.run_id))
            self._world.demand(not waiting, "completing finds the inbox empty", waiting)
        return written

    def _commit_if_still_valid(self, claim: Claim, write: Write) -> None:
        with suppress(StoreError):
            self._commit(claim, write)

    def _tell(self, inbox: Inbox | None) -> None:
        watcher, world = self._process.watcher, self._world
        assert watcher is not None
        if world.notice_delay:
            world.loop.later(world.notice_delay, partial(watcher, inbox))
        else:
            watcher(inbox)
