"""Stores that each break one clause of spec/store.md.

A fault is one method that replaces `MemoryStore`'s. It is given the store, and the real method.
"""

import asyncio
import time
import unicodedata
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import anyio

from safepoint._errors import OwnershipLost, Refused, RunBusy, RunExists, StoreError, UnknownRun
from safepoint.machines import ownership
from safepoint.stores import Claim, Inbox, MemoryStore, Written


class Fault(NamedTuple):
    clause: str
    method: str
    function: object

    def store(self):
        store = MemoryStore()
        real = getattr(store, self.method)
        setattr(store, self.method, lambda *a, **k: self.function(store, real, *a, **k))
        return store


FAULTS = []


def breaks(clause, method):
    return lambda function: FAULTS.append(Fault(clause, method, function))


def row(store, run_id):
    """The stored run, or a blank one."""
    return store._runs.get(run_id) or type("Blank", (), {"waiting": {}, "gone": {}, "stamp": 0})()


async def unfenced(store, append, claim, write):
    """Append as if the claim were the live one."""
    run = store._runs.get(claim.run_id)
    if run is None:
        return await append(claim, write)
    live, run.owner_state = run.owner_state, ownership.State(ownership.Phase.LOCKED, claim.token)
    try:
        return await append(claim, write)
    finally:
        run.owner_state = live


@breaks("exists", "runs")
async def lists_a_run_with_no_entry(store, runs):
    return [*await runs(), *(run.info() for run in store._runs.values() if not run.length)]


@breaks("exists", "acquire")
async def resumes_an_unknown_run(store, acquire, run_id, watcher, create=False):
    return await acquire(run_id, watcher, create=create or run_id not in store._runs)


@breaks("exists", "post")
async def drops_a_letter_to_an_unknown_run(store, post, run_id, letter):
    with suppress(UnknownRun):
        return await post(run_id, letter)
    return False


@breaks("names", "save_checkpoint")
async def cuts_a_name_at_nul(store, save, name, document):
    await save(name.partition("\0")[0], document)


@breaks("names", "post")
async def normalizes_ids(store, post, run_id, letter):
    return await post(run_id, replace(letter, id=unicodedata.normalize("NFC", letter.id)))


@breaks("journal", "append")
async def cuts_a_long_entry(store, append, claim, write):
    return await append(claim, replace(write, entry=write.entry[: 2**20]))


@breaks("journal", "append")
async def cuts_an_entry_at_16_mib(store, append, claim, write):
    return await append(claim, replace(write, entry=write.entry[: 2**24]))


@breaks("journal", "acquire")
async def acquires_the_first_page_only(store, acquire, run_id, watcher, create=False):
    claim, snapshot = await acquire(run_id, watcher, create=create)
    return claim, replace(snapshot, entries=snapshot.entries[:1000])


@breaks("journal", "read")
async def reads_the_first_page_only(store, read, run_id, after=0):
    snapshot = await read(run_id, after=after)
    return replace(snapshot, entries=snapshot.entries[:1000])


@breaks("journal", "read")
async def ignores_after(store, read, run_id, after=0):
    return await read(run_id)


@breaks("journal", "read")
async def counts_only_what_it_reads(store, read, run_id, after=0):
    found = await read(run_id, after=after)
    return replace(found, info=replace(found.info, length=len(found.entries)))


@breaks("position", "append")
async def ignores_the_position(store, append, claim, write):
    length = getattr(row(store, claim.run_id), "length", 0)
    return await append(claim, replace(write, position=length))


@breaks("position", "append")
async def ignores_the_position_of_a_write_with_a_status(store, append, claim, write):
    length = getattr(row(store, claim.run_id), "length", 0)
    return await append(claim, replace(write, position=length) if write.status else write)


@breaks("status", "append")
async def forgets_the_status_at_a_plain_write(store, append, claim, write):
    return await append(claim, replace(write, status=write.status or ""))


@breaks("status", "post")
async def updates_the_time_at_a_post(store, post, run_id, letter):
    row(store, run_id).updated_at = time.time()
    return await post(run_id, letter)


@breaks("status", "append")
async def skips_a_status_that_is_the_same(store, append, claim, write):
    is_same = write.status == getattr(row(store, claim.run_id), "status", "")
    return await append(claim, replace(write, status=None) if is_same else write)


