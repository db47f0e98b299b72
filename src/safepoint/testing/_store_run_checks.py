"""The store checker's tests of journals, listings, names and checkpoints."""

import time
from contextlib import suppress

import anyio

from safepoint._errors import StoreError, UnknownRun
from safepoint.stores import Store, Write, Written
from safepoint.testing._store_probe import (
    Owner,
    check,
    contents,
    expect,
    expect_error,
    message,
    start,
    together,
    waiting,
)

# Just past the usual limits of a column and of a page of rows.
_HUGE_ENTRY_BYTES = 2**24 + 1
_LONG_RUN = 1_025
_ODD_TEXT = (
    *("", " ", "a", "A", "a\0", "a\0b", "\ud800", "\ud83d\ude00", "\U0001f600", "\xe9", "e\u0301"),
    *("'; DROP TABLE runs; --", '"%s\\', "../..", "1", "01", "".join(map(chr, range(1, 4000)))),
)


class RunChecks:
    @check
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

    @check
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

    @check
    @staticmethod
    async def test_a_huge_entry_is_kept_whole_or_refused(store: Store, other: Store) -> None:
        owner, sizes = await start(store), [len(b"first")]
        with suppress(StoreError):
            await owner.write(b"x" * _HUGE_ENTRY_BYTES)
            sizes.append(_HUGE_ENTRY_BYTES)
        expect(list(map(len, (await other.read("run")).entries)), sizes, "no entry is cut")

    @check
    @staticmethod
    async def test_a_long_run_keeps_every_entry_and_id(store: Store, other: Store) -> None:
        owner = await start(store)
        await other.post("run", message("0"))
        for number in range(_LONG_RUN):
            await owner.write(take=[str(number)], put=[message(str(number + 1))])
        await owner.release()
        for letter_id in ("new", "0"):
            await other.post("run", message(letter_id))
        expect(await waiting(store), [str(_LONG_RUN), "new"], "the oldest id is still known")
        for found in (await other.read("run"), (await Owner(other, "run").acquire()).snapshot):
            expect(len(found.entries), _LONG_RUN + 1, "a snapshot has every entry")

    @check
    @staticmethod
    async def test_a_write_must_name_the_next_position(store: Store, other: Store) -> None:
        owner = await start(store)
        for position in (0, 2):
            write = store.append(owner.claim, Write(position, b"astray", owner.stamp))
            await expect_error(StoreError, write, "any other position is an error")
        await owner.write(b"second")
        expect(list((await other.read("run")).entries), [b"first", b"second"], "it changes nothing")

    @check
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

    @check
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

    @check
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

    @check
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

    @check
    @staticmethod
    async def test_only_an_accepted_status_moves_a_run_up(store: Store, other: Store) -> None:
        a, _ = await start(store, "a"), await start(store, "b")
        before = (await other.read("a")).info.updated_at
        await other.post("a", message("m"))
        await a.write(status="completed", must_drain=True)
        await other.withdraw("a", "m")
        await a.release()
        await a.acquire()
        expect((await other.read("a")).info.updated_at, before, "only a status updates the time")
        await a.write(status="running")
        expect([run.run_id for run in await other.runs()], ["a", "b"], "the same status counts")

    @check
    @staticmethod
    async def test_a_snapshot_is_of_one_instant(store: Store, other: Store) -> None:
        owner, count = await start(store), 20
        await owner.write(put=[message(str(n)) for n in range(count)])
        first = await other.read("run")
        before = contents(first)
        is_writing, statuses = True, ("running", "finalizing")

        async def write() -> None:
            nonlocal is_writing
            try:
                for number in range(count):
                    await anyio.lowlevel.checkpoint()
                    await owner.write(take=[str(number)], status=statuses[(number + 1) % 2])
            finally:
                is_writing = False

        async def read() -> None:
            while is_writing:
                found = await other.read("run")
                taken = count - len(found.inbox.letters)
                shown = (len(found.entries), found.info.length, found.info.status)
                expect(
                    shown, (taken + 2, taken + 2, statuses[taken % 2]), "a snapshot's parts agree"
                )
                await anyio.lowlevel.checkpoint()

        expect(await together(write(), read()), [None, None], "no call fails")
        expect(contents(first), before, "a snapshot does not change afterwards")
