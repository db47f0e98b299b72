import os
import queue
import shutil
import signal
import sqlite3
from contextlib import closing

import anyio
import pytest

from safepoint._errors import DamagedData, OwnershipLost, RunBusy, StoreError, UnknownRun
from safepoint.stores import Letter, _sqlite_locks
from safepoint.testing._store_probe import Owner, message, start, together

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"  # files and locks do not depend on it, and the checker runs on both


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def contents(folder):
    return {file.name: file.is_file() and file.read_bytes() for file in folder.iterdir()}


def writing_connection(store):
    committer, found = store._handle.committer, queue.SimpleQueue()
    committer._queue.put(lambda: found.put(committer.database._thread.connection))
    return found.get()


async def make(store):
    owner = await start(store)
    await owner.write(b"precious" * 2000)
    await store.save_checkpoint("saved", b"document")
    store.close()


async def test_death_frees_a_run_at_once_and_drops_its_control_letters(path, opened, spawn):
    child, store = spawn(path, "hold"), opened(path)
    token = int(child.stdout.readline())
    cancel = Letter("stop", "control", b"", token)
    assert await store.post("run", cancel)
    child.kill()
    child.wait()
    found = await store.read("run")
    assert (found.info.status, found.info.owner, found.inbox.letters) == ("running", None, ())
    assert not await store.post("run", message("a"))
    assert (await Owner(store, "run").acquire()).claim.token > token
    store.close()
    assert os.listdir(path.parent) == ["runs.db"]


async def test_a_frozen_owner_keeps_its_run(path, opened, spawn):
    child = spawn(path, "hold")
    child.stdout.readline()
    child.send_signal(signal.SIGSTOP)
    os.waitpid(child.pid, os.WUNTRACED)
    with pytest.raises(RunBusy):
        await Owner(opened(path), "run").acquire()
    child.send_signal(signal.SIGCONT)
    assert child.communicate("\n")[0] == "ok\n"


async def test_a_forked_child_does_not_keep_a_dead_owners_run(path, opened, spawn):
    child, store = spawn(path, "hold_and_fork"), opened(path)
    assert child.stdout.readline() == "forked\n"
    with pytest.raises(RunBusy):
        await Owner(store, "run").acquire()
    child.kill()
    child.wait()
    await Owner(store, "run").acquire()


async def test_a_symbolic_link_reaches_the_same_locks(path, opened):
    await start(opened(path))
    link = path.with_name("link.db")
    link.symlink_to(path)
    with pytest.raises(RunBusy):
        await Owner(opened(link), "run").acquire()


async def test_reading_the_lock_file_in_the_owners_process_frees_nothing(path, opened, spawn):
    await start(opened(path))
    (lock,) = path.parent.glob("*-holder-*")
    lock.read_bytes()
    child = spawn(path, "race_to_resume")
    assert {child.stdout.readline() for _ in range(16)} == {"RunBusy\n"}
    child.communicate()


async def test_an_owner_whose_lock_file_is_removed_is_fenced_off(path, opened):
    owner = await start(opened(path))
    next(path.parent.glob("*-holder-*")).unlink()
    await Owner(opened(path), "run").acquire()
    await owner.hears(None, "the claim is lost")
    with pytest.raises(OwnershipLost):
        await owner.write()
    await start(owner.store, "next")
    with pytest.raises(RunBusy):
        await Owner(opened(path), "next").acquire()


@pytest.mark.slow
async def test_ten_thousand_owned_runs_need_no_more_descriptors(path, opened):
    store = opened(path)
    await start(store)
    before = len(os.listdir("/dev/fd"))
    await together(*(start(store, str(number)) for number in range(10_000)))
    assert len(os.listdir("/dev/fd")) <= before
    assert sum(run.owner is not None for run in await opened(path).runs()) == 10_001


async def test_only_a_write_makes_the_store(tmp_path, opened):
    store = opened(tmp_path / "a" / "b" / "runs.db")
    assert (await store.runs(), await store.checkpoints()) == ([], [])
    assert (await store.load_checkpoint("x"), await store.delete_checkpoint("x")) == (None, False)
    results = await together(
        store.read("run"), store.post("run", message("a")), Owner(store, "run").acquire()
    )
    assert {type(result) for result in results} == {UnknownRun}
    assert contents(tmp_path) == {}
    await start(store)
    assert len(await store.runs()) == 1


async def test_a_write_is_flushed_in_a_versioned_file(path, opened):
    store, statements = opened(path), []
    owner = await start(store)
    connection = writing_connection(store)
    await owner.release()
    await owner.acquire()
    connection.set_trace_callback(statements.append)
    await owner.write(status="running")
    writing = [one for one in statements if not one.startswith("SELECT")]  # the poll may read too
    assert writing[:2] == ["PRAGMA synchronous = FULL", "BEGIN IMMEDIATE"]
    assert statements.count("COMMIT") == 1
    names = ("journal_mode", "application_id", "user_version")
    assert [execute(path, f"PRAGMA {name}")[0][0] for name in names] == ["wal", 0x73667074, 1]


