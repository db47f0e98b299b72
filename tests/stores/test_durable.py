"""What the SQLite and PostgreSQL stores share: real processes, group commit, abandoned calls."""

import asyncio
import gc
import threading
from collections import Counter

import anyio
import pytest

from safepoint._errors import Refused, RunBusy, StoreError
from safepoint.stores._open import open_store
from safepoint.testing._store_probe import Owner, message, start, together, waiting
from tests.stores.stalling import in_one_batch, stalled


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the threads do not depend on it, and the checker runs on both


@pytest.mark.parametrize(
    "scene", ["race_to_start", pytest.param("race_to_resume", marks=pytest.mark.slow)]
)
def test_one_of_sixteen_processes_gets_the_run(location, scene, opened, spawn):
    if scene == "race_to_resume":  # in the other race, they also make the store together
        store = opened(location)
        anyio.run(start, store)
        store.close()
    child = spawn(location, scene)
    answers = Counter(child.stdout.readline().strip() for _ in range(16))
    child.communicate()
    assert answers == {"ok": 1, "RunBusy": 15}


def test_a_script_that_never_closes_its_store_exits_and_frees_its_runs(location, opened, spawn):
    assert spawn(location, "exit_without_closing").wait(60) == 0
    assert anyio.run(opened(location).read, "run").info.owner is None


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_busy_owner_does_not_starve_a_sender(location, opened, spawn):
    spawn(location, "write_for_ever").stdout.readline()
    store = opened(location)
    for number in range(20):
        assert await store.post("run", message(str(number)))
    assert await waiting(store) == [str(number) for number in range(20)]


@pytest.mark.anyio
async def test_concurrent_runs_share_a_commit(location, opened, monkeypatch):
    store = opened(location)
    owners = await together(*(start(store, str(number)) for number in range(200)))
    database, saves = store._handle.committer.database, []
    save = database.save
    monkeypatch.setattr(database, "save", lambda rows: saves.append(len(rows)) or save(rows))
    results = await in_one_batch(store, *(owner.write() for owner in owners))
    assert all(written.accepted for written in results)
    assert [count for count in saves if count] == [200]


@pytest.mark.anyio
async def test_a_write_that_the_database_refuses_fails_alone(location, opened):
    store = opened(location)
    first, faulty, last = [await start(store, run_id) for run_id in "abc"]
    results = await in_one_batch(store, first.write(), faulty.write(status="\ud800"), last.write())
    assert isinstance(results[1], StoreError)
    assert {run.run_id: run.length for run in await store.runs()} == {"a": 2, "b": 1, "c": 2}
    assert (await faulty.write()).accepted


@pytest.mark.parametrize("granted_first", [False, True])
def test_an_abandoned_acquire_leaks_no_claim(location, opened, granted_first):
    store, other = opened(location), opened(location)

    async def scenario():
        await (await start(store)).release()
        granted = threading.Event()
        with stalled(store):
            task = asyncio.ensure_future(Owner(store, "run").acquire())
            await asyncio.sleep(0)
            if not granted_first:
                task.cancel()
                await asyncio.wait([task])
        while (
            granted_first and not store._handle.committer.owned
        ):  # blocks the loop, so no answer lands
            store._handle.committer._queue.put(granted.set)
            granted.wait()
            granted.clear()
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()
        await store.withdraw("run", "any")
        await (await Owner(store, "run").acquire()).release()
        assert (await Owner(other, "run").acquire()).claim.token == 4

    asyncio.run(scenario())


@pytest.mark.anyio
async def test_a_read_tells_whether_an_abandoned_write_landed(location, opened):
    store = opened(location)
    owner = await start(store)
    with stalled(store):
        writing = asyncio.ensure_future(owner.write())
        await asyncio.sleep(0)
        writing.cancel()
        await asyncio.wait([writing])
        reading = asyncio.ensure_future(store.read("run"))
        await asyncio.sleep(0)
        for _ in range(8):  # other reads get ahead of the committer, and this one must not
            assert (await store.runs())[0].length == 1
    assert (await reading).info.length == 2


@pytest.mark.anyio
async def test_a_failed_release_is_made_good(location, opened, monkeypatch):
    store, other = opened(location), opened(location)
    owner = await start(store)
    database, saved = store._handle.committer.database, threading.Event()
    save = database.save

    def refuse(rows):
        raise OSError("no space")

    monkeypatch.setattr(database, "save", refuse)
    await owner.release()
    assert (await store.read("run")).info.owner is None
    with pytest.raises(RunBusy):
        await Owner(other, "run").acquire()
    monkeypatch.setattr(database, "save", lambda rows: (save(rows), saved.set())[0])
    assert saved.wait(30)
    await store.withdraw("run", "any")
    await Owner(other, "run").acquire()


@pytest.mark.anyio
async def test_a_watcher_that_raises_harms_nothing(location, opened, caplog):
    store = opened(location)
    await (await start(store)).release()
    await store.acquire("run", lambda news: 1 / 0)
    assert await store.post("run", message("a"))
    assert await waiting(store) == ["a"]
    assert "ZeroDivisionError" in caplog.text


def test_a_forgotten_store_ends_its_threads(location):
    store = open_store(location)

    async def use(store):
        await (await start(store)).release()
        await store.runs()

    anyio.run(use, store)
    threads = [store._handle.committer.thread, *store._handle.committer.pool._threads]
    del store
    gc.collect()
    for thread in threads:
        thread.join(30)
        assert not thread.is_alive()


@pytest.mark.parametrize("bad", ["", ":memory:", "a\0b", "mysql://user:secret@localhost/runs"])
def test_a_location_that_names_no_store_is_refused(bad):
    with pytest.raises(Refused) as raised:
        open_store(bad)
    assert "secret" not in str(raised.value)
