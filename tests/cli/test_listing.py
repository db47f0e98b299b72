"""`runs` by label and in pages, and what `prune` and `delete` take."""

import re
import time
from contextlib import closing

import anyio
import pytest

import safepoint as sp
from safepoint.machines.schedule import End
from safepoint.stores import Letter
from tests.stores.serving import end, make, send
from tests.support.hosts import chat_agent
from tests.support.provider_server import KEY
from tests.support.runs import rule

pytestmark = rule("V4")

PRUNE = ("prune", "--older-than", "0", "--json")


@pytest.fixture
def store(inline):
    with closing(sp.SqliteStore(".safepoint/runs.db")) as store:
        yield store


def test_runs_are_chosen_by_label_and_status_and_come_in_pages(inline, store):
    anyio.run(make, store, "a", "completed", {"user": "u=1", "team": "x"})
    anyio.run(make, store, "b", "running", {"user": "u=1"})
    anyio.run(make, store, "c", "completed")

    def ids(*options):
        return "".join(run["run_id"] for run in inline("runs", "--json", *options).json["runs"])

    assert ids("--label", "user=u=1") == "ba"
    assert ids("--label", "user=u=1", "--label", "team=x") == "a"
    assert ids("--label", "user=u=1", "--status", "failed") == "b"
    assert (ids("--limit", 2), ids("--limit", 2, "--before", "b")) == ("cb", "a")
    labels = [run["labels"] for run in inline("runs", "--json").json["runs"]]
    assert labels == [{}, {"user": "u=1"}, {"user": "u=1", "team": "x"}]
    heading, *_, last = (re.split(r"\s{2,}", line) for line in inline("runs").out.splitlines())
    assert (heading[3:], last[3]) == (["LABELS", "PROMPT"], "team=x user=u=1")
    assert inline("runs", "--label", "user=nobody").out == "No run matches.\n"


def test_a_label_is_shown_as_text_on_one_line_and_without_keys(inline, store):
    anyio.run(make, store, "a", "completed", {"a": "\x1b[2J\n[b]", "k": "." * 10 + KEY + "." * 99})
    _, line = inline("runs").out.splitlines()
    assert "a=\\x1b[2J [b] k=" in line
    assert KEY[:8] not in line and len(line) < 100


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--label", "user"], "NAME=VALUE"),
        (["--label", "=u"], "name"),
        (["--label", "a=1", "--label", "a=2"], "one value"),
        (["--status", "done"], "completed"),
        (["--limit", "0"], "--limit"),
        (["--before", "gone"], "--before"),
    ],
)
def test_a_bad_choice_gets_one_line(inline, store, options, cause):
    anyio.run(make, store, "a")
    done = inline("runs", *options)
    assert (done.code, done.out, done.err.count("\n")) == (2, "", 1)
    assert cause in done.err


@pytest.mark.parametrize("through_a_host", [False, True])
def test_prune_keeps_a_run_that_gets_a_message_at_the_last_moment(
    inline, store, monkeypatch, through_a_host
):
    anyio.run(make, store, "r")
    acquire = sp.SqliteStore.acquire

    async def acquire_then_send(*arguments, **options):
        granted = await acquire(*arguments, **options)
        await (send(store, "r") if through_a_host else store.post("r", Letter("m", "steer", b"")))
        return granted

    monkeypatch.setattr(sp.SqliteStore, "acquire", acquire_then_send)
    assert inline(*PRUNE).json["kept"] == ["r"]
    found = anyio.run(store.read, "r")
    assert (len(found.inbox.letters), found.info.owner) == (1, None)


def test_prune_keeps_a_run_that_a_host_will_take_up(inline, store):
    for run_id, status, event in [
        ("crashed", "running", None),
        ("wakes", "suspended", End(int(time.time() * 1000) + 10**6)),
        ("rests", "failed", None),
    ]:
        anyio.run(send, store, run_id)
        anyio.run(end, store, run_id, status, event)
    for more in (["--dry-run"], []):
        done = inline(*PRUNE, "--status", "failed", "--status", "suspended", *more).json
        assert (done["deleted"], done["kept"]) == (["rests"], ["wakes", "crashed"])


def test_checkpoints_go_only_when_asked_and_only_with_their_runs(inline, store):
    async def prepare():
        agent = chat_agent(store)
        for run_id in "abcd":
            await agent.run("Hi.", run_id=run_id)
            await agent.runs.save_checkpoint(run_id * 2, await agent.runs.checkpoint(run_id))
        await agent.runs.steer("d", "Wait.")

    anyio.run(prepare)
    for command, left in [
        (["delete", "a"], "abcd"),
        (["delete", "b", "--checkpoints"], "acd"),
        ([*PRUNE, "--checkpoints", "--dry-run"], "acd"),
        ([*PRUNE, "--checkpoints"], "ad"),
    ]:
        assert inline(*command).code == 0
        assert anyio.run(store.checkpoints) == [name * 2 for name in left]
