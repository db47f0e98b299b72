"""Schedules, labels and pages, on every store that ships (V1, V2, V4)."""

import itertools
import random
import time

import anyio
import pytest

from safepoint import OwnershipLost, Refused, RunBusy, UnknownRun
from safepoint.machines import lifecycle
from safepoint.machines.schedule import AT_ONCE, End, Phase, Resume, State
from safepoint.stores import Letter, RunInfo
from safepoint.stores._serving import ServedInfo, as_serving
from tests.stores.serving import Owner, end, listed, make, own, send, start

pytestmark = pytest.mark.anyio

STOP = Letter("stop", "control", b"", token=0)


async def test_a_send_creates_the_run_and_makes_it_due(pair):
    store, other = pair
    assert as_serving(store).send_letter == store._send_letter
    assert await other._due_runs("bot", 0, 9) == []
    assert await listed(other) == []
    assert await send(store, "r", {"user": "u"}, letter_id="m") is False
    snapshot = await other.read("r")
    assert (snapshot.entries, snapshot.info.status) == ([b"header"], "idle")
    assert [letter.id for letter in snapshot.inbox.letters] == ["m"]
    assert (snapshot.info.agent, snapshot.info.schedule) == ("bot", State(Phase.DUE, None, 1))
    assert await other.runs() == [snapshot.info]
    assert await other._page_of_runs({}, None, 9, None) == [(snapshot.info, {"user": "u"})]
    assert await other._due_runs("bot", 0, 9) == ["r"]
    assert await other._due_runs("another", 0, 9) == []
    assert isinstance((await own(other, "r")).snapshot.info, ServedInfo)
    assert await store._due_runs("bot", 0, 9) == []


async def test_a_run_that_was_never_sent_to_has_a_plain_info(pair):
    store, other = pair
    await make(store, "r", labels={"a": "b"})
    assert type((await other.read("r")).info) is RunInfo
    assert await other._due_runs("bot", 2**60, 9) == []
    await send(store, "r")
    assert (await other.read("r")).info.schedule.phase is Phase.SENT
    assert await listed(other, {"a": "b"}, "idle") == ["r"]


async def test_a_repeated_or_refused_send_changes_nothing(pair):
    store, other = pair
    await send(store, "r", {"a": "1"}, letter_id="m")
    await end(store, "r")
    before = await store.read("r")
    await send(other, "r", {"a": "2"}, letter_id="m")
    with pytest.raises(Refused, match="another agent"):
        await send(other, "r", {"a": "3"}, agent="another")
    assert await store.read("r") == before
    assert await store._labels_of("r") == {"a": "1"}
    await own(store, "new", create=True)
    with pytest.raises(RunBusy):
        await send(other, "new")


async def test_racing_sends_create_a_run_once_and_all_arrive(pair):
    async with anyio.create_task_group() as group:
        for number, store in enumerate(pair * 4):
            for run_id in "abc":
                group.start_soon(send, store, run_id, {f"k{number}": run_id})
    for run_id in "abc":
        snapshot = await pair[0].read(run_id)
        assert (snapshot.entries, len(snapshot.inbox.letters)) == ([b"header"], 8)
        assert await pair[1]._labels_of(run_id) == {f"k{n}": run_id for n in range(8)}


async def test_a_send_after_a_delete_uses_no_token_again(pair):
    store, other = pair
    owner = await start(store, "r", {"a": "b"})
    await store.delete(owner.claim)
    await send(other, "r")
    assert (await own(store, "r")).claim.token > owner.claim.token
    assert await other._labels_of("r") == {}
    assert await listed(other, {"a": "b"}) == []


async def test_a_send_reaches_the_owner(pair):
    store, other = pair
    await send(store, "r")
    inboxes = []
    claim, snapshot = await store.acquire("r", inboxes.append)
    await Owner(store, claim, snapshot).write("running")
    assert await send(other, "r", letter_id="second") is True
    with anyio.fail_after(10):
        while not inboxes:
            await anyio.sleep(0.005)
    assert inboxes[-1].letters[-1].id == "second"


async def test_a_stop_ends_being_due_and_outdates_a_hosts_choice(pair):
    store, other = pair
    await send(store, "r")
    owner = await own(store, "r")
    assert await other._stop_run("r", STOP, pauses=False) is False
    assert not await owner.write("running", Resume(Phase.DUE))
    await owner.release()
    assert (await store.read("r")).info.schedule.phase is Phase.STOPPED
    assert await store._due_runs("bot", 2**60, 9) == []
    with pytest.raises(UnknownRun):
        await store._stop_run("nothing", STOP, pauses=False)


