import os
import signal
import socket
import traceback

import anyio
import psycopg
import pytest

from safepoint._errors import DamagedData, OwnershipLost, Refused, RunBusy, StoreError
from safepoint.stores import PostgresStore, _postgres_connection
from safepoint.stores import _postgres_sql as sql
from safepoint.testing._store_probe import Owner, message, start, waiting
from tests.support.postgres import execute

pytestmark = [pytest.mark.anyio, pytest.mark.service]


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the server does not depend on it, and the checker runs on both


def outlast_leases(url):
    """Wait, by the database's clock, until each run's lease as it now stands has run out."""
    execute(
        url,
        "SELECT pg_sleep_until(to_timestamp((expires + 1) / 1e3)) "
        "FROM safepoint_holders JOIN safepoint_runs ON holder = id",
    )


async def take_over(url, store):
    for _ in range(3):  # a last renewal may have been on its way
        outlast_leases(url)
        if (await store.read("run")).info.owner is None:
            break
    return await Owner(store, "run").acquire()


@pytest.mark.slow
async def test_a_lease_is_renewed_while_the_loop_is_blocked_and_ends_after_death(
    postgres_url, opened, spawn
):
    child, store = spawn(f"{postgres_url}?lease=2", "hold"), opened(postgres_url)
    token = int(child.stdout.readline())
    outlast_leases(postgres_url)
    with pytest.raises(RunBusy):
        await Owner(store, "run").acquire()
    child.kill()
    assert (await take_over(postgres_url, store)).claim.token > token


async def test_an_owner_frozen_while_writing_is_taken_over_and_fenced_off(
    postgres_url, opened, spawn
):
    child, store = spawn(f"{postgres_url}?lease=2", "write_for_ever"), opened(postgres_url)
    child.stdout.readline()
    child.send_signal(signal.SIGSTOP)
    taker = await take_over(postgres_url, store)
    await taker.write(b"taken")
    child.send_signal(signal.SIGCONT)
    error, written = child.communicate()[0].split()
    assert (error, int(written)) == ("OwnershipLost", taker.position - 1)
    expected = [b"first", *(b"%d" % n for n in range(1, int(written))), b"taken"]
    assert (await store.read("run")).entries == expected


@pytest.mark.slow
async def test_a_client_frozen_before_its_commit_does_not_block_a_takeover(postgres_url, opened):
    store = opened(postgres_url)
    await (await start(store)).release()
    with psycopg.connect(postgres_url, autocommit=True) as frozen:
        wire = frozen.pgconn  # sends a statement, and never the Sync that would commit it
        wire.enter_pipeline_mode()
        wire.send_query_params(f"{sql.SAVE_MARK} UPDATE safepoint_runs SET length = 9".encode(), [])
        wire.send_flush_request()
        wire.flush()
        assert wire.get_result().command_tuples == 1
        assert (await Owner(store, "run").acquire()).position == 1
        frozen.close()


async def test_a_write_decided_under_a_lease_is_not_saved_after_it(
    postgres_url, opened, monkeypatch
):
    store = opened(f"{postgres_url}?lease=1")
    owner = await start(store)
    database = store._handle.committer.database
    save = database.save

    def save_late(rows):
        if any(row.added for row in rows):
            database._lease._ended.set()
            outlast_leases(postgres_url)
            outlast_leases(postgres_url)
        return save(rows)

    monkeypatch.setattr(database, "save", save_late)
    with pytest.raises(OwnershipLost):
        await owner.write()
    assert (await store.read("run")).info.length == 1


async def test_an_idle_owner_is_told_of_a_lost_lease_and_can_own_again(postgres_url, opened):
    owner = await start(opened(f"{postgres_url}?lease=2"))
    execute(postgres_url, "UPDATE safepoint_holders SET expires = 0")
    await owner.hears(None, "the lease is lost")
    with pytest.raises(OwnershipLost):
        await owner.write()
    # Only the database's deadline was moved, so the renewer may not have noticed yet.
    await anyio.to_thread.run_sync(owner.store._handle.committer.database._lease._ended.wait)
    await owner.acquire()
    await opened(postgres_url).post("run", message("a"))
    await owner.hears(["a"], "the new lease has a listener too")