async def test_a_lone_append_is_one_flushed_statement(path, opened):
    store, statements = opened(path), []
    owner = await start(store)
    connection = writing_connection(store)
    await owner.release()
    await owner.acquire()
    connection.set_trace_callback(statements.append)
    await owner.write(b"second")
    # A trigger's steps are traced as their statement again, and polls may come between.
    pragma, insert = dict.fromkeys(text for text in statements if not text.startswith("SELECT"))
    assert pragma == "PRAGMA synchronous = FULL"
    assert insert.startswith("INSERT")
    assert (await opened(path).read("run")).entries == [b"first", b"second"]


@pytest.mark.parametrize(
    ("column", "error"),
    [("token", OwnershipLost), ("holder", OwnershipLost), ("length", StoreError)],
)
async def test_a_lone_append_heeds_a_change_that_no_poll_has_seen(path, opened, column, error):
    owner = await start(opened(path))
    await owner.write()
    execute(path, f"UPDATE runs SET {column} = {column} + 1")
    with pytest.raises(error):
        await owner.write()
    assert execute(path, "SELECT count(*) FROM entries") == [(2,)]


async def test_a_lone_append_sees_a_message_that_no_poll_has_seen(path, opened, monkeypatch):
    store = opened(path)
    owner = await start(store)
    monkeypatch.setattr(store._handle.committer.database, "changed_keys", list)
    await owner.write()
    await opened(path).post("run", message("late"))
    written = await owner.write(must_drain=True)
    assert not written.accepted
    assert [letter.id for letter in written.inbox.letters] == ["late"]


async def test_an_entry_costs_little_disk(path, opened):
    store = opened(path)
    await start(store)
    store.close()
    empty = path.stat().st_size  # a page for each table and index
    owner = await Owner(store, "run").acquire()
    for _ in range(300):
        await owner.write(bytes(300))
    store.close()
    assert empty < 90_000
    assert path.stat().st_size - empty < 300 * (300 + 50)


def replace_with_foreign(path):
    path.unlink()
    execute(path, "CREATE TABLE photos (name)")


@pytest.mark.parametrize(
    ("spoil", "kind", "cause"),
    [
        (lambda path: execute(path, "PRAGMA user_version = 2"), DamagedData, "newer"),
        (replace_with_foreign, DamagedData, "another program"),
        (lambda path: path.write_text("x"), DamagedData, "not a database"),
        (lambda path: path.write_text("x" * 4096), DamagedData, "not a database"),
        (lambda path: os.truncate(path, 8192), DamagedData, "damaged"),
        (lambda path: os.truncate(path, path.stat().st_size - 1), DamagedData, "truncated"),
        (lambda path: os.truncate(path, path.stat().st_size - 512), DamagedData, "truncated"),
        (lambda path: path.chmod(0o444), StoreError, "read-only"),
        (lambda path: (path.unlink(), path.mkdir()), StoreError, "directory"),
    ],
)
async def test_a_bad_file_is_refused_and_left_alone(path, opened, spoil, kind, cause):
    store = opened(path)
    await make(store)
    spoil(path)
    before = contents(path.parent)
    for call in (store.runs, lambda: start(store, "new"), lambda: store.save_checkpoint("x", b"")):
        with pytest.raises(kind, match=cause) as raised:
            await call()
        assert str(path) in str(raised.value)
    store.close()
    assert contents(path.parent) == before


async def test_a_parent_that_is_a_file_is_an_error(path, opened):
    path.write_text("")
    with pytest.raises(StoreError, match="Not a directory"):
        await start(opened(path / "runs.db"))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(path.read_bytes().replace(b"precious", b"precioux", 1)),
        lambda path: execute(path, "DELETE FROM entries WHERE body = CAST('first' AS BLOB)"),
    ],
)
async def test_a_damaged_journal_is_refused_and_not_claimed(path, opened, spoil):
    store = opened(path)
    await make(store)
    spoil(path)
    for call in (store.read("run"), Owner(store, "run").acquire()):
        with pytest.raises(DamagedData, match="journal of run 'run'"):
            await call
    assert (await store.runs())[0].owner is None


async def test_a_damaged_checkpoint_is_refused(path, opened):
    store = opened(path)
    await make(store)
    path.write_bytes(path.read_bytes().replace(b"document", b"documenx"))
    with pytest.raises(DamagedData, match="checkpoint 'saved'"):
        await store.load_checkpoint("saved")


async def test_a_copy_of_a_live_store_has_no_owner(path, opened):
    await start(opened(path))
    for suffix in ("", "-wal"):
        shutil.copy(f"{path}{suffix}", path.with_name(f"copy.db{suffix}"))
    assert (await Owner(opened(path.with_name("copy.db")), "run").acquire()).position == 1


def test_a_full_disk_fails_one_write_and_the_store_goes_on(path, spawn):
    lines = spawn(path, "fill_the_disk").communicate()[0].splitlines()
    assert lines == ["StoreError True True", "ok None", "ok 2"]


async def test_a_database_that_stays_locked_fails_in_bounded_time(path, opened, monkeypatch):
    monkeypatch.setattr(_sqlite_locks, "BUSY_SECONDS", 0.05)
    owner = await start(opened(path))
    with closing(sqlite3.connect(path)) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        with anyio.fail_after(20), pytest.raises(StoreError, match="locked"):
            await owner.write()
        assert (await owner.store.read("run")).info.length == 1
    assert (await owner.write()).accepted
