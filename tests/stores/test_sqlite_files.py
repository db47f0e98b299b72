"""Whatever is done to a SQLite store's files, a commit is either safe or refused."""

import asyncio
import fcntl
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from safepoint._errors import DamagedData, StoreError
from safepoint.stores import _sqlite_file, _sqlite_locks
from safepoint.testing._store_probe import Owner, message, start, waiting

pytestmark = pytest.mark.anyio
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs descriptor locks")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store" / "runs.db"


@pytest.fixture(params=[pytest.param("linux", marks=linux_only), "portable"])
def any_locks(request, monkeypatch):
    """Also with only the locks that other systems have, in this process and its children."""
    if request.param == "portable":
        monkeypatch.setattr(_sqlite_locks, "_has_descriptor_locks", lambda: False)
        monkeypatch.setenv("PORTABLE_LOCKS", "1")


def another_program(path, statement="SELECT count(*) FROM runs"):
    code = (
        "import sqlite3, sys; c = sqlite3.connect(sys.argv[1], timeout=0, isolation_level=None); "
        "print(c.execute(sys.argv[2]).fetchall()); c.close()"
    )
    command = [sys.executable, "-S", "-c", code, path, statement]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def read_files(path):
    for file in path.parent.iterdir():
        file.read_bytes()


def beside(path, suffix):
    return path.with_name(path.name + suffix)


def step(child, line):
    print(line, file=child.stdin, flush=True)
    return child.stdout.readline().strip()


def during(monkeypatch, store, method, disturb):
    """Run `disturb` once, in the middle of the next transaction that calls the method."""
    database = store._handle.committer.database
    real, pending = getattr(database, method), [disturb]

    def disturbed(*arguments):
        if pending:
            pending.pop()()
        return real(*arguments)

    monkeypatch.setattr(database, method, disturbed)


async def entries(store):
    return list((await store.read("run")).entries)


@pytest.mark.slow
@pytest.mark.parametrize("disturbance", ["read", "fork"])
async def test_commits_outlive_a_kill_after_the_process_has_dropped_its_locks(
    path, any_locks, opened, spawn, disturbance
):
    child = spawn(path, "write_when_told")
    child.stdout.readline()
    step(child, "read")
    step(child, disturbance)
    another_program(path)
    assert [step(child, entry) for entry in "ab"] == ["ok", "ok"]
    child.kill()
    child.wait()
    assert await entries(opened(path)) == [b"first", b"a", b"b"]


async def test_a_read_in_mid_commit_lets_no_second_writer_in(
    path, any_locks, opened, spawn, monkeypatch
):
    owner = await start(opened(path))
    rival, answers = spawn(path, "post_impatiently"), []
    rival.stdout.readline()
    during(
        monkeypatch,
        owner.store,
        "save",
        lambda: (read_files(path), answers.append(step(rival, ""))),
    )
    await owner.write(status="running")
    assert [*answers, step(rival, "")] == ["StoreError", "ok"]
    assert (len(await entries(owner.store)), await waiting(owner.store)) == (2, ["a"])


@linux_only
@pytest.mark.parametrize("checkpointed", [False, True])
async def test_a_read_in_mid_snapshot_leaves_the_snapshot_whole(
    path, opened, monkeypatch, checkpointed
):
    owner = await start(opened(path))
    await owner.write(b"x" * 50_000)
    if checkpointed:
        another_program(path, "PRAGMA wal_checkpoint")

    def overwrite():
        read_files(path)
        another_program(path, "UPDATE entries SET body = zeroblob(length(body))")
        another_program(path, "PRAGMA wal_checkpoint(TRUNCATE)")

    during(monkeypatch, owner.store, "entries", overwrite)
    assert await entries(owner.store) == [b"first", b"x" * 50_000]


@linux_only
async def test_no_other_program_resets_the_index_of_a_live_store(path, opened):
    await start(opened(path))
    read_files(path)
    code = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+b'), 6, 1, 128)"  # as SQLite asks
    asked = subprocess.run([sys.executable, "-c", code, beside(path, "-shm")], capture_output=True)
    assert b"BlockingIOError" in asked.stderr


