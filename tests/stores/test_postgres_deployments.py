"""PostgreSQL as people run it: published, replicated, pooled, and with settings of their own."""

import itertools
import time
from pathlib import Path

import psycopg
import pytest

from safepoint._errors import StoreError, UnknownRun
from safepoint.stores import _postgres_connection
from safepoint.testing._store_probe import Owner, message, start, together, waiting
from tests.support.postgres import PostgresServer, execute

pytestmark = [pytest.mark.anyio, pytest.mark.service]

RELEASED = Path(__file__).parents[1] / "fixtures/format-1/postgres.sql"
PUBLISH = "CREATE PUBLICATION everything FOR ALL TABLES"
_roles = itertools.count()


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def change_every_table(store, run_id="é\U0001f600"):
    owner = await start(store, run_id)
    await store.post(run_id, message("é", b"\0\xff\\'%s"))
    assert (await store.read(run_id)).inbox.letters == (message("é", b"\0\xff\\'%s"),)
    await owner.write(b"\0\xff\\'%s", take=["é"], status="completed")
    found = await store.read(run_id)
    assert (found.info.status, found.entries) == ("completed", [b"first", b"\0\xff\\'%s"])
    for document in (b"old", b"new"):
        await store.save_checkpoint(run_id, document)
    assert await store.delete_checkpoint(run_id)
    await store.delete(owner.claim)
    store.close()


def schemas(url):
    found = execute(url, "SELECT schemaname FROM pg_tables WHERE tablename = 'safepoint_store'")
    return sorted(name for (name,) in found)


