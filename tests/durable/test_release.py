"""The last release's own code, in another process, on a store that it shares with this version."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import anyio.to_thread
import pytest

import safepoint as sp
from safepoint._api import sending
from safepoint._verify import auditor
from safepoint.stores._open import open_store
from safepoint.stores._serving import as_serving, schedule_of
from safepoint.testing import call
from tests.durable.support import agent_of, meanwhile, stored
from tests.fixtures import second_story, story
from tests.fixtures.second_story import PICTURE
from tests.stores import serving
from tests.support.runs import Effects, Gate, rule

pytestmark = [pytest.mark.anyio, pytest.mark.slow, rule("K7")]

ROOT = Path(__file__).parents[2]
COMMIT = "ae2e0b2"
NEWER = "DamagedData: .*upgrade safepoint"
UNREADABLE = "DamagedData: message '(picture|paper)' is damaged"


class Raised(Exception):
    """By the release. Its text is the error's type and message."""


class Release:
    def __init__(self, process, location=None):
        self.process, self.location = process, location

    def __call__(self, *request):
        print(json.dumps([self.location, *request]), file=self.process.stdin, flush=True)
        return self.answer()

    def answer(self):
        reply = json.loads(self.process.stdout.readline())
        if "error" in reply:
            raise Raised(reply["error"])
        return reply["value"]

    def refuses(self, why, *request):
        with pytest.raises(Raised, match=why):
            self(*request)


