"""A store that the last release made, as this version finds it. See also durable/test_release."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from safepoint import StoreError
from safepoint.testing._store_probe import together
from tests.stores.serving import listed, make, own, send, start
from tests.stores.test_postgres_deployments import new_role, set_default
from tests.support.postgres import execute
from tests.support.runs import rule

pytestmark = [pytest.mark.anyio, rule("K7")]

FIXTURES = Path(__file__).parents[1] / "fixtures/format-1"


@pytest.fixture
def anyio_backend():
    return "asyncio"


def released(location):
    if "://" in location:
        execute(location, (FIXTURES / "postgres.sql").read_bytes() + b"; RESET ALL")
    else:
        Path(location).parent.mkdir(exist_ok=True)
        shutil.copyfile(FIXTURES / "sqlite.db", location)
    return location


async def read_everything(store):
    infos = await store.runs()
    assert {info.run_id for info in infos} == {"main", "loop", "rewound"}
    assert await store._page_of_runs({}, None, None, None) == [(info, {}) for info in infos]
    assert await listed(store, status="completed") == ["rewound"]
    assert await listed(store, {"a": "b", "c": "d"}) == await store._due_runs("", 2**60, 9) == []
    assert await store._labels_of("main") == {}
    snapshots = [await store.read(info.run_id) for info in infos]
    assert (await store._follow_run(infos[0].run_id, None))[:3] == (
        infos[0],
        snapshots[0].entries,
        [],
    )
    return snapshots


async def serve(store, run_id="new"):
    await send(store, run_id, {"a": run_id})
    assert run_id in await store._due_runs("bot", 0, 99)
    owner = await own(store, run_id)
    owner.share().say("s", 0, "text")
    await owner.write("running")
    assert (await store._follow_run(run_id, None)).pieces == [("s", 0, "text")]
    assert await listed(store, {"a": run_id}, "running") == [run_id]
    await store.delete(owner.claim)


async def test_stores_that_upgrade_at_once_keep_every_run(location, opened):
    reader = opened(released(location))
    if "://" not in location:  # PostgreSQL is upgraded by a read too
        await read_everything(reader)
    await together(*(serve(opened(location), str(number)) for number in range(4)))
    assert [each.info.length for each in await read_everything(reader)] == [7, 5, 28]
    await send(opened(location), "main", {"a": "b"})
    assert await listed(reader, {"a": "b"}) == await reader._due_runs("bot", 0, 9) == ["main"]


async def test_reading_leaves_a_sqlite_file_as_it_is(tmp_path, opened):
    store = opened(path := released(str(tmp_path / "runs.db")))
    before = await read_everything(store)
    mark = (await store._follow_run("main", None)).mark
    store.close()
    assert Path(path).read_bytes() == (FIXTURES / "sqlite.db").read_bytes()
    await serve(store)
    assert await read_everything(store) == before
    await (await own(store, "main")).write()
    assert (await store._follow_run("main", mark)).entries == [b"28"]
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA user_version").fetchall() == [(1,)]


@pytest.mark.service
async def test_a_read_only_database_is_read_without_the_upgrade(postgres_url, opened):
    set_default(released(postgres_url), "default_transaction_read_only = on")
    await read_everything(opened(postgres_url))
    assert execute(postgres_url, "SELECT to_regclass('safepoint_labels')") == [(None,)]


@pytest.mark.service
async def test_a_role_that_cannot_upgrade_serves_once_another_has(postgres_url, opened):
    (role, url), (owner, owners_url) = new_role(released(postgres_url)), new_role(postgres_url)
    execute(
        postgres_url,
        f"ALTER TABLE safepoint_runs OWNER TO {owner};"
        f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}",
    )
    for each in (owners_url, url):  # the owner may not create tables in this schema
        execute(postgres_url, f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {owner}")
        await read_everything(store := opened(each))
    running = await start(store, "unserved")
    running.share().say("s", 0, "text")
    assert await running.write("completed")
    for call in (send(store, "new"), make(store, "labelled", labels={"a": "b"})):
        with pytest.raises(StoreError, match="as the tables' owner"):
            await call
    await opened(postgres_url).runs()
    await serve(store)
    owners = "SELECT tableowner FROM pg_tables WHERE tablename ~ 'safepoint_(labels|pieces)'"
    assert execute(postgres_url, owners) == [(owner,)] * 2


@pytest.mark.service
async def test_an_upgrade_that_finds_the_runs_locked_is_made_at_a_later_send(postgres_url, opened):
    store = opened(released(postgres_url))
    with psycopg.connect(postgres_url) as backup:
        backup.execute("LOCK safepoint_runs IN ACCESS SHARE MODE")
        await make(store, "unserved")
        with pytest.raises(StoreError, match="backup"):
            await send(store, "new")
    await serve(store)


@pytest.mark.service
async def test_a_delete_by_hand_takes_the_rows_of_its_own_schema(postgres_url, opened):
    execute(postgres_url, "CREATE SCHEMA a; CREATE SCHEMA b")
    for schema in "ab":
        await send(opened(f"{postgres_url}?options=-csearch_path%3D{schema}"), "r", {"a": "b"})
    execute(postgres_url, "SET search_path = b; DELETE FROM a.safepoint_runs")
    counts = [execute(postgres_url, f"SELECT count(*) FROM {x}.safepoint_labels") for x in "ab"]
    assert counts == [[(0,)], [(1,)]]