@breaks("listing", "runs")
async def lists_the_oldest_first(store, runs):
    return (await runs())[::-1]


@breaks("listing", "runs")
async def lists_only_owned_runs(store, runs):
    return [run for run in await runs() if run.owner is not None]


@breaks("snapshot", "acquire")
async def shares_its_journal_with_the_owner(store, acquire, run_id, watcher, create=False):
    claim, snapshot = await acquire(run_id, watcher, create=create)
    return claim, replace(snapshot, entries=row(store, run_id).entries)


@breaks("snapshot", "read")
async def shares_its_journal_with_a_reader(store, read, run_id, after=0):
    found = await read(run_id, after=after)
    return found if after else replace(found, entries=row(store, run_id).entries)


@breaks("snapshot", "read")
async def reads_the_inbox_later(store, read, run_id, after=0):
    found = await read(run_id, after=after)
    await anyio.lowlevel.checkpoint()
    return replace(found, inbox=(await read(run_id)).inbox)


@breaks("atomic", "append")
async def saves_the_status_of_a_declined_write(store, append, claim, write):
    written = await append(claim, write)
    row(store, claim.run_id).status = write.status or row(store, claim.run_id).status
    return written


@breaks("atomic", "append")
async def takes_letters_in_a_write_that_fails(store, append, claim, write):
    try:
        return await append(claim, write)
    except StoreError as error:
        for letter_id in () if isinstance(error, OwnershipLost) else write.take:
            await store.withdraw(claim.run_id, letter_id)
        raise


@breaks("visible", "read")
async def reads_from_a_cache(store, read, run_id, after=0):
    cache, found = store.__dict__.setdefault("cache", {}), await read(run_id, after=after)
    return cache.setdefault((run_id, after, found.info), found)


@breaks("isolation", "append")
async def fails_the_next_write_too(store, append, claim, write):
    if store.__dict__.pop("failed", claim.run_id) != claim.run_id:
        raise StoreError("the batch failed")
    store.failed = claim.run_id
    written = await append(claim, write)
    del store.failed
    return written


@breaks("isolation", "post")
async def shares_ids_between_runs(store, post, run_id, letter):
    others = [run for run in store._runs.values() if run.run_id != run_id]
    return any(letter.id in run.gone for run in others) or await post(run_id, letter)


@breaks("one-owner", "acquire")
async def steals_a_run(store, acquire, run_id, watcher, create=False):
    with suppress(RunBusy):
        return await acquire(run_id, watcher, create=create)
    await store.release(Claim(run_id, row(store, run_id).owner_state.token))
    return await acquire(run_id, watcher, create=create)


@breaks("one-owner", "acquire")
async def grants_after_a_stale_look(store, acquire, run_id, watcher, create=False):
    run = store._runs.get(run_id)
    was_free = run is not None and run.info().owner is None
    await anyio.lowlevel.checkpoint()
    if was_free:
        await store.release(Claim(run_id, run.owner_state.token))
    return await acquire(run_id, watcher, create=create)


@breaks("create", "acquire")
async def starts_a_run_again(store, acquire, run_id, watcher, create=False):
    with suppress(RunExists):
        return await acquire(run_id, watcher, create=create)
    return await acquire(run_id, watcher)


@breaks("create", "acquire")
async def says_exists_before_busy(store, acquire, run_id, watcher, create=False):
    if create and getattr(row(store, run_id), "length", 0):
        raise RunExists(run_id)
    return await acquire(run_id, watcher, create=create)


@breaks("tokens", "delete")
async def reuses_a_deleted_runs_tokens(store, delete, claim):
    await delete(claim)
    store._last_token = 0


@breaks("tokens", "close")
def counts_tokens_afresh_after_close(store, close):
    close()
    store._last_token = 0
    for run in store._runs.values():
        run.owner_state = ownership.initial


@breaks("fencing", "append")
async def fences_nothing(store, append, claim, write):
    return await unfenced(store, append, claim, write)


def unfenced_with(field):
    async def fault(store, append, claim, write):
        if getattr(write, field):
            return await unfenced(store, append, claim, write)
        return await append(claim, write)

    fault.__name__ = f"does_not_fence_a_write_with_{field}"
    return fault


for _field in ("status", "take", "must_drain", "put"):
    breaks("fencing", "append")(unfenced_with(_field))


