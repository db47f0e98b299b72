"""The store protocol as tests, for any store."""

import time
from collections.abc import Awaitable, Callable
from importlib.util import find_spec
from typing import Any

import anyio

from safepoint._errors import OwnershipLost, Refused, RunBusy, RunExists, StoreError, UnknownRun
from safepoint.machines.inbox import MAX_BYTES, MAX_WAITING
from safepoint.stores import Claim, Letter, Store, Write, Written
from safepoint.testing._store_probe import (
    Owner,
    expect,
    expect_error,
    ids,
    message,
    start,
    together,
    waiting,
)

_ODD_TEXT = (
    *("", " ", "a", "A", "a\0", "a\0b", "\ud800", "\ud83d\ude00", "\U0001f600", "\xe9", "e\u0301"),
    *("'; DROP TABLE runs; --", '"%s\\', "../..", "1", "01", "".join(map(chr, range(1, 4000)))),
)


def _check(
    body: Callable[[Store, Store], Awaitable[None]],
) -> Callable[["StoreChecker", str], None]:
    """Make a test of a coroutine function that takes two store objects on the same storage."""

    async def bounded(store: Store, other: Store) -> None:
        with anyio.fail_after(120):
            await body(store, other)

    def test(self: "StoreChecker", store_backend: str) -> None:
        store, other = self.open_store(), self.open_store()
        try:
            anyio.run(bounded, store, other, backend=store_backend)
        finally:
            store.close()
            other.close()

    return test


