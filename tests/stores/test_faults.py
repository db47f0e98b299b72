"""A fault at a bad moment leaves no run locked, no write repeated and no caller waiting."""

import errno
import threading

import anyio
import psycopg
import pytest

from safepoint._errors import StoreError, UnknownRun
from safepoint.stores import _committer, _poller, _postgres_lease
from safepoint.stores import _postgres_sql as sql
from safepoint.stores._postgres_connection import Connection
from safepoint.stores._sqlite_file import SqliteFile
from safepoint.stores._sqlite_holder import HolderLock
from safepoint.stores._sqlite_locks import Locks
from safepoint.testing._store_probe import Owner, message, start, together, waiting
from tests.stores.stalling import in_one_batch, stalled

pytestmark = pytest.mark.anyio
service = pytest.mark.service


@pytest.fixture
def anyio_backend():
    return "asyncio"


def fail_once(monkeypatch, owner, name, *, after=False, error=None, when=lambda *args: True):
    """The next call raises, perhaps after doing its work. Returns an event that tells of it."""
    real, failed = getattr(owner, name), threading.Event()

    def faulty(*args, **named):
        if failed.is_set() or not when(*args):
            return real(*args, **named)
        if after:
            real(*args, **named)
        failed.set()
        raise error or OSError(errno.EIO, "I/O error")

    monkeypatch.setattr(owner, name, faulty)
    return failed


async def until_free(store, run_id="run"):
    with anyio.fail_after(10):
        progress = await store._follow_run(run_id, None, content=False)
        while progress.info.owner is not None:
            progress = await store._follow_run(run_id, progress.mark, content=False)


async def grant_late(store, monkeypatch, *, create=False):
    """Fail an acquire, and commit its grant only after the store has looked for it."""
    database = store._handle.start().database
    save, late, looked = database.save, [], threading.Event()

    def time_out(rows):
        if late:
            looked.set()
        elif rows:
            late.extend(rows)
            raise psycopg.OperationalError("no answer")
        return save(rows)

    monkeypatch.setattr(database, "save", time_out)
    with pytest.raises(StoreError, match="no answer"):
        await Owner(store, "run").acquire(create=create)
    assert looked.wait(30)
    with database.transaction(write=True):
        assert not save(late)


@service
async def test_a_grant_that_commits_late_is_given_back(postgres_url, opened, monkeypatch):
    store, other = opened(postgres_url), opened(postgres_url)
    await (await start(store)).release()
    await grant_late(store, monkeypatch)
    await until_free(other)
    await Owner(other, "run").acquire()


@service
@pytest.mark.parametrize("create", [False, True])
async def test_a_grant_later_than_it_is_looked_for_does_not_block_its_own_store(
    postgres_url, opened, monkeypatch, create
):
    store = opened(postgres_url)
    await (await start(store, "another" if create else "run")).release()
    store._handle.committer.database.late_commit_seconds = 0
    await grant_late(store, monkeypatch, create=create)
    assert (await (await Owner(store, "run").acquire(create=create)).write()).accepted


@service
async def test_a_grant_that_never_commits_does_not_end_the_next(postgres_url, opened, monkeypatch):
    store = opened(postgres_url)
    await (await start(store)).release()
    lost = psycopg.OperationalError("no answer")
    fail_once(monkeypatch, store._handle.committer.database, "save", error=lost, when=bool)
    with pytest.raises(StoreError, match="no answer"):
        await Owner(store, "run").acquire()
    await store.withdraw("run", "any")
    assert (await (await Owner(store, "run").acquire()).write()).accepted
    assert not store._handle.committer._unsaved_releases


@pytest.fixture
def lock_timeouts(monkeypatch):
    """Shortens the wait for a lock, and lists the statements that waited in vain."""
    monkeypatch.setattr(sql, "SETTINGS", sql.SETTINGS.replace("'2s'", "'200ms'"))
    run, found = Connection.run, []

    def counted(self, statement, values=None):
        try:
            return run(self, statement, values)
        except psycopg.errors.LockNotAvailable:
            found.append(statement)
            raise

    monkeypatch.setattr(Connection, "run", counted)
    return found


@service
@pytest.mark.parametrize(
    ("lock", "failing"),
    [
        ("LOCK safepoint_runs IN SHARE MODE", "abcdefgh"),
        ("LOCK safepoint_entries IN SHARE MODE", "abcdefgh"),
        ("LOCK safepoint_runs", "abcdefgh"),
        ("SELECT 1 FROM safepoint_runs FOR UPDATE", "abcdefgh"),
        ("SELECT 1 FROM safepoint_runs WHERE name BETWEEN 'b' AND 'g' FOR UPDATE", "bcdefg"),
        ("SELECT 1 FROM safepoint_runs WHERE name = 'c' FOR UPDATE", "c"),
    ],
)
async def test_a_lock_fails_only_what_it_blocks_and_the_waits_do_not_add_up(
    postgres_url, opened, lock_timeouts, lock, failing
):
    store = opened(postgres_url)
    owners = [await start(store, run_id) for run_id in "abcdefgh"]
    with psycopg.connect(postgres_url) as admin:
        admin.execute(lock)
        results = await in_one_batch(store, *(owner.write() for owner in owners))
        assert len(lock_timeouts) <= 3
    failed = [o for o, result in zip(owners, results, strict=True) if type(result) is StoreError]
    assert "".join(owner.run_id for owner in failed) == failing
    lengths = {run.run_id: run.length for run in await store.runs()}
    assert lengths == {run_id: 1 if run_id in failing else 2 for run_id in "abcdefgh"}