@pytest.mark.parametrize("mode", ["fast", pytest.param("immediate", marks=pytest.mark.slow)])
async def test_a_restart_loses_no_claim_and_no_letter(postgres, postgres_url, opened, mode):
    owner, other = await start(opened(f"{postgres_url}?lease=60")), opened(postgres_url)
    await other.post("run", message("a"))
    postgres.restart(mode)
    assert await other.post("run", message("b"))
    await owner.hears(["a", "b"], "the listener comes back")
    assert (await owner.write(take=["a"])).accepted
    assert await waiting(other) == ["b"]


async def test_the_listener_catches_up_on_what_it_missed(postgres_url, opened, monkeypatch):
    owner = await start(opened(postgres_url))
    await opened(postgres_url).post("run", message("a"))
    await owner.hears(["a"], "the listener is up")
    monkeypatch.setattr(sql, "SAVE", sql.SAVE.replace("'safepoint_' ||", "'nobody_' ||"))
    await opened(postgres_url).post("run", message("b"))
    execute(
        postgres_url,
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
        "WHERE datname = current_database() AND pid <> pg_backend_pid()",
    )
    await owner.hears(["a", "b"], "a letter that no notice told of")


async def test_a_grant_whose_answer_is_lost_is_given_back(postgres_url, opened, monkeypatch):
    store = opened(postgres_url)
    await (await start(store)).release()
    database = store._handle.committer.database
    save = database.save

    def lose_the_answer(rows):
        conflicts = save(rows)
        if not rows:
            return conflicts
        monkeypatch.undo()
        raise psycopg.OperationalError("the connection is lost")

    monkeypatch.setattr(database, "save", lose_the_answer)
    with pytest.raises(StoreError, match="connection is lost"):
        await Owner(store, "run").acquire()
    await store.withdraw("run", "any")
    await Owner(opened(postgres_url), "run").acquire()


async def test_a_silent_server_fails_a_write_in_bounded_time(postgres_url, opened, monkeypatch):
    monkeypatch.setattr(_postgres_connection, "TIMEOUT_SECONDS", 1)
    owner = await start(opened(postgres_url))
    backend = owner.store._handle.committer.database._pool[0].connection().info.backend_pid
    os.kill(backend, signal.SIGSTOP)
    try:
        with anyio.fail_after(20), pytest.raises(StoreError, match="no answer"):
            await owner.write()
    finally:
        os.kill(backend, signal.SIGCONT)
    assert (await owner.write()).accepted


async def test_a_newer_format_is_refused(postgres_url, opened):
    await opened(postgres_url).runs()
    execute(postgres_url, "UPDATE safepoint_store SET format = 2")
    with pytest.raises(DamagedData, match="newer"):
        await start(opened(postgres_url))
    assert execute(postgres_url, "SELECT count(*) FROM safepoint_runs") == [(0,)]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1:{closed}/runs",
        "postgresql://me@127.0.0.1:{closed}/runs?password=hunter2&lease=5",
        "postgresql://me:hunter2@127.0.0.1:{port}/postgres",
        "postgresql://me:x@hunter2@127.0.0.1:{closed}/runs",
        "postgresql://me:hunter2/x@127.0.0.1:{closed}/runs",
        "postgresql://me:hunter2%zz@127.0.0.1:{closed}/runs",
        "postgresql://me:hunter2@[127.0.0.1:{closed}/runs",
        "postgresql://me:hunter2@127.0.0.1:{closed}/runs?colour=red",
        "host=127.0.0.1 port={closed} password=hunter2",
    ],
)
async def test_a_bad_url_gives_one_line_without_the_password(postgres, url):
    with socket.socket() as closed, pytest.raises((StoreError, Refused)) as raised:
        closed.bind(("127.0.0.1", 0))
        store = PostgresStore(url.format(closed=closed.getsockname()[1], port=postgres.port))
        assert "hunter2" not in repr(store)
        await store.runs()
    assert "\n" not in str(raised.value)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("lease", ["0", "-1", "nan", "inf", "soon", ""])
def test_a_bad_lease_is_refused(lease):
    with pytest.raises(Refused, match="lease"):
        PostgresStore(f"postgresql://127.0.0.1/runs?lease={lease}")