async def test_due_runs_come_oldest_first_and_not_before_their_time(pair):
    store, other = pair
    now = time.time_ns() // 1_000_000
    wakes = {"soon": now + 10**6, "rests": None, "handed": AT_ONCE, "past": now - 10**6}
    for run_id, wake in wakes.items():
        await send(store, run_id)
        await end(store, run_id, "suspended", End(wake))
    await send(store, "new")
    assert await other._due_runs("bot", now, 9) == ["past", "handed", "new"]
    assert await other._due_runs("bot", now, 2) == ["past", "handed"]
    assert await other._due_runs("bot", now + 10**6 - 1, 9) == ["past", "handed", "new"]
    assert await other._due_runs("bot", now + 10**6, 9) == ["past", "handed", "new", "soon"]


async def test_an_active_run_is_failed_and_due_once_its_owner_is_gone(pair):
    store, other = pair
    await send(store, "r", {"a": "b"})
    await (await own(store, "r")).write("running")
    for labels in ({}, {"a": "b"}):
        assert await listed(other, labels, "running") == ["r"]
        assert await listed(other, labels, "failed") == []
    assert await other._due_runs("bot", 0, 9) == []
    store.close()
    for labels in ({}, {"a": "b"}):
        assert await listed(other, labels, "running") == []
        assert await listed(other, labels, "failed") == ["r"]
    assert await other._due_runs("bot", 0, 9) == ["r"]


async def test_labels_and_names_are_any_text(pair):
    store, other = pair
    long = "".join(map(chr, random.Random(1).sample(range(0x10000, 0x20000), 1000)))
    labels = {"": "", "\0": "a\0b", "\ud800": "\udfff", long: long, "'; --": "%s", "a": "bc"}
    run_id = agent = long * 2 + "\0\ud800"
    await send(store, run_id, labels, agent=agent)
    await make(store, "near", labels={"ab": "c", "\0": "a"})
    assert await other._labels_of(run_id) == labels
    assert await other._due_runs(agent, 0, 9) == [run_id]
    for key, value in labels.items():
        assert await listed(other, {key: value}) == [run_id]


async def test_labels_change_only_with_an_accepted_write(pair):
    store, other = pair
    owner = await start(store, "r", {"a": "1", "b": "1"})
    assert not await owner.write("running", labels={"a": "lost"}, take=["absent"])
    assert await other._labels_of("r") == {"a": "1", "b": "1"}
    await send(other, "r", {"b": "2"})
    await owner.write("running", labels={"a": "2"})
    await send(other, "r", {"a": "3"})
    await owner.write("running")
    assert await other._labels_of("r") == {"a": "3", "b": "2"}
    assert await listed(other, {"a": "1"}) == []
    assert await listed(other, {"a": "3", "b": "2"}, "running") == ["r"]
    with pytest.raises(UnknownRun):
        await other._labels_of("nothing")


async def test_pages_are_those_of_a_filter_over_all_runs(pair, monkeypatch):
    store, other = pair
    dice, labels_by_id = random.Random(7), {}
    clock = type("Clock", (), {"time": lambda: dice.randrange(1, 9) / 3})  # ties, and out of order
    monkeypatch.setattr("safepoint.stores._record.time", clock)
    await own(store, "not yet a run", create=True)
    for number in range(36):
        run_id = dice.choice(["a", "é", "\uffff", "\U00010000", "x" * 300]) + str(number)
        labels = labels_by_id[run_id] = {key: dice.choice("112") for key in dice.sample("abc", 2)}
        owner = await start(store, run_id, labels)
        await owner.write(dice.choice(["running", "finalizing", "failed", "completed"]))
        if dice.random() < 0.6:
            await owner.release()
    everything = sorted(await other.runs(), key=lambda i: (i.updated_at, i.run_id), reverse=True)
    filters = [{}, {"a": "1"}, {"a": "1", "b": "1"}, {"a": "1", "z": "1"}]
    for labels, status in itertools.product(filters, [None, "running", "failed", "completed"]):
        expected = [
            (info, labels_by_id[info.run_id])
            for info in everything
            if labels.items() <= labels_by_id[info.run_id].items()
            and status in (None, lifecycle.as_seen(info.status, info.owner is not None))
        ]
        assert await other._page_of_runs(labels, status, None, None) == expected
        before = None
        for start_at in range(0, len(expected) + 1, 3):
            page = await other._page_of_runs(labels, status, 3, before)
            assert page == expected[start_at : start_at + 3]
            before = page and (page[-1].info.updated_at, page[-1].info.run_id)


async def test_delete_unchanged_spares_a_run_that_got_a_message(pair):
    store, other = pair
    await make(store, "r", labels={"a": "b"})
    owner = await own(store, "r")
    await send(other, "r")
    assert await store._delete_unchanged(owner.claim, owner.snapshot.inbox.stamp) is False
    snapshot = await other.read("r")
    assert (snapshot.info.owner, len(snapshot.inbox.letters)) == (owner.claim.token, 1)
    assert await store._delete_unchanged(owner.claim, snapshot.inbox.stamp) is True
    assert await other.runs() == await listed(other, {"a": "b"}) == []
    assert await other._due_runs("bot", 0, 9) == []
    with pytest.raises(OwnershipLost):
        await store._delete_unchanged(owner.claim, snapshot.inbox.stamp)