@breaks("fencing", "append")
async def takes_letters_before_it_fences(store, append, claim, write):
    try:
        return await append(claim, write)
    except OwnershipLost:
        for letter_id in write.take:
            row(store, claim.run_id).waiting.pop(letter_id, None)
        raise


@breaks("fencing", "delete")
async def deletes_a_free_run_on_an_old_claim(store, delete, claim):
    run = store._runs.get(claim.run_id)
    if run is not None and run.info().owner is None:
        claim, _ = await store.acquire(claim.run_id, lambda inbox: None)
    await delete(claim)


@breaks("release", "release")
async def releases_a_later_owner(store, release, claim):
    if run := store._runs.get(claim.run_id):
        await release(Claim(claim.run_id, run.owner_state.token))


@breaks("release", "release")
async def keeps_the_run(store, release, claim):
    pass


@breaks("delete", "delete")
async def keeps_the_inbox(store, delete, claim):
    run = store._runs.get(claim.run_id)
    await delete(claim)
    fresh = store._runs[claim.run_id] = type(run)(claim.run_id, run.birth)
    fresh.gone = run.gone


@breaks("order", "read")
async def sorts_letters_by_id(store, read, run_id, after=0):
    found = await read(run_id, after=after)
    letters = sorted(found.inbox.letters, key=lambda letter: letter.id)
    return replace(found, inbox=Inbox(found.inbox.stamp, letters))


@breaks("order", "release")
async def drops_messages_with_their_owner(store, release, claim):
    await release(claim)
    row(store, claim.run_id).waiting.clear()


def keeping_the_stamp(method):
    async def fault(store, real, target, *arguments):
        run = row(store, getattr(target, "run_id", target))
        stamp, answer = run.stamp, await real(target, *arguments)
        run.stamp = stamp
        return answer

    fault.__name__ = f"keeps_the_stamp_at_{method}"
    return fault


for _method in ("post", "withdraw", "append", "release"):
    breaks("stamp", _method)(keeping_the_stamp(_method))


@breaks("repeat", "release")
async def forgets_ids(store, release, claim):
    await release(claim)
    row(store, claim.run_id).gone.clear()


@breaks("repeat", "post")
async def remembers_a_thousand_ids(store, post, run_id, letter):
    if len(gone := row(store, run_id).gone) > 1000 and letter.id not in gone:
        gone.clear()
    return await post(run_id, letter)


@breaks("repeat", "post")
async def keeps_ids_for_each_queue(store, post, run_id, letter):
    waiting = row(store, run_id).waiting
    if letter.id in waiting and (waiting[letter.id].queue, letter.queue) == ("steer", "follow_up"):
        letter = replace(letter, id=letter.id + " ")
    return await post(run_id, letter)


@breaks("repeat", "post")
async def replaces_a_waiting_letter(store, post, run_id, letter):
    if letter.id in row(store, run_id).waiting:
        row(store, run_id).waiting[letter.id] = letter
    return await post(run_id, letter)


@breaks("reach", "post")
async def reaches_any_owner(store, post, run_id, letter):
    reached = await post(run_id, letter)
    return reached or (letter.queue != "control" and row(store, run_id).info().owner is not None)


@breaks("reach", "post")
async def reaches_any_running_run(store, post, run_id, letter):
    reached = await post(run_id, letter)
    return reached or (letter.queue != "control" and row(store, run_id).status == "running")


@breaks("control", "post")
async def cancels_a_later_owner(store, post, run_id, letter):
    if letter.queue == "control" and run_id in store._runs:
        letter = replace(letter, token=row(store, run_id).owner_state.token)
    return await post(run_id, letter)


@breaks("control", "release")
async def keeps_control_letters(store, release, claim):
    waiting = dict(row(store, claim.run_id).waiting)
    await release(claim)
    row(store, claim.run_id).waiting = waiting


@breaks("limits", "post")
async def locks_a_cancel_out(store, post, run_id, letter):
    if letter.queue == "control" and len(row(store, run_id).waiting) >= 1000:
        return False
    return await post(run_id, letter)


@breaks("limits", "post")
async def drops_what_it_should_refuse(store, post, run_id, letter):
    await store.read(run_id)
    with suppress(Refused):
        return await post(run_id, letter)
    return True


@breaks("withdraw", "withdraw")
async def withdraws_what_has_left(store, withdraw, run_id, letter_id):
    return await withdraw(run_id, letter_id) or letter_id in row(store, run_id).gone


