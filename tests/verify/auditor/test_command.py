"""`safepoint verify --journal` and `--all`."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import anyio
import pytest
from click.testing import CliRunner

import safepoint as sp
from safepoint._cli import cli
from safepoint._errors import DamagedData, Refused, UnknownRun
from safepoint._verify.auditor import Check, audit, reading
from safepoint.stores import Write
from tests.fixtures import story
from tests.verify.auditor.forging import OPEN, entries, record, reply, start, user
from tests.verify.auditor.test_forgeries import CHILD_CUT

FORMAT_1 = Path(__file__).parents[2] / "fixtures/format-1"
JOURNALS = {
    "twice": entries(OPEN, user("steer", "A secret.", id="m"), user("steer", "A secret.", id="m")),
    "older": entries(*CHILD_CUT, [reply("pay"), start()]),
    "newer": entries(OPEN, record("novel")),
}


@pytest.fixture
def released(tmp_path):
    return shutil.copy(FORMAT_1 / "sqlite.db", tmp_path)


@pytest.fixture
def forged(released):
    async def add(store):
        for run_id, journal in JOURNALS.items():
            claim, _ = await store.acquire(run_id, lambda inbox: None, create=True)
            for position, entry in enumerate(journal):
                await store.append(claim, Write(position, entry, -1, "running"))
            await store.release(claim)

    with closing(sp.SqliteStore(released)) as store:
        anyio.run(add, store)
    return released


def verify(store, *arguments):
    command = ["verify", "--store", str(store), *arguments]
    return CliRunner().invoke(cli, command, catch_exceptions=False)


def assert_the_story_holds(store):
    result = verify(store, "--all", "--strict", "--json")
    rows = json.loads(result.stdout)["models"]
    assert result.exit_code == 0
    assert {row["run_id"]: row["states"] for row in rows} == {"main": 97, "loop": 17, "rewound": 21}


def test_what_the_release_stored_in_sqlite_holds(released):
    assert_the_story_holds(released)


@pytest.mark.service
def test_what_the_release_stored_in_postgres_holds(postgres_url):
    import psycopg

    with psycopg.connect(postgres_url) as connection:
        connection.execute((FORMAT_1 / "postgres.sql").read_bytes())
    assert_the_story_holds(postgres_url)


def test_the_same_story_told_today_holds():
    async def tell(store):
        await story.tell(store)
        return [audit((await store.read(info.run_id)).entries) for info in await store.runs()]

    assert anyio.run(tell, sp.MemoryStore()) == [[], [], []]


def test_a_broken_rule_is_named_with_its_records_and_no_text(forged):
    result = verify(forged, "--journal", "twice")
    assert result.exit_code == 1
    assert [line.strip() for line in result.stdout.splitlines()[:-1]] == [
        f"FAILED journal of twice: 6 records, 3 entries, {len(Check)} checks",
        f"violates delivered_once (Q1): {Check.delivered_once.demand}",
        "record 4 (entry 1): user",
        "record 5 (entry 2): user",
    ]
    assert result.stdout.endswith("1 FAILED.\n")


def test_json_keeps_the_released_keys_and_adds_the_findings(forged):
    result = verify(forged, "--journal", "twice", "--json")
    place = {"kind": "user", "conversation": 0, "call": None}
    records = [{"record": 4, "entry": 1, **place}, {"record": 5, "entry": 2, **place}]
    (row,) = json.loads(result.stdout)["models"]
    assert row == {
        "name": "journal of twice",
        "run_id": "twice",
        "states": 6,
        "transitions": 3,
        "invariants": len(Check),
        "violations": 1,
        "findings": [
            {"check": "delivered_once", "rule": "Q1", "warning": False, "records": records}
        ],
    }
    assert "violates delivered_once" in result.stderr


@pytest.mark.parametrize(("options", "code"), [([], 0), (["--strict"], 1)])
def test_a_warning_fails_only_a_strict_audit(forged, options, code):
    result = verify(forged, "--journal", "older", *options)
    assert result.exit_code == code
    assert "warning: unreported_work_is_guarded (H11)" in result.stdout


def test_all_goes_on_past_a_run_that_cannot_be_read(forged):
    result = verify(forged, "--all", "--json")
    rows = {row["run_id"]: row for row in json.loads(result.stdout)["models"]}
    assert (result.exit_code, len(rows)) == (1, 6)
    assert {run_id for run_id, row in rows.items() if row["violations"]} == {"twice", "newer"}
    assert "entry 1 of run 'newer'" in rows["newer"]["error"]


def test_what_cannot_be_read_is_an_error_and_no_verdict(forged, tmp_path):
    with pytest.raises(UnknownRun):
        verify(forged, "--journal", "absent")
    with pytest.raises(DamagedData, match="upgrade safepoint"):
        verify(forged, "--journal", "newer")
    with pytest.raises(Refused, match="there is no store"):
        verify(tmp_path / "mistyped.db", "--all")


def test_a_journal_that_is_too_long_is_never_loaded(released, monkeypatch):
    read, loaded = sp.SqliteStore.read, []

    async def watched(store, run_id, **options):
        snapshot = await read(store, run_id, **options)
        loaded.extend(snapshot.entries)
        return snapshot

    monkeypatch.setattr(sp.SqliteStore, "read", watched)
    monkeypatch.setattr(reading, "MAX_ENTRIES", 27)
    with pytest.raises(Refused, match="has 28 entries, and an audit reads at most 27"):
        verify(released, "--journal", "main")
    assert loaded == []


@pytest.mark.parametrize(
    "options", ["--journal main --deep", "--all --mutants", "--journal main --all", "--strict"]
)
def test_options_that_do_not_go_together_are_refused(released, options):
    assert verify(released, *options.split()).exit_code == 2
