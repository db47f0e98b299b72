"""The store checker's tests of claims and fencing."""

from typing import Any

from safepoint._errors import OwnershipLost, RunBusy, RunExists, UnknownRun
from safepoint.stores import Claim, Store, Write
from safepoint.testing._store_probe import (
    Owner,
    check,
    contents,
    expect,
    expect_error,
    ids,
    message,
    start,
    together,
    waiting,
)


class OwnershipChecks:
    @check
    @staticmethod
    async def test_a_run_has_one_owner(store: Store, other: Store) -> None:
        owner = await Owner(store, "run").acquire(create=True)
        await expect_error(RunBusy, Owner(other, "run").acquire(create=True), "a second start")
        await owner.write(status="running")
        for rival in (store, other):
            for create in (False, True):
                await expect_error(
                    RunBusy, Owner(rival, "run").acquire(create=create), "it is held"
                )
        await owner.release()
        await expect_error(RunExists, Owner(other, "run").acquire(create=True), "the id is taken")
        for run_id, create in (("run", False), ("new", True)):
            rivals = [Owner(rival, run_id).acquire(create=create) for rival in (store, other) * 8]
            kinds = [type(result) for result in await together(*rivals)]
            expect((kinds.count(Owner), kinds.count(RunBusy)), (1, 15), "one of many rivals wins")

    @check
    @staticmethod
    async def test_an_old_claim_is_fenced_off(store: Store, other: Store) -> None:
        old = await start(store)
        await old.release()
        await expect_error(OwnershipLost, old.write(), "a released claim writes nothing")
        for taker in (other, store):
            new = await Owner(taker, "run").acquire()
            expect(new.claim.token > old.claim.token, True, "each claim has a higher token")
            old.position = new.position
            await expect_error(OwnershipLost, old.write(), "an old claim writes nothing")
            await expect_error(OwnershipLost, old.store.delete(old.claim), "nor can it delete")
            await old.release()
            expect((await store.read("run")).info.owner, new.claim.token, "nor can it release")
            await new.write()
            await new.release()
            old = new
        await store.release(Claim("unknown", 1))
        expect((await other.read("run")).info.length, 3, "only owners wrote")

    @check
    @staticmethod
    async def test_delete_removes_the_run_and_its_inbox(store: Store, other: Store) -> None:
        old, kept = await start(store), await start(store, "kept")
        await old.release()
        await old.acquire()
        await together(*(store.post(run, message(i)) for run in ("run", "kept") for i in "ab"))
        await old.write(take=["a"])
        await store.delete(old.claim)
        await expect_error(UnknownRun, other.read("run"), "a deleted run is unknown")
        await expect_error(OwnershipLost, old.write(), "delete releases the run")
        new = await start(other)
        expect(new.claim.token > old.claim.token, True, "a deleted run's tokens are not used again")
        await other.post("run", message("a"))
        expect(await waiting(store), ["a"], "the old inbox is forgotten")
        expect(list((await store.read("run")).entries), [b"first"], "the old journal is gone")
        expect(len(await waiting(store, kept.run_id) or ()), 2, "other runs stay")

    @check
    @staticmethod
    async def test_close_ends_claims_and_keeps_data(store: Store, other: Store) -> None:
        owner = await start(store)
        await store.post("run", message("a"))
        await store.post("run", owner.control("stop"))
        await store.save_checkpoint("saved", b"document")
        store.close()
        store.close()
        await owner.hears(None, "the watcher is told that the claim is lost")
        found = await other.read("run")
        expect((found.info.status, found.info.owner), ("running", None), "close frees claims")
        await expect_error(OwnershipLost, owner.write(), "the old claim stays lost")
        await owner.acquire()
        expect(list(owner.snapshot.entries), [b"first"], "a later use opens the store again")
        expect(ids(owner.snapshot.inbox), ["a"], "messages outlive their owner")
        expect(await store.load_checkpoint("saved"), b"document", "checkpoints stay")

    @check
    @staticmethod
    async def test_close_leaves_the_claims_of_others(store: Store, other: Store) -> None:
        owner = await start(store)
        if other is not store:
            await start(other, "second")
            other.close()
        found = await store.read("run")
        expect(found.info.owner, owner.claim.token, "close leaves another store object's claims")

    @check
    @staticmethod
    async def test_every_kind_of_write_is_fenced(store: Store, other: Store) -> None:
        old = await start(store)
        await store.post("run", message("a"))
        await old.release()
        kinds: list[dict[str, Any]] = [
            {"status": "completed"},
            {"status": "running"},
            {"take": ["a"]},
            {"take": ["gone"]},
            {"must_drain": True},
            {"put": [message("p")]},
            {"status": "completed", "take": ["a"], "must_drain": True, "put": [message("p")]},
        ]
        for taker in (None, other, store):
            new = None if taker is None else await Owner(taker, "run").acquire()
            before = contents(await other.read("run"))
            for options in kinds:
                rule = f"an old claim's write with {options}"
                await expect_error(OwnershipLost, old.write(**options), rule)
            astray = store.append(old.claim, Write(7, b"astray", old.stamp))
            await expect_error(OwnershipLost, astray, "an old claim's write at a wrong position")
            await expect_error(OwnershipLost, store.delete(old.claim), "an old claim's delete")
            expect(contents(await other.read("run")), before, "a fenced write changes nothing")
            if new is not None:
                await new.release()

    @check
    @staticmethod
    async def test_tokens_keep_rising_after_close(store: Store, other: Store) -> None:
        old = await start(store)
        store.close()
        other.close()
        new = await Owner(store, "run").acquire()
        expect(new.claim.token > old.claim.token, True, "each claim has a higher token")
        await expect_error(OwnershipLost, old.write(status="failed"), "a closed claim stays lost")