@pytest.fixture(scope="module")
def process(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", COMMIT, "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"needs the commit {COMMIT}: run git fetch --unshallow")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    with subprocess.Popen(
        [sys.executable, "-m", "tests.durable.released"],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(folder / "src")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert Path(Release(process).answer()).is_relative_to(folder)
            yield process
        finally:
            process.kill()


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def store(location):
    with closing(open_store(location)) as store:
        yield store


@pytest.fixture
def release(process, location):
    return Release(process, location)


async def test_it_refuses_a_run_in_format_2_and_changes_nothing(release, store, runs):
    await agent_of(store, ["Hello."]).run("Hi.", run_id="grown")
    of_format_1 = release("checkpoint", "grown")
    await agent_of(store, ["Hello.", "A picture."]).resume("grown", PICTURE)
    await second_story.tell(store)
    for run_id in ("grown", "refund", "long"):
        before, checkpoint = await stored(store, run_id), await runs.checkpoint(run_id)
        await runs.save_checkpoint("new", checkpoint)
        for request in ("resume", "result"):
            release.refuses(NEWER, request, run_id)
        # For a checkpoint it reads the inbox first.
        release.refuses(UNREADABLE if checkpoint.waiting else NEWER, "checkpoint", run_id)
        release.refuses(NEWER, "restore", checkpoint.to_json())
        release.refuses(NEWER, "restore", of_format_1)
        release.refuses(NEWER, "load_checkpoint", "new")
        assert release("cancel", run_id) == "already_ended"
        assert await stored(store, run_id) == before
        assert await runs.load_checkpoint("new") == checkpoint


async def test_it_lists_steers_cancels_and_prunes_such_a_run_without_reading_it(
    release, store, runs
):
    agent = agent_of(store, [[gate := Gate(), "A picture."]])
    async with agent.start(PICTURE, run_id="r") as run:
        await gate.reached()
        assert release("list") == {"r": "running"}
        assert await anyio.to_thread.run_sync(release, "cancel", "r") == "cancelled"
        assert (await run.wait()).status == "cancelled"
    entries = (await stored(store))[0]
    assert release("steer", "r", "Be brief.") is False
    assert release("prune", "--status", "cancelled")["kept"] == ["r"]
    assert (await stored(store))[0] == entries
    gate.open()
    assert [each.text for each in (await agent.resume("r")).messages] == [
        "",
        "Be brief.",
        "A picture.",
    ]
    assert (release("prune")["deleted"], await runs.list()) == (["r"], [])


async def test_it_serves_the_runs_of_this_version_that_need_nothing_new(release, store, runs):
    await second_story.tell(store)
    await story.tell(store)
    assert release("restore", (await runs.checkpoint("rewound")).to_json()) == "completed"
    assert release("finish_the_story") == ["You are welcome.", {"pay": 1}]
    assert (await runs.result("main")).status == "completed"

    tool = Effects().tool("pay", sequential=True, timeout=60)
    model = second_story.in_turn(["Hm", ConnectionError()], [call("pay")] * 2, "Paid.")
    options = {"retry": sp.Retry(backoff=0), "compact": sp.Summarize(at_tokens=10**6)}
    agent = sp.Agent(model, tools=[tool], max_parallel=1, store=store, **options)
    result = await agent.run("Pay.", run_id="r", deps=object())
    await runs.follow_up("r", "Thanks.")
    assert release("resume", "r") == [*(each.text for each in result.messages), "Thanks.", "Old."]


async def assert_the_picture_is_delivered(store, run_id="r"):
    agent = agent_of(store, ["New."] * 9)
    result = await agent.resume(run_id)
    assert [m.content for m in result.messages if m.role == "user"][1:] == [(PICTURE,)]
    assert (result.status, await agent.runs.waiting(run_id)) == ("completed", [])
    assert auditor.audit((await store.read(run_id)).entries) == []


@rule("M4", "Q1")
async def test_a_waiting_file_makes_it_refuse_a_run_that_was_in_format_1(release, store, runs):
    await agent_of(store, ["Hello."]).run("Hi.", run_id="r")
    await runs.steer("r", PICTURE, id="picture")
    before = await stored(store)
    for request in ("resume", "result"):
        release.refuses(NEWER, request, "r")
    release.refuses(UNREADABLE, "checkpoint", "r")
    assert await stored(store) == before
    await assert_the_picture_is_delivered(store)


@rule("M4", "Q1")
@pytest.mark.parametrize("send", [sp.Runs.steer, sp.Runs.follow_up])
async def test_a_file_that_is_sent_to_its_active_run_waits_for_this_version(
    release, store, runs, send
):
    assert release("start", "r") == "holding"
    try:
        assert (await send(runs, "r", PICTURE, id="picture")).run_active
    finally:
        release.refuses(UNREADABLE, "let go")
    before = await stored(store)
    for request in ("resume", "checkpoint"):
        release.refuses(UNREADABLE, request, "r")
    assert await stored(store) == before

    checkpoint = await runs.checkpoint("r")
    release.refuses(NEWER, "restore", checkpoint.to_json())
    await runs.fork(checkpoint, "fork")
    release.refuses(NEWER, "resume", "fork")
    await assert_the_picture_is_delivered(store, "fork")
    await assert_the_picture_is_delivered(store)
    assert [each.text for each in (await runs.result("r")).messages if each.role == "tool"] == [
        "held"
    ]


@rule("D3")
async def test_a_signal_to_its_active_run_is_saved_when_it_lets_go(release, store):
    assert release("start", "r") == "holding"
    async with meanwhile(store, sp.Runs.signal, "bank", id="paid"):
        assert release("let go") == "completed"
    assert b'"paid"' in (await stored(store))[0][-1]
    release.refuses(NEWER, "resume", "r")


@rule("V2", "V4")
async def test_a_served_run_that_it_resumes_is_listed_anew_and_no_longer_due(release, store):
    await agent_of(store, ["Hello."]).run("Hi.", run_id="r")
    await serving.make(store, "later", labels={"user": "u"})
    await sending.send(
        as_serving(store), "bot", "r", "follow_up", "More.", None, {"user": "u"}, False
    )
    assert (release("list")["r"], await store._due_runs("bot", 0, 9)) == ("idle", ["r"])
    await serving.make(store, "latest", labels={"user": "u"})
    assert release("resume", "r")[-2:] == ["More.", "Old."]
    assert await serving.listed(store, {"user": "u"}, "completed") == ["r", "latest", "later"]
    assert schedule_of((await store.read("r")).info).phase == "resting"
    assert await store._due_runs("bot", 2**60, 9) == []
    await serving.send(store, "r")
    assert await store._due_runs("bot", 0, 9) == ["r"]


@rule("V3", "V4")
async def test_a_run_that_it_deletes_leaves_nothing_to_the_next_with_that_id(release, store):
    await serving.send(store, "r", {"user": "u"})
    owner = await serving.own(store, "r")
    owner.share().say("s", 0, "private")
    await owner.write("completed", take=[each.id for each in owner.snapshot.inbox.letters])
    await owner.release()
    mark = (await store._follow_run("r", None)).mark
    assert release("prune")["deleted"] == ["r"]
    assert release("start", "r") == "holding"
    assert release("let go") == "completed"
    info, _, pieces, _ = await store._follow_run("r", None)
    assert (schedule_of(info).phase, pieces, await store._labels_of("r")) == ("unserved", [], {})
    assert await serving.listed(store, {"user": "u"}) == []
    with pytest.raises(sp.UnknownRun):
        await store._follow_run("r", mark)


@rule("V2")
async def test_its_cancel_does_not_stop_a_served_run_that_has_crashed(release, store):
    await agent_of(store, ["Hello."]).run("Hi.", run_id="r")
    await sending.send(as_serving(store), "bot", "r", "follow_up", "More.", None, None, False)
    owner = await serving.own(store, "r")
    await owner.write("running")
    await owner.release()
    assert release("cancel", "r") == "already_ended"
    assert await store._due_runs("bot", 0, 9) == ["r"]