async def test_a_child_that_outlives_its_parent_has_locks_of_its_own(
    path, any_locks, opened, spawn
):
    child = spawn(path, "fork_and_leave")
    assert child.stdout.readline() == "started\n"
    another_program(path)
    assert step(child, "") == "ok"
    child.stdout.read()
    assert await entries(opened(path)) == [b"first", b"second"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
async def test_a_child_forked_in_mid_commit_can_write(path, any_locks, opened, monkeypatch):
    monkeypatch.setattr(_sqlite_locks, "BUSY_SECONDS", 10)
    owner, committing, codes = await start(opened(path)), threading.Event(), []
    forking, before_fork = threading.Event(), _sqlite_file._slots._lock

    class Announcing:
        """Lets the commit go on once the fork has begun."""

        release = before_fork.release
        __enter__, __exit__ = before_fork.__enter__, before_fork.__exit__

        def acquire(self):
            forking.set()
            return before_fork.acquire()

    def fork():
        committing.wait()
        if (pid := os.fork()) == 0:
            try:
                os._exit(not asyncio.run(owner.store.post("run", message("child"))))
            finally:
                os._exit(2)
        forking.set()
        codes.append(os.waitpid(pid, 0)[1])

    monkeypatch.setattr(_sqlite_file._slots, "_lock", Announcing())
    during(monkeypatch, owner.store, "save", lambda: (committing.set(), forking.wait()))
    (thread := threading.Thread(target=fork)).start()
    await owner.write(status="running")
    thread.join()
    await owner.hears(["child"], "the parent keeps its run, and goes on watching")
    assert (codes, (await owner.write(take=["child"])).accepted) == ([0], True)


def replace(file):
    os.replace(shutil.copy(file, beside(file, ".new")), file)


@pytest.mark.parametrize("disturb", [os.unlink, replace, lambda path: shutil.rmtree(path.parent)])
async def test_a_store_whose_file_is_gone_refuses_until_it_is_closed(
    path, any_locks, opened, disturb
):
    store = opened(path)
    owner = await start(store)
    disturb(path)
    with pytest.raises(StoreError):
        await owner.write()
    for call in (start(store, "new"), store.save_checkpoint("x", b""), store.runs()):
        with pytest.raises(StoreError, match="removed, moved or replaced"):
            await call
    await start(opened(path), "by another store")
    store.close()
    await start(store, "new")
    assert {"new", "by another store"} <= {run.run_id for run in await opened(path).runs()}


async def test_a_file_that_is_moved_away_takes_its_commits_along(path, any_locks, opened):
    owner = await start(opened(path))
    moved = path.rename(path.with_name("moved.db"))
    with pytest.raises(StoreError, match="moved"):
        await owner.write()
    assert await entries(opened(moved)) == [b"first"]


@linux_only
@pytest.mark.parametrize("noticed_by", ["a write", "close"])
async def test_an_exact_copy_in_place_of_the_database_keeps_the_log(path, opened, noticed_by):
    owner = await start(opened(path))
    await owner.write(b"second")
    replace(path)
    if noticed_by == "a write":
        with pytest.raises(StoreError, match="replaced"):
            await owner.write()
    else:
        owner.store.close()
    assert await entries(opened(path)) == [b"first", b"second"]


async def test_a_restored_backup_is_not_mixed_with_the_old_log(path, any_locks, opened):
    owner = await start(opened(path))
    another_program(path, f"VACUUM INTO '{path}.backup'")
    await owner.write(b"x" * 50_000)
    os.replace(beside(path, ".backup"), path)
    assert await entries(opened(path)) == [b"first"]


@pytest.mark.slow
@pytest.mark.parametrize("suffixes", [["-wal"], ["-shm"], ["-wal", "-shm"]])
async def test_a_removed_log_or_index_costs_no_commit(path, any_locks, opened, spawn, suffixes):
    child = spawn(path, "write_when_told")
    child.stdout.readline()
    for suffix in suffixes:
        beside(path, suffix).unlink()
    assert step(child, "second") == "ok"
    child.kill()
    child.wait()
    assert await entries(opened(path)) == [b"first", b"second"]


async def test_a_closed_store_is_whole_in_one_file(path, any_locks, opened, tmp_path):
    store = opened(path)
    await (await start(store)).release()
    store.close()
    assert list(path.parent.iterdir()) == [path]
    assert await entries(opened(shutil.copy(path, tmp_path / "copy.db"))) == [b"first"]


@linux_only
def test_a_closing_connection_holds_no_lock_on_the_index(path):
    """Newer versions of SQLite keep the log if they find one."""
    path.parent.mkdir()
    for suffix in ("", "-wal", "-shm"):
        beside(path, suffix).touch()
    with closing(_sqlite_locks.LinuxLocks(str(path))) as locks:
        locks.pin_log()
        locks.unpin()
        with beside(path, "-shm").open("r+b") as index:
            fcntl.lockf(index, fcntl.LOCK_EX | fcntl.LOCK_NB)  # raises if any byte is locked


async def test_closing_saves_a_log_that_was_removed(path, any_locks, opened):
    store = opened(path)
    await (await start(store)).release()
    beside(path, "-wal").unlink()
    store.close()
    assert await entries(store) == [b"first"]


@pytest.mark.parametrize(
    "disturb",
    [
        os.unlink,
        lambda path: beside(path, "-wal").unlink(),
        lambda path: os.link(path, beside(path, ".link")),
    ],
)
async def test_a_commit_during_which_the_files_change_is_not_confirmed(
    path, any_locks, opened, monkeypatch, disturb
):
    owner = await start(opened(path))
    during(monkeypatch, owner.store, "save", lambda: disturb(path))
    with pytest.raises(StoreError, match="removed"):
        await owner.write(status="completed")


async def test_a_stale_connection_leaves_a_newer_log_alone(path, opened, spawn, monkeypatch):
    monkeypatch.setattr(_sqlite_locks, "_has_descriptor_locks", lambda: False)
    monkeypatch.setenv("PORTABLE_LOCKS", "1")
    store = opened(path)
    await store.save_checkpoint("saved", b"")
    read_files(path)
    another_program(path)
    child = spawn(path, "write_when_told")
    child.stdout.readline()
    child.kill()
    child.wait()
    store.close()
    assert (await entries(store), await store.checkpoints()) == ([b"first"], ["saved"])


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize("suffix", ["", "-wal", "-shm"])
@pytest.mark.parametrize("disturb", [os.unlink, replace])
async def test_no_process_joins_one_that_has_other_files(
    path, opened, spawn, monkeypatch, disturb, suffix
):
    monkeypatch.setattr(_sqlite_file, "MISMATCH_SECONDS", 0)
    child, store = spawn(path, "stay_idle"), opened(path)
    child.stdout.readline()
    disturb(beside(path, suffix))
    with pytest.raises(StoreError, match="open in another process"):
        await start(store, "new")
    child.communicate("\n")
    await start(store, "new")
    if suffix:
        assert await entries(store) == [b"first"]


async def test_a_hard_link_is_refused_under_both_names_while_it_lasts(path, any_locks, opened):
    owner, link = await start(opened(path)), path.with_name("link.db")
    os.link(path, link)
    for call in (owner.write(), Owner(opened(link), "run").acquire(), opened(path).runs()):
        with pytest.raises(StoreError, match="hard link"):
            await call
    link.unlink()
    await owner.write(b"second")
    assert await entries(opened(path)) == [b"first", b"second"]


@pytest.mark.parametrize(
    "overwrite",
    [
        lambda path: os.truncate(path, 0),
        lambda path: os.truncate(beside(path, "-wal"), 0),
        pytest.param(lambda path: path.write_bytes(b"x" * path.stat().st_size), marks=linux_only),
    ],
)
async def test_a_file_that_is_overwritten_in_place_is_refused(path, opened, overwrite):
    store = opened(path)
    await start(store, "older")
    store.close()
    owner = await start(store)
    overwrite(path)
    for _ in range(2):
        with pytest.raises(DamagedData, match="overwritten"):
            await owner.write()


@pytest.mark.parametrize(
    "disturb",
    [
        lambda path: os.utime(path, (1, 1)),
        lambda path: another_program(path, "PRAGMA wal_checkpoint(TRUNCATE)"),
        lambda path: another_program(path, "VACUUM"),
        lambda path: os.truncate(beside(path, "-shm"), 0),
    ],
)
async def test_what_harms_no_data_stops_no_write(path, any_locks, opened, monkeypatch, disturb):
    store = opened(path)
    await store.save_checkpoint("saved", b"")
    monkeypatch.setattr(store._handle.committer.database, "changed_keys", list)
    owner = await start(store)
    disturb(path)
    await owner.write(b"second")
    assert await entries(opened(path)) == [b"first", b"second"]


async def test_a_log_left_without_its_database_is_not_replayed(path, any_locks, opened, spawn):
    child = spawn(path, "write_when_told")
    child.stdout.readline()
    child.kill()
    child.wait()
    path.unlink()
    await start(store := opened(path), "new")
    assert [run.run_id for run in await store.runs()] == ["new"]


async def test_a_name_with_the_marks_of_a_uri_is_a_plain_name(tmp_path, any_locks, opened):
    store = opened(tmp_path / "a?mode=memory#%41 é.db")
    await start(store)
    store.close()
    assert os.listdir(tmp_path) == ["a?mode=memory#%41 é.db"]


def modes(*paths):
    return {stat.S_IMODE(path.stat().st_mode) for path in paths}


@pytest.fixture
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


async def test_a_new_store_is_private(path, opened, open_umask):
    await start(opened(path))
    files = list(path.parent.iterdir())
    assert (len(files), modes(*files), modes(path.parent)) == (4, {0o600}, {0o700})


async def test_a_store_that_its_user_has_shared_stays_shared(path, opened, open_umask):
    path.parent.mkdir(0o775)
    with closing(sqlite3.connect(path)):
        path.chmod(0o664)
    await start(opened(path))
    assert (modes(*path.parent.iterdir()), modes(path.parent)) == ({0o664, 0o644}, {0o775})


async def test_only_the_default_folder_ignores_itself_in_git(tmp_path, opened):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    for folder in (".safepoint", "data"):
        store = opened(tmp_path / folder / "runs.db")
        await start(store)
        store.close()
    listed = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], cwd=tmp_path)
    assert listed.split() == [b"data/runs.db"]


def test_without_unix_locks_importing_works_and_the_store_says_why_it_cannot():
    code = (
        "import asyncio, os, sys; sys.modules['fcntl'] = None; del os.fork, os.register_at_fork\n"
        "from safepoint.stores import *\nfrom safepoint import *\n"
        "try: SqliteStore('runs.db')\nexcept Refused as error: print(error)"
    )
    assert "Unix" in subprocess.check_output([sys.executable, "-c", code], text=True)