class StoreChecker:
    """Subclass it as `TestSomething` in a pytest module, and write `open_store`.

    Every test runs on asyncio, and on trio if that is installed.
    """

    def open_store(self) -> Store:
        """Open this test's storage, which starts empty. Each call must reach the same storage."""
        raise NotImplementedError("a subclass of StoreChecker must define open_store")

    def pytest_generate_tests(self, metafunc: Any) -> None:
        if "store_backend" in metafunc.fixturenames:
            metafunc.parametrize("store_backend", ["asyncio", *["trio"] * bool(find_spec("trio"))])

    @_check
    @staticmethod
    async def test_a_run_exists_once_it_has_an_entry(store: Store, other: Store) -> None:
        rule = "a run with no entry is unknown"
        await expect_error(UnknownRun, Owner(store, "run").acquire(), rule)
        for claimed in (False, True):
            if claimed:
                owner = await Owner(store, "run").acquire(create=True)
            await expect_error(UnknownRun, other.read("run"), rule)
            await expect_error(UnknownRun, other.post("run", message("a")), rule)
            await expect_error(UnknownRun, other.withdraw("run", "a"), rule)
            expect(list(await other.runs()), [], rule)
        await owner.release()
        await expect_error(UnknownRun, Owner(other, "run").acquire(), rule)
        await start(other)
        expect((await store.read("run")).info.length, 1, "a run exists once it has an entry")

    @_check
    @staticmethod
    async def test_the_journal_keeps_bytes_in_order(store: Store, other: Store) -> None:
        entries = [b"first", b"", bytes(range(256)), b"first", b"x" * 3_000_000]
        owner = await start(store)
        for entry in entries[1:]:
            expect(await owner.write(entry), Written(True, None), "a plain write is accepted")
        for after in (0, 2, 5, 9):
            found = await other.read("run", after=after)
            expect(list(found.entries), entries[after:], "read skips the first `after` entries")
            expect(found.info.length, 5, "the length counts every entry")
        await owner.release()
        resumed = await Owner(other, "run").acquire()
        await resumed.write()
        expect(list(resumed.snapshot.entries), entries, "acquire gives the run as it was")
        expect(resumed.snapshot.info.owner, resumed.claim.token, "acquire shows the new owner")

    @_check
    @staticmethod
    async def test_a_write_must_name_the_next_position(store: Store, other: Store) -> None:
        owner = await start(store)
        for position in (0, 2):
            write = store.append(owner.claim, Write(position, b"astray", owner.stamp))
            await expect_error(StoreError, write, "any other position is an error")
        await owner.write(b"second")
        expect(list((await other.read("run")).entries), [b"first", b"second"], "it changes nothing")

    @_check
    @staticmethod
    async def test_runs_are_listed_by_their_last_status(store: Store, other: Store) -> None:
        before = time.time()
        a, b, c = [await start(store, run_id) for run_id in "abc"]
        await b.write(status="completed")
        await b.release()
        updated = (await other.read("a")).info.updated_at
        await a.write()
        runs = await other.runs()
        expect(
            [(run.run_id, run.status, run.length, run.owner) for run in runs],
            [
                ("b", "completed", 2, None),
                ("c", "running", 1, c.claim.token),
                ("a", "running", 2, a.claim.token),
            ],
            "runs lists every run, the most recently updated first",
        )
        expect(runs[2].updated_at, updated, "only a write with a status updates the time")
        expect(abs(updated - before) < 600, True, "the time is in seconds since the epoch")

    @_check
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

    @_check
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

    @_check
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

    @_check
    @staticmethod
    async def test_letters_wait_in_order_with_or_without_an_owner(
        store: Store, other: Store
    ) -> None:
        owner = await start(store)
        letters = [message("z", b"\0\xff"), Letter("a", "follow_up", b""), message("m")]
        stamps = [owner.stamp]
        for letter in letters:
            await other.post("run", letter)
            stamps.append((await store.read("run")).inbox.stamp)
            await owner.release()
        expect(stamps, sorted(set(stamps)), "the stamp rises with every change")
        await owner.acquire()
        expect(list(owner.snapshot.inbox.letters), letters, "letters wait, oldest first")

    @_check
    @staticmethod
    async def test_post_says_whether_an_activation_is_there(store: Store, other: Store) -> None:
        owner = await start(store)
        active = ("initializing", "running", "finalizing")
        for status in (*active, "suspended", "cancelled", "failed", "completed"):
            await owner.write(status=status)
            for letter in (message(status), message(status), owner.control(f"{status}!")):
                expect(await other.post("run", letter), status in active, f"a post while {status}")
        await owner.release()
        await owner.acquire()
        expect(await other.post("run", message("a")), False, "an owner alone is no activation")
        await owner.write(status="running")
        await owner.release()
        expect(await other.post("run", message("b")), False, "a status alone is no activation")
        expect(len(await waiting(store) or ()), 9, "every message is kept")

    @_check
    @staticmethod
    async def test_a_repeated_id_changes_nothing(store: Store, other: Store) -> None:
        owner = await start(store)
        await together(
            *(poster.post("run", message(i)) for poster in (store, other) for i in "abc")
        )
        await owner.write(take=["a"])
        await other.withdraw("run", "b")
        await owner.release()
        before = (await store.read("run")).inbox
        for letter_id in "abc":
            await other.post("run", message(letter_id, b"again"))
        after = (await store.read("run")).inbox
        expect((after.stamp, list(after.letters)), (before.stamp, [message("c")]), "a repeated id")
        await start(store, "second")
        await store.post("second", message("a"))
        expect(await waiting(store, "second"), ["a"], "each run has ids of its own")

    @_check
    @staticmethod
    async def test_only_a_waiting_letter_can_be_withdrawn(store: Store, other: Store) -> None:
        owner = await start(store)
        await together(*(store.post("run", message(i)) for i in "ab"))
        await owner.write(take=["a"])
        answers = [await other.withdraw("run", i) for i in "abbc"]
        expect(answers, [False, True, False, False], "withdraw says whether the letter waited")
        await other.post("run", message("c"))
        expect(await waiting(store), ["c"], "withdrawing an unknown id changes nothing")

    @_check
    @staticmethod
    async def test_a_declined_write_changes_nothing(store: Store, other: Store) -> None:
        owner = await start(store)
        for letter in (message("a"), message("b"), Letter("c", "follow_up", b"")):
            await other.post("run", letter)
        await other.withdraw("run", "b")
        before = await other.read("run")
        for take, drain in ((["a", "b"], False), (["x"], False), (["a"], True), ([], True)):
            written = await owner.write(
                take=take, must_drain=drain, status="completed", put=[message("p")]
            )
            expect(written.accepted, False, f"a write with take={take}, must_drain={drain}")
        after = await other.read("run")
        expect((after.info, ids(after.inbox)), (before.info, ["a", "c"]), "nothing has changed")
        expect(owner.stamp, before.inbox.stamp, "a declined write brings the inbox")
        await other.post("run", owner.control("stop"))
        written = await owner.write(take=["c", "a"], must_drain=True)
        expect((written.accepted, ids(written.inbox)), (True, ["stop"]), "only messages must drain")
        expect((await owner.write(take=["a"])).accepted, False, "a letter is taken once")

    @_check
    @staticmethod
    async def test_a_write_brings_the_inbox_if_it_has_changed(store: Store, other: Store) -> None:
        owner = await start(store)
        await other.post("run", message("a"))
        expect(ids((await owner.write()).inbox), ["a"], "a write under an old stamp")
        expect((await owner.write()).inbox, None, "a write under the present stamp")

    @_check
    @staticmethod
    async def test_put_brings_messages_back_under_old_ids(store: Store, other: Store) -> None:
        owner = await start(store)
        for letter_id in "abcd":
            await other.post("run", message(letter_id))
        await other.withdraw("run", "c")
        await owner.write(take=["a"])
        put = [message(letter_id, b"restored") for letter_id in "cxba"]
        written = await owner.write(take=["b", "d"], must_drain=True, put=put)
        expect(ids(written.inbox), list("cxba"), "put comes after take and must_drain")
        expect(list((await other.read("run")).inbox.letters), put, "put is saved")

    @_check
    @staticmethod
    async def test_a_control_letter_is_for_one_activation(store: Store, other: Store) -> None:
        owner = await start(store)
        first, late = owner.control("first"), owner.control("late")
        expect(await other.post("run", first), True, "it reaches the owner that it names")
        await other.post("run", message("a"))
        expect(list((await store.read("run")).inbox.letters), [first, message("a")], "it is kept")
        await owner.release()
        expect(await waiting(other), ["a"], "it is dropped when the activation is over")
        expect(await other.post("run", late), False, "it needs an owner")
        await owner.acquire()
        expect(await other.post("run", late), False, "it never reaches a later owner")
        expect(await other.post("run", Letter("x", "control", b"")), False, "it needs a token")
        expect([ids(owner.snapshot.inbox), await waiting(other)], [["a"]] * 2, "it is not kept")

    @_check
    @staticmethod
    async def test_the_inbox_is_bounded(store: Store, other: Store) -> None:
        owner = await start(store)
        too_large = message("large", bytes(MAX_BYTES + 1))
        await expect_error(Refused, other.post("run", too_large), "more than 1 MiB")
        await other.post("run", message("large", bytes(MAX_BYTES)))
        expect((await owner.write(take=["large"])).accepted, True, "a refused id can be used")
        await owner.write(put=[Letter(str(n), "follow_up", b"") for n in range(MAX_WAITING - 1)])
        await other.post("run", message("last"))
        await expect_error(Refused, other.post("run", message("over")), "more than 1,000 messages")
        await other.post("run", message("last"))
        expect(await other.post("run", owner.control("stop")), True, "a cancel is not locked out")
        await other.withdraw("run", "0")
        await other.post("run", message("over"))
        expect((await waiting(store) or [])[-3:], ["last", "stop", "over"], "room is used again")
        await owner.write(take=await waiting(store))
        results = await together(*(store.post("run", owner.control(f"c{n}")) for n in range(1001)))
        refused = sum(isinstance(result, Refused) for result in results)
        expect((results.count(True), refused), (1000, 1), "control letters are bounded too")

    @_check
    @staticmethod
    async def test_the_watcher_hears_of_each_change(store: Store, other: Store) -> None:
        owner = await start(store)
        rule = "the watcher is called before a change through the same store returns"
        await store.post("run", message("a"))
        expect([ids(news) for news in owner.heard[-1:]], [["a"]], rule)
        await store.withdraw("run", "a")
        expect(ids(owner.heard[-1]), [], rule)
        await other.post("run", owner.control("b"))
        await owner.hears(["b"], "a letter from another store")
        await other.withdraw("run", "b")
        await owner.hears([], "a withdrawal from another store")
        await owner.release()
        calls = len(owner.heard)
        await store.post("run", message("c"))
        expect(len(owner.heard), calls, "the watcher is not called after release")

    @_check
    @staticmethod
    async def test_racing_letters_are_delivered_once(store: Store, other: Store) -> None:
        owner = await start(store)
        sent, delivered, withdrawn = [str(n) for n in range(40)], [], []

        async def send(letter_id: str) -> None:
            await other.post("run", message(letter_id))
            await anyio.lowlevel.checkpoint()
            if int(letter_id) % 2 and await other.withdraw("run", letter_id):
                withdrawn.append(letter_id)

        async def deliver() -> None:
            for _ in range(10):
                take = await waiting(store) or []
                await anyio.lowlevel.checkpoint()
                if (await owner.write(take=take, must_drain=True)).accepted:
                    delivered.extend(take)

        expect(set(await together(deliver(), *map(send, sent))), {None}, "no call fails")
        left = await waiting(store) or []
        expect(sorted(delivered + withdrawn + left), sorted(sent), "each letter has one fate")

    @_check
    @staticmethod
    async def test_one_runs_failure_leaves_the_others_alone(store: Store, other: Store) -> None:
        owners = [await start(store, str(n)) for n in range(8)]
        owners[3].position = 7
        results = await together(*(owner.write(owner.run_id.encode()) for owner in owners))
        failed = [n for n, result in enumerate(results) if isinstance(result, Exception)]
        expect(failed, [3], "only the faulty write fails")
        for n in range(8):
            found = list((await other.read(str(n), after=1)).entries)
            expect(found, [] if n == 3 else [b"%d" % n], "each run has its own entries")

    @_check
    @staticmethod
    async def test_checkpoints_are_kept_by_name(store: Store, other: Store) -> None:
        expect(await store.load_checkpoint("b"), None, "an unknown name loads as None")
        expect(await store.delete_checkpoint("b"), False, "there is nothing to delete")
        expect(list(await store.checkpoints()), [], "there are no names yet")
        for name, document in (("b", b"old"), ("a", b""), ("b", b"\0new")):
            await store.save_checkpoint(name, document)
        expect(list(await other.checkpoints()), ["a", "b"], "the names are sorted")
        expect([await other.load_checkpoint(n) for n in "ab"], [b"", b"\0new"], "a save replaces")
        expect([await other.delete_checkpoint("a") for _ in "12"], [True, False], "delete")
        expect(list(await store.checkpoints()), ["b"], "delete removes one name")

    @_check
    @staticmethod
    async def test_ids_and_names_are_any_text(store: Store, other: Store) -> None:
        for number, text in enumerate(_ODD_TEXT):
            await start(store, text)
            await store.post("a" if number > 2 else text, message(text))
            await store.save_checkpoint(text, b"%d" % number)
        expect(sorted(run.run_id for run in await other.runs()), sorted(_ODD_TEXT), "run ids")
        expect(await waiting(other, "a"), list(_ODD_TEXT[2:]), "letter ids")
        expect(list(await other.checkpoints()), sorted(_ODD_TEXT), "checkpoint names")
        for number, text in enumerate(_ODD_TEXT):
            expect(await other.load_checkpoint(text), b"%d" % number, "checkpoint names")

    @_check
    @staticmethod
    async def test_close_ends_claims_and_keeps_data(store: Store, other: Store) -> None:
        owner = await start(store)
        await store.post("run", message("a"))
        await store.post("run", owner.control("stop"))
        store.close()
        store.close()
        await owner.hears(None, "the watcher is told that the claim is lost")
        found = await other.read("run")
        expect((found.info.status, found.info.owner), ("running", None), "close frees claims")
        await expect_error(OwnershipLost, owner.write(), "the old claim stays lost")
        await owner.acquire()
        expect(list(owner.snapshot.entries), [b"first"], "a later use opens the store again")
        expect(ids(owner.snapshot.inbox), ["a"], "messages outlive their owner")

    def test_a_store_serves_one_event_loop_after_another(self, store_backend: str) -> None:
        store = self.open_store()
        try:
            owner = anyio.run(start, store, backend=store_backend)
            anyio.run(owner.write)
            found = anyio.run(store.read, "run", backend=store_backend)
            expect(found.info.length, 2, "a claim outlives its event loop")
        finally:
            store.close()