def set_default(url, setting):
    execute(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET {setting}")


def new_role(url):
    """Its name, and the URL by which it connects."""
    role = f"role_{next(_roles)}"
    execute(url, f"CREATE ROLE {role} LOGIN")
    return role, url.replace("postgres@", f"{role}@")


async def run_ids(store):
    return [run.run_id for run in await store.runs()]


@pytest.mark.parametrize("released", [False, True])
async def test_all_tables_may_be_published(postgres_url, opened, released):
    if released:
        execute(postgres_url, RELEASED.read_bytes())
    execute(postgres_url, PUBLISH)
    await change_every_table(opened(postgres_url))
    assert execute(postgres_url, "SELECT format FROM safepoint_store") == [(1,)]


async def test_a_migration_that_finds_its_table_locked_is_made_later(postgres_url, opened):
    execute(postgres_url, RELEASED.read_bytes())
    store = opened(postgres_url)
    with psycopg.connect(postgres_url) as backup:
        backup.execute("LOCK safepoint_letters IN ACCESS SHARE MODE")
        await change_every_table(opened(postgres_url))
        owner = await start(store)
    execute(postgres_url, PUBLISH)
    with pytest.raises(StoreError, match="REPLICA IDENTITY"):
        await owner.write(status="running")  # an entry alone touches no table without a key
    assert (await owner.write(status="running")).accepted


async def test_a_role_that_cannot_migrate_works_or_is_told_who_can(postgres_url, opened):
    execute(postgres_url, RELEASED.read_bytes())
    role, url = new_role(postgres_url)
    execute(postgres_url, f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")
    await change_every_table(opened(url))
    execute(postgres_url, PUBLISH)
    with pytest.raises(StoreError, match="as the tables' owner"):
        await start(opened(url))
    await opened(postgres_url).runs()
    await change_every_table(opened(url))


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1", "EUC_JP"])
async def test_the_database_may_have_any_encoding(postgres, opened, monkeypatch, encoding):
    url = postgres.fresh_database(f"ENCODING '{encoding}' TEMPLATE template0")
    monkeypatch.setenv("PGCLIENTENCODING", "SQL_ASCII")
    await change_every_table(opened(url))


@pytest.mark.parametrize("pooled", [False, True])
async def test_the_databases_defaults_do_not_matter(postgres_url, pgbouncer, opened, pooled):
    for setting in (
        "default_transaction_isolation = serializable",
        "standard_conforming_strings = off",
        "bytea_output = escape",
        "extra_float_digits = -15",
        "synchronous_commit = off",
    ):
        set_default(postgres_url, setting)
    execute(postgres_url, RELEASED.read_bytes().replace(b"'\\x", b"E'\\\\x"))
    execute(
        postgres_url,
        "ALTER TABLE safepoint_entries ADD settings text DEFAULT "
        "current_setting('synchronous_commit') || ', ' || current_setting('transaction_isolation')",
    )
    store = opened(pgbouncer().url(postgres_url) if pooled else postgres_url)
    await change_every_table(store)
    await start(store)
    assert (await store.read("main")).info.updated_at == 1798200209.0577002
    last = "SELECT settings FROM safepoint_entries ORDER BY run DESC LIMIT 1"
    assert execute(postgres_url, last) == [("on, read committed",)]


@pytest.mark.parametrize("first", ["public", "app"])
@pytest.mark.parametrize("later", ["postgres, public, app", "postgres", "missing"])
async def test_a_store_is_found_after_the_search_path_has_changed(
    postgres_url, opened, first, later
):
    execute(postgres_url, "CREATE SCHEMA app")
    set_default(postgres_url, f"search_path = {first}")
    await start(opened(postgres_url))
    execute(postgres_url, "CREATE SCHEMA postgres")
    set_default(postgres_url, f"search_path = {later}")
    assert (await run_ids(opened(postgres_url)), schemas(postgres_url)) == (["run"], [first])


async def test_a_schema_that_the_url_names_has_a_store_of_its_own(postgres_url, opened):
    execute(postgres_url, "CREATE SCHEMA a; CREATE SCHEMA b")
    await start(opened(f"{postgres_url}?options=-csearch_path%3Da"), "in a")
    await start(opened(postgres_url), "in public")
    await start(opened(f"{postgres_url}?options=-csearch_path%3Db,public"), "in b")
    assert await run_ids(opened(postgres_url)) == ["in public"]
    assert schemas(postgres_url) == ["a", "b", "public"]


async def test_a_role_with_its_own_schema_passes_over_a_store_that_it_cannot_read(
    postgres_url, opened
):
    await start(opened(postgres_url))
    role, url = new_role(postgres_url)
    execute(postgres_url, f"CREATE SCHEMA AUTHORIZATION {role}")
    await start(opened(url))
    assert schemas(postgres_url) == ["public", role]


async def test_a_store_whose_schema_is_dropped_is_made_nowhere_else(postgres_url, opened):
    await start(store := opened(postgres_url))
    store.close()
    execute(postgres_url, "DROP SCHEMA public CASCADE")
    with pytest.raises(StoreError, match="schema"):
        await start(store)


async def test_a_schema_that_cannot_be_told_is_refused(postgres_url, opened):
    with pytest.raises(StoreError, match="no schema on the search path"):
        await start(opened(f"{postgres_url}?options=-csearch_path%3Dmissing"))
    execute(postgres_url, "CREATE SCHEMA postgres; CREATE SCHEMA other")
    for schema in ("public", "postgres"):
        await start(opened(f"{postgres_url}?options=-csearch_path%3D{schema}"))
    set_default(postgres_url, "search_path = other")
    with pytest.raises(StoreError, match="schemas postgres, public"):
        await start(opened(postgres_url))


@pytest.mark.parametrize("pooled", [False, True])
async def test_a_schemas_name_stays_text(postgres_url, pgbouncer, opened, pooled):
    quoted = '"A ""b""; %s {c} $$\'"'
    execute(postgres_url, f"CREATE SCHEMA {quoted}")
    set_default(postgres_url, f"search_path = {quoted}")
    await change_every_table(opened(pgbouncer().url(postgres_url) if pooled else postgres_url))
    assert schemas(postgres_url) == ['A "b"; %s {c} $$\'']


SESSION = """
SELECT (SELECT array_agg((name, setting)::text ORDER BY name) FROM pg_settings
        WHERE name <> 'application_name' AND name NOT LIKE 'plpgsql.%'),
    (SELECT count(*) FROM pg_prepared_statements), (SELECT count(*) FROM pg_listening_channels()),
    (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
    pg_backend_pid()
"""


@pytest.mark.parametrize("mode", ["transaction", "statement"])
async def test_nothing_is_left_on_a_poolers_connection(postgres_url, pgbouncer, opened, mode):
    set_default(postgres_url, "synchronous_commit = off")
    url = pgbouncer(mode=mode, size=1).url(postgres_url)
    before = execute(url, SESSION)
    owner = await start(opened(url))
    await opened(url).post("run", message("a"))
    await owner.hears(["a"], "a letter from another store")
    await together(*(change_every_table(opened(url), str(number)) for number in range(8)))
    assert execute(url, SESSION) == before


@pytest.mark.parametrize("mode", ["transaction", "session"])
async def test_pooled_and_direct_stores_hear_of_each_other(postgres_url, pgbouncer, opened, mode):
    pooled = opened(pgbouncer(mode=mode, size=8).url(postgres_url))
    direct = opened(postgres_url)
    for run_id, (store, other) in enumerate([(pooled, direct), (direct, pooled)]):
        owner = await start(store, str(run_id))
        for count in (1, 2):
            await other.post(str(run_id), owner.control(str(count)))
            await owner.hears(["1", "2"][:count], "a cancel from elsewhere")


async def test_another_clients_search_path_does_not_hide_the_store(postgres_url, pgbouncer, opened):
    url = pgbouncer(size=1).url(postgres_url)
    owner = await start(opened(url))
    execute(url, "CREATE SCHEMA theirs; SET search_path = theirs")
    await owner.write()
    assert (await opened(url).read("run")).info.length == 2


@pytest.fixture
def primary(postgres):
    with PostgresServer() as server:
        yield server


@pytest.fixture
def standby(primary):
    with PostgresServer(standby_of=primary) as server:
        yield server


def url_of(*servers):
    hosts = ",".join(f"127.0.0.1:{server.port}" for server in servers)
    return f"postgresql://postgres@{hosts}/postgres?lease=60"


def catch_up(standby, primary):
    ((position,),) = execute(primary.url(), "SELECT pg_current_wal_lsn()::text")
    while execute(standby.url(), f"SELECT pg_last_wal_replay_lsn() < '{position}'") == [(True,)]:
        time.sleep(0.01)


@pytest.mark.slow
async def test_a_standby_alone_serves_reads_and_refuses_changes_by_name(primary, standby, opened):
    store = opened(standby.url())
    with pytest.raises(StoreError, match="is a standby"):
        await store.runs()
    await (await start(opened(primary.url()))).release()
    catch_up(standby, primary)
    assert await run_ids(store) == ["run"]
    for call in (Owner(store, "run").acquire(), store.post("not here yet", message("a"))):
        with pytest.raises(StoreError, match="is a standby"):
            await call
    standby.promote()
    await Owner(store, "run").acquire()


@pytest.mark.slow
async def test_a_store_keeps_to_the_primary_and_follows_a_failover(
    primary, standby, opened, monkeypatch
):
    monkeypatch.setattr(_postgres_connection, "TIMEOUT_SECONDS", 2)
    store, late = opened(url_of(standby, primary)), opened(url_of(primary, standby))
    owner = await start(store)
    catch_up(standby, primary)
    execute(standby.url(), "SELECT pg_wal_replay_pause()")

    primary.stop()
    for result in await together(owner.write(), store.read("run")):
        assert isinstance(result, StoreError) and "standby" in str(result)
    for _ in range(3):  # each of its readers connects to the standby
        with pytest.raises(UnknownRun):
            await late.read("second")
    primary.start()
    await owner.write(b"second")
    await start(late, "second")
    assert [sorted(await run_ids(late)) for _ in range(6)] == [["run", "second"]] * 6

    execute(standby.url(), "SELECT pg_wal_replay_resume()")
    catch_up(standby, primary)
    primary.stop("immediate")
    standby.promote()
    await late.post("run", message("a"))
    await owner.hears(["a"], "the owner listens on the new primary")
    await owner.write(b"third", take=["a"])
    assert (await late.read("run")).entries == [b"first", b"second", b"third"]
    assert await waiting(late) == []
