"""Pages and due runs cost by the page, as the databases themselves tell it (V4)."""

import itertools
import json
import re
import sqlite3
from contextlib import closing

import anyio
import pytest

from safepoint.stores._following import FollowRequest
from safepoint.stores._live import Mark
from safepoint.stores._paging import PROBE_ROWS, Label, page_query
from tests.stores.serving import make
from tests.support.postgres import execute
from tests.support.runs import rule

pytestmark = rule("V4")

RUNS, PAGE = 3000, 5
COMMON, RARE = Label("tenant", "all"), Label("user", "few")


def fill(location, opened):
    """Runs at rest. A few have failed, a few others have the rare label, and all will wake."""
    store = opened(location)
    anyio.run(make, store, "first")
    is_sqlite = "://" not in location
    table = "" if is_sqlite else "safepoint_"

    def blob(text):
        return f"CAST({text} AS {'BLOB' if is_sqlite else 'bytea'})"

    statements = [
        f"""WITH RECURSIVE n (i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < {RUNS})
        INSERT INTO {table}runs (key, name, token, stamp, status, length, updated_at,
            agent, phase, sent, scheduled_at, wake, due)
        SELECT i, {blob("'r' || i")}, 1, 0,
            CASE WHEN i % 300 = 1 THEN 'failed' ELSE 'completed' END, 1, i,
            {blob("'bot'")}, 'resting', 0, i, i, i FROM n""",
        *(
            f"""INSERT INTO {table}labels SELECT key, {blob(repr(label.name))},
            {blob(repr(label.value))}, '{label.hash()}', status, updated_at
            FROM {table}runs WHERE key % {every} = 0"""
            for label, every in ((COMMON, 1), (RARE, 300))
        ),
    ]
    if is_sqlite:
        with closing(sqlite3.connect(location)) as connection:
            connection.executescript(";".join(statements))
    else:
        execute(location, ";".join(statements))


def uses(database):
    """Each use of the database, after its name."""
    filters = [[], [COMMON], [RARE], [COMMON, RARE]]
    statuses = [None, "completed", "failed", "running"]
    for labels, status, before in itertools.product(filters, statuses, [None, (RUNS / 2, "")]):
        query = page_query(dict(labels), status, PAGE, before)
        yield query, lambda query=query: database.page(query.rarest_first(database.reach))
    for now in (0, RUNS):
        yield f"due at {now}", lambda now=now: database.due("bot", now, PAGE)
    yield "labels", lambda: database.labels("r7")
    yield "follow", lambda: database.follow([FollowRequest("r7", Mark(), True)])


@pytest.mark.parametrize("analyzed", [False, True])
def test_sqlite_walks_an_index_and_stops(tmp_path, opened, analyzed):
    fill(path := str(tmp_path / "runs.db"), opened)
    if analyzed:
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("ANALYZE")
    database = opened(path)._handle.start().database
    with database.transaction():
        connection = database._thread.connection
        for name, use in uses(database):
            statements, steps = [], itertools.count()
            connection.set_trace_callback(statements.append)
            connection.set_progress_handler(lambda steps=steps: next(steps) < 0, 10)
            use()
            connection.set_trace_callback(None)
            assert next(steps) * 10 < RUNS, name  # a row takes several steps
            plans = (
                connection.execute(f"EXPLAIN QUERY PLAN {re.sub('<=? Inf', '< 9e999', each)}")
                for each in statements
            )
            lines = [line for plan in plans for *_, line in plan]
            assert any("SEARCH" in line for line in lines), name
            if not analyzed:  # or else it knows which tables are tiny
                assert [
                    x for x in lines if re.match(r"SCAN (r|l|runs|labels|\w*pieces)\b", x)
                ] == []


def rows_read(plan):
    rows = plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)
    own = rows * plan["Actual Loops"] if "Relation Name" in plan else 0
    return own + sum(map(rows_read, plan.get("Plans", ())))


@pytest.mark.service
@pytest.mark.parametrize("pooled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_postgres_walks_an_index_and_stops(postgres_url, pgbouncer, opened, pooled):
    fill(postgres_url, opened)
    settings = {"min_duration": 0, "analyze": "on", "level": "notice", "format": "json"}
    alter = f"ALTER DATABASE {postgres_url.rpartition('/')[2]} SET"
    execute(
        postgres_url,
        f"{alter} session_preload_libraries = auto_explain;"
        + "".join(f"{alter} auto_explain.log_{key} = {value};" for key, value in settings.items()),
    )
    url = pgbouncer().url(postgres_url) if pooled else postgres_url
    database, plans = opened(url)._handle.start().database, []
    with database.transaction():
        database._thread.client.connection().add_notice_handler(
            lambda notice: plans.append(json.loads(notice.message_primary.partition("plan:")[2]))
        )
        for _ in ("without statistics", "with them"):
            for name, use in uses(database):
                plans.clear()
                use()
                read = sum(rows_read(each["Plan"]) for each in plans)
                assert plans and read < PROBE_ROWS + 20 * PAGE, name
            execute(postgres_url, "ANALYZE safepoint_runs, safepoint_labels")