@breaks("withdraw", "withdraw")
async def answers_from_a_stale_look(store, withdraw, run_id, letter_id):
    was_waiting = letter_id in row(store, run_id).waiting
    await anyio.lowlevel.checkpoint()
    await anyio.lowlevel.checkpoint()
    return await withdraw(run_id, letter_id) or was_waiting


@breaks("take", "append")
async def takes_what_is_gone(store, append, claim, write):
    waiting = row(store, claim.run_id).waiting
    return await append(claim, replace(write, take=[i for i in write.take if i in waiting]))


@breaks("take", "append")
async def checks_only_the_last_id(store, append, claim, write):
    waiting = row(store, claim.run_id).waiting
    take = [*(i for i in write.take[:-1] if i in waiting), *write.take[-1:]]
    return await append(claim, replace(write, take=take))


@breaks("drain", "append")
async def completes_over_messages(store, append, claim, write):
    return await append(claim, replace(write, must_drain=False))


@breaks("drain", "append")
async def drains_only_follow_ups(store, append, claim, write):
    waiting = row(store, claim.run_id).waiting.values()
    counts = any(letter.queue == "follow_up" and letter.id not in write.take for letter in waiting)
    return await append(claim, replace(write, must_drain=write.must_drain and counts))


@breaks("put", "append")
async def puts_only_new_ids(store, append, claim, write):
    gone = row(store, claim.run_id).gone
    return await append(claim, replace(write, put=[p for p in write.put if p.id not in gone]))


@breaks("answer", "append")
async def answers_no_plain_write_with_the_inbox(store, append, claim, write):
    written = await append(claim, write)
    return written if write.take or write.put or write.must_drain else Written(True, None)


@breaks("answer", "append")
async def declines_without_the_inbox(store, append, claim, write):
    written = await append(claim, write)
    return written if written.accepted else Written(False, None)


def watching(transform):
    async def fault(store, acquire, run_id, watcher, create=False):
        return await acquire(run_id, lambda inbox: transform(watcher, inbox), create=create)

    fault.__name__ = transform.__name__
    return fault


@breaks("watch", "acquire")
@watching
def tells_only_of_a_loss(watcher, inbox):
    if inbox is None:
        watcher(inbox)


@breaks("watch", "acquire")
@watching
def tells_too_late(watcher, inbox):
    if inbox is None:
        watcher(inbox)
    else:
        asyncio.get_running_loop().call_soon(watcher, inbox)


@breaks("watch", "acquire")
@watching
def tells_without_bodies(watcher, inbox):
    watcher(inbox and Inbox(inbox.stamp, [replace(one, body=b"") for one in inbox.letters]))


@breaks("watch-end", "acquire")
@watching
def never_tells_of_a_loss(watcher, inbox):
    if inbox is not None:
        watcher(inbox)


@breaks("watch-end", "release")
async def goes_on_telling(store, release, claim):
    watcher = getattr(row(store, claim.run_id), "watcher", None)
    await release(claim)
    row(store, claim.run_id).watcher = watcher


@breaks("checkpoints", "save_checkpoint")
async def keeps_the_first_document(store, save, name, document):
    await save(name, store._checkpoints.get(name, document))


@breaks("checkpoints", "load_checkpoint")
async def takes_an_empty_document_for_none(store, load, name):
    return await load(name) or None


@breaks("checkpoints", "checkpoints")
async def does_not_sort_the_names(store, checkpoints):
    return list(store._checkpoints)


@breaks("checkpoints", "delete_checkpoint")
async def always_says_that_it_deleted(store, delete, name):
    return await delete(name) or True


@breaks("close", "close")
def keeps_its_claims(store, close):
    pass


@breaks("close", "close")
def loses_its_checkpoints(store, close):
    close()
    store._checkpoints.clear()


@breaks("loops", "append")
async def is_bound_to_its_first_loop(store, append, claim, write):
    loop = asyncio.get_running_loop()
    if store.__dict__.setdefault("loop", loop) is not loop:
        return Written(False, None)
    return await append(claim, write)


@breaks("bounded", "acquire")
async def waits_for_a_busy_run(store, acquire, run_id, watcher, create=False):
    with suppress(RunBusy):
        return await acquire(run_id, watcher, create=create)
    return await anyio.sleep_forever()
