"""One process's way to the stored run: every method takes time, and a write may fail."""

from contextlib import suppress
from functools import partial

import trio

from safepoint._api.messages import read_body
from safepoint._errors import StoreError
from safepoint._verify.simulator.machinery import at_once
from safepoint._verify.simulator.world import Process
from safepoint.stores._protocol import Claim, Inbox, Letter, Snapshot, Watcher, Write, Written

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
        await self._travel()
        claim, snapshot = await self._disk.acquire(run_id, self._tell, create=create)
        self._process.claim, self._process.watcher = claim, watcher
        await self._travel()
        return claim, snapshot

    async def append(self, claim: Claim, write: Write) -> Written:
        world, process = self._world, self._process
        await self._travel()
        world.writes += 1
        fault = world.write_faults.pop(world.writes, None)
        if fault in (None, "write-unconfirmed"):
            written = self._commit(claim, write)
        elif fault == "write-lands-late":
            delay = world.random.choice(_DELAYS) * 2
            world.machinery.later(delay, partial(self._commit_if_still_valid, claim, write))
        await self._travel()
        if fault is None:
            return written
        world.struck[fault] += 1
        world.note(f"FAULT {fault}, at write {world.writes}")
        process.write_failed, process.offline = True, fault == "store-goes-away"
        process.cut_off()
        if process.offline:
            world.machinery.later(_LEASE, partial(world.end_lease, process))
        raise self._error(fault)

    async def release(self, claim: Claim) -> None:
        await self._travel()
        await self._disk.release(claim)
        await self._travel()

    async def read(self, run_id: str, *, after: int = 0) -> Snapshot:
        await self._travel()
        snapshot = await self._disk.read(run_id, after=after)
        await self._travel()
        return snapshot

    async def post(self, run_id: str, letter: Letter) -> bool:
        await self._travel()
        reaches = await self._disk.post(run_id, letter)
        accepted, text = self._world.accepted[letter.queue], read_body(letter)["text"]
        if text not in accepted:
            accepted.append(text)
            self._world.note(f"{self._process.name} sends {text!r}")
        await self._travel()
        return reaches

    async def _travel(self) -> None:
        await trio.sleep(self._world.random.choice(_DELAYS))
        if self._process.dead or self._process.offline:
            raise self._error("the store is out of reach")

    def _error(self, text: str) -> StoreError:
        self._process.errors.append(error := StoreError(text))
        return error

    def _commit(self, claim: Claim, write: Write) -> Written:
        written = at_once(self._disk.append(claim, write))
        verb = "saves" if written.accepted else "is declined"
        self._world.note((f"{self._process.name} {verb}", write.entry))
        if written.accepted and write.status == "completed":
            waiting = at_once(self._world.outsider.waiting(claim.run_id))
            self._world.demand(not waiting, "completing finds the inbox empty", waiting)
        return written

    def _commit_if_still_valid(self, claim: Claim, write: Write) -> None:
        with suppress(StoreError):
            self._commit(claim, write)

    def _tell(self, news: Inbox | None) -> None:
        watcher, world = self._process.watcher, self._world
        assert watcher is not None
        if world.news_delay:
            world.machinery.later(world.news_delay, partial(watcher, news))
        else:
            watcher(news)
