"""Serving and following on SQLite and PostgreSQL: real deaths, shared work, failed writes."""

import anyio
import pytest

from safepoint import StoreError
from safepoint.stores import _sqlite_serving
from safepoint.testing._store_probe import together
from tests.stores.serving import listed, own, start
from tests.stores.test_sqlite import execute as execute_in_sqlite
from tests.stores.test_sqlite import writing_connection
from tests.support.postgres import execute
from tests.support.runs import rule

pytestmark = [pytest.mark.anyio, rule("V3")]


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def follow_until(store, run_id, is_enough):
    progress = await store._follow_run(run_id, None)
    with anyio.fail_after(30):
        while not is_enough(progress):
            progress = await store._follow_run(run_id, progress.mark)
    return progress


@rule("V2")
async def test_a_killed_owners_run_is_due_and_keeps_its_text(location, opened, spawn):
    child, store = spawn(location, "stream"), opened(location)
    child.stdout.readline()
    alive = await follow_until(store, "run", lambda progress: progress.pieces)
    assert await store._due_runs("bot", 0, 9) == await listed(store, status="failed") == []
    child.kill()
    child.wait()
    if "://" in location:
        assert await store._due_runs("bot", 0, 9) == []
        execute(location, "UPDATE safepoint_holders SET expires = 1")
    assert await store._due_runs("bot", 0, 9) == await listed(store, status="failed") == ["run"]
    assert (await store._follow_run("run", alive.mark)).info.owner is None
    owner = await own(store, "run")
    owner.share().say("t", 0, "again")
    await owner.write()
    assert (await store._follow_run("run", alive.mark)).pieces == [("t", 0, "again")]
    assert (await store._follow_run("run", None)).pieces == [("s", 0, "said"), ("t", 0, "again")]


async def test_many_runs_share_one_write_and_one_poll(location, opened, monkeypatch):
    monkeypatch.setattr("safepoint.stores._live.FOLLOW_SECONDS", 60)
    monkeypatch.setattr(_sqlite_serving, "MOST_NEW_PIECES", 200)
    store, other, run_ids = opened(location), opened(location), [str(n) for n in range(150)]
    owners = await together(*(start(store, run_id) for run_id in run_ids))
    sources = [owner.share() for owner in owners]
    found = await together(*(other._follow_run(run_id, None) for run_id in run_ids))
    writer, reader = store._handle.committer.database, other._handle.committer.database
    writes, polls, save_live, follow = [], [], writer.save_live, reader.follow
    monkeypatch.setattr(
        writer, "save_live", lambda each: writes.append(len(each)) or save_live(each)
    )
    monkeypatch.setattr(reader, "follow", lambda asks: polls.append(len(asks)) or follow(asks))

    async def speak(offset):
        polls.clear()
        while len(run_ids) not in polls:  # two followers of each run make one ask
            await anyio.sleep(0.005)
        store._handle.committer._queue.put(
            lambda: [each.say("s", offset, n) for n, each in zip(run_ids, sources, strict=True)]
        )

    for offset in range(3):
        with anyio.fail_after(30):
            marks = [(each.info.run_id, each.mark) for each in found[:150]] * 2
            *found, _ = await together(*(other._follow_run(*each) for each in marks), speak(offset))
        assert [each.pieces for each in found] == [[("s", offset, n)] for n in run_ids] * 2
        assert max(polls) == 150
    assert writes == [150] * 3
    assert [each.offset for each in (await other._follow_run("7", None)).pieces] == [0, 1, 2]
    sources[7].drop("s")
    await owners[7].write()
    assert (await other._follow_run("7", None)).pieces == []


async def test_pieces_whose_write_fails_come_later_and_once(location, opened, monkeypatch):
    store = opened(location)
    owner = await start(store, "r")
    database, source = store._handle.committer.database, owner.share()
    save_live = database.save_live

    def lose_the_answer(writes):
        save_live(writes)
        raise OSError("no space")

    with monkeypatch.context() as patch:
        patch.setattr(database, "save_live", lose_the_answer)
        source.say("s", 0, "a")
        assert await owner.write()
    source.say("s", 1, "b")
    store.close()
    assert (await store._follow_run("r", None)).pieces == [("s", 0, "a"), ("s", 1, "b")]


async def test_an_owner_that_was_replaced_unawares_changes_no_piece(location, opened):
    store = opened(location)
    owner = await start(store, "r")
    source = owner.share()
    source.say("s", 0, "a")
    await owner.write()
    if "://" in location:
        execute(location, "UPDATE safepoint_runs SET token = token + 1")
    else:
        execute_in_sqlite(location, "UPDATE runs SET token = token + 1")
    source.drop("s")
    source.say("t", 0, "b")
    store.close()
    assert (await store._follow_run("r", None)).pieces == [("s", 0, "a")]


async def test_a_follower_outlives_a_close_and_hears_of_a_failure(location, opened, monkeypatch):
    monkeypatch.setattr("safepoint.stores._live.FOLLOW_SECONDS", 60)
    await start(opened(location), "r")
    store = opened(location)
    first = await store._follow_run("r", None)

    async def close():
        await anyio.wait_all_tasks_blocked()
        store.close()

    with anyio.fail_after(30):
        assert (await together(store._follow_run("r", first.mark), close()))[0].info == first.info
    monkeypatch.setattr(store._handle.start().database, "follow", lambda asks: 1 / 0)
    with pytest.raises(StoreError, match="ZeroDivisionError"):
        await store._follow_run("r", first.mark)


async def test_pieces_are_not_flushed_on_sqlite(tmp_path, opened):
    store, statements = opened(tmp_path / "runs.db"), []
    owner = await start(store, "r")
    writing_connection(store).set_trace_callback(statements.append)
    owner.share().say("s", 0, "a")
    await follow_until(store, "r", lambda progress: progress.pieces)
    assert [x for x in statements if "synchronous" in x] == ["PRAGMA synchronous = NORMAL"]


@pytest.mark.service
@pytest.mark.parametrize("pooled", [False, pytest.param(True, marks=pytest.mark.slow)])
async def test_pieces_alone_are_not_flushed_on_postgres(postgres_url, pgbouncer, opened, pooled):
    store = opened(pgbouncer(size=1).url(postgres_url) if pooled else postgres_url)
    owner = await start(store, "r")
    execute(
        postgres_url,
        """CREATE TABLE commits (relation text, setting text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO commits VALUES (TG_TABLE_NAME, current_setting('synchronous_commit'));
        RETURN NULL; END $$;"""
        + "".join(
            f"CREATE CONSTRAINT TRIGGER note AFTER INSERT ON safepoint_{table} "
            "INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();"
            for table in ("pieces", "entries")
        ),
    )
    owner.share().say("s", 0, "a")
    await owner.write()
    commits = execute(postgres_url, "SELECT * FROM commits")
    assert commits == [("safepoint_pieces", "off"), ("safepoint_entries", "on")]
