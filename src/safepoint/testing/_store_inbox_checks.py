"""The store checker's tests of letters and watchers."""

import anyio

from safepoint._errors import Refused
from safepoint.machines.inbox import MAX_BYTES, MAX_WAITING
from safepoint.stores import Letter, Store
from safepoint.testing._store_probe import (
    Owner,
    check,
    expect,
    expect_error,
    ids,
    message,
    start,
    together,
    waiting,
)


class InboxChecks:
    @check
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

    @check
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

    @check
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
            await other.post("run", Letter(letter_id, "follow_up", b"again"))
        after = (await store.read("run")).inbox
        expect((after.stamp, list(after.letters)), (before.stamp, [message("c")]), "a repeated id")
        await start(store, "second")
        await store.post("second", message("a"))
        expect(await waiting(store, "second"), ["a"], "each run has ids of its own")

    @check
    @staticmethod
    async def test_only_a_waiting_letter_can_be_withdrawn(store: Store, other: Store) -> None:
        owner = await start(store)
        await together(*(store.post("run", message(i)) for i in "ab"))
        await owner.write(take=["a"])
        answers = [await other.withdraw("run", i) for i in "abbc"]
        expect(answers, [False, True, False, False], "withdraw says whether the letter waited")
        await other.post("run", message("c"))
        expect(await waiting(store), ["c"], "withdrawing an unknown id changes nothing")

    @check
    @staticmethod
    async def test_a_declined_write_changes_nothing(store: Store, other: Store) -> None:
        owner = await start(store)
        for letter in (message("a"), message("b"), Letter("c", "follow_up", b"")):
            await other.post("run", letter)
        await other.withdraw("run", "b")
        before = await other.read("run")
        gone = [(take, False) for take in (["a", "b"], ["b", "a"], ["x"])]
        for take, drain in (*gone, (["a"], True), ([], True)):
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

    @check
    @staticmethod
    async def test_a_write_brings_the_inbox_if_it_has_changed(store: Store, other: Store) -> None:
        owner = await start(store)
        await other.post("run", message("a"))
        expect(ids((await owner.write()).inbox), ["a"], "a write under an old stamp")
        expect((await owner.write()).inbox, None, "a write under the present stamp")

    @check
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

    @check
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

    @check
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

    @check
    @staticmethod
    async def test_the_watcher_hears_of_each_change(store: Store, other: Store) -> None:
        owner = await start(store)
        rule = "the watcher is called before a change through the same store returns"
        await store.post("run", message("a"))
        expect([ids(inbox) for inbox in owner.heard[-1:]], [["a"]], rule)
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

    @check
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

    @check
    @staticmethod
    async def test_the_watcher_hears_of_its_own_run_and_claim(store: Store, other: Store) -> None:
        old = await start(store)
        await old.release()
        owner, neighbour = await Owner(store, "run").acquire(), await start(store, "neighbour")
        await old.release()
        await owner.write(put=[message("a"), message("b")])
        await owner.write(take=["a"])
        expect([ids(inbox) for inbox in owner.heard[-1:]], [["b"]], "the owner's own change")
        await other.post("run", message("c"))
        await owner.hears(["b", "c"], "a message from another store")
        heard, stored = owner.heard[-1], (await other.read("run")).inbox
        expect(
            heard and (heard.stamp, list(heard.letters)),
            (stored.stamp, list(stored.letters)),
            "it is given the whole inbox",
        )
        strays = [ids(inbox) for inbox in (*old.heard, *neighbour.heard) if ids(inbox)]
        expect(strays, [], "no other watcher is told")