@service
async def test_reads_and_ledgers_do_not_each_wait_for_a_locked_table(
    postgres_url, opened, lock_timeouts
):
    store = opened(postgres_url)
    owner = await start(store)
    with psycopg.connect(postgres_url) as admin:
        admin.execute("LOCK safepoint_runs")
        with stalled(store):
            results = await together(*(store.read("run") for _ in range(24)))
            for _ in range(12):
                store._save_ledger(owner.claim, b"ledger")
        results += await together(owner.write())
        assert all(isinstance(result, StoreError) for result in results)
        assert len(lock_timeouts) < 12


@pytest.mark.parametrize("place", [(SqliteFile, "_confirms"), (Locks, "unlock")])
async def test_a_batch_is_not_run_again_after_its_commit(tmp_path, opened, monkeypatch, place):
    store, other = opened(str(tmp_path / "runs.db")), opened(str(tmp_path / "runs.db"))
    for run_id in "ab":
        await (await start(store, run_id)).release()
    await store.post("b", message("m"))
    fail_once(monkeypatch, *place, after=True)
    for result in await in_one_batch(store, Owner(store, "a").acquire(), store.withdraw("b", "m")):
        assert isinstance(result, StoreError) and "may or may not be saved" in str(result)
    await until_free(other, "a")


@service
async def test_a_batch_is_not_run_again_if_the_wait_for_its_answer_fails(
    postgres_url, opened, monkeypatch
):
    store = opened(postgres_url)
    await (await start(store)).release()
    await store.post("run", message("a"))
    await store.post("run", message("b"))
    committer, saving = store._handle.committer, []
    save = committer.database.save
    monkeypatch.setattr(committer.database, "save", lambda rows: saving.append(1) or save(rows))

    def is_saving(*_):
        return saving and threading.current_thread() is committer.thread

    fail_once(monkeypatch, psycopg.Connection, "wait", after=True, when=is_saving)
    results = await in_one_batch(store, store.withdraw("run", "a"), store.withdraw("run", "b"))
    assert all(isinstance(result, StoreError) for result in results)
    assert await waiting(store) == []


async def test_an_owner_outlives_a_failed_look_at_its_lock(tmp_path, opened, monkeypatch):
    owner = await start(opened(str(tmp_path / "runs.db")))
    assert fail_once(monkeypatch, HolderLock, "is_removed").wait(30)
    with anyio.fail_after(10):
        assert (await owner.write()).accepted


@pytest.mark.parametrize("step", ["_watch", "_announce", "_grant"])
async def test_the_committer_outlives_a_fault_in_any_step(location, opened, monkeypatch, step):
    store, other = opened(location), opened(location)
    await (await start(store)).release()
    failed = fail_once(monkeypatch, _committer.Committer, step, error=RuntimeError("a bug"))
    with anyio.fail_after(10):
        (result,) = await together(Owner(store, "run").acquire())
        if isinstance(result, Owner):
            await result.release()
        else:
            assert "may or may not be saved" in str(result)
        assert failed.is_set()
        await until_free(other)
        assert (await (await Owner(store, "run").acquire()).write()).accepted


async def test_a_close_that_meets_a_fault_still_frees_the_runs(location, opened, monkeypatch):
    store = opened(location)
    owner = await start(store)
    fail_once(monkeypatch, store._handle.committer.poller, "close")
    store.close()
    assert owner.heard[-1:] == [None]
    await Owner(opened(location), "run").acquire()


@pytest.mark.parametrize("step", ["_progress", "_tell"])
async def test_the_poller_outlives_a_fault(location, opened, monkeypatch, step):
    store = opened(location)
    await start(store)
    fail_once(monkeypatch, _poller, step, error=RuntimeError("a bug"))
    with anyio.fail_after(10):
        with pytest.raises(StoreError, match="a bug"):
            await store._follow_run("run", None)
        assert (await store._follow_run("run", None)).entries == [b"first"]


@service
async def test_the_listener_outlives_a_fault(postgres_url, opened, monkeypatch):
    failed = fail_once(monkeypatch, _postgres_lease.Lease, "_listen")
    owner = await start(opened(postgres_url))
    assert failed.wait(30)
    await opened(postgres_url).post("run", message("a"))
    await owner.hears(["a"], "the listener comes back")


@service
async def test_the_renewer_outlives_a_fault(postgres_url, opened, monkeypatch):
    renewed = threading.Event()
    monkeypatch.setattr(_postgres_lease.Lease, "_renew", lambda *_: renewed.set())
    fail_once(monkeypatch, _postgres_lease.Lease, "_renew")
    await start(opened(f"{postgres_url}?lease=5"))
    assert renewed.wait(10)


@service
async def test_an_acquire_that_races_a_delete_finds_no_run(postgres_url, opened, monkeypatch):
    store, other = opened(postgres_url), opened(postgres_url)
    await (await start(store)).release()
    database = store._handle.committer.database

    async def delete():
        await other.delete((await Owner(other, "run").acquire()).claim)

    def delete_first(*args):
        monkeypatch.undo()
        anyio.run(delete)
        return database.entries(*args)

    monkeypatch.setattr(database, "entries", delete_first)
    with pytest.raises(UnknownRun):
        await Owner(store, "run").acquire()
