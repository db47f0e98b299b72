"""The benchmark's safepoint side does its work and reports truthfully. No time is asserted."""

import asyncio
import os
import shutil
import sys

import pytest

from benchmarks import __main__ as command
from benchmarks import environments, page, plan, report, work
from benchmarks.contenders import bare
from benchmarks.plan import Row, Target, Trial
from benchmarks.running import Bench
from benchmarks.script import PROMPT, WorkNotDone
from tests.support.postgres import find_programs

TINY = plan.Sizes(
    repeats=1,
    budget=60,
    chunks=50,
    short=3,
    stored=5,
    long=20,
    cancels=2,
    idle=5,
    peer_idle=5,
    crowd=4,
    children=6,
    streams=2,
    chats=1,
    resting=7,
    watch=0.1,
)


@pytest.fixture
def bench(monkeypatch, tmp_path):
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    monkeypatch.setattr(environments, "python_of", lambda contender: sys.executable)
    monkeypatch.setattr(environments, "variables", lambda: variables)
    with Bench(TINY) as opened:
        yield opened


def own_rows(*, on_postgres):
    groups = [group for group in plan.GROUPS if group != "protection"]
    rows = [row for group in groups for row in command.chosen_rows(group, TINY, ["safepoint"])]
    return [row for row in rows if row.ours.on_postgres == on_postgres]


def assert_measured(bench, rows):
    bench.measure(rows)
    assert rows
    assert "not measured" not in report.as_text(report.verdicts(rows))


@pytest.mark.slow
def test_every_row_is_measured(bench):
    rows = own_rows(on_postgres=False)
    assert_measured(bench, [row for row in rows if row.ours.process != "traced"])


@pytest.mark.service
@pytest.mark.slow
def test_the_rows_that_need_postgres_or_strace_are_measured(bench):
    if not (find_programs() and shutil.which("strace")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("apt-get install postgresql strace")
    traced = [row for row in own_rows(on_postgres=False) if row.ours.process == "traced"]
    assert_measured(bench, traced + own_rows(on_postgres=True))
    assert report.median(traced[0].ours, "flushes") >= 2


class Idler(bare.Contender):
    """Gives the right answers without doing the work."""

    async def run(self, run_id):
        return self.script.answer, 2 * self.script.rounds + 2

    async def read(self, keep):
        keep(await anext(self.stream([PROMPT])))


class Forgetter(bare.Contender):
    def __init__(self, script, store):
        super().__init__(script)


@pytest.mark.parametrize(
    ("job", "cheat"), [(work.rounds, Idler), (work.chunks, Idler), (work.stored_rounds, Forgetter)]
)
def test_work_that_was_not_done_is_refused(job, cheat):
    with pytest.raises(WorkNotDone):
        asyncio.run(job(cheat, 3))


def trial(contender, *times):
    return Trial(contender, "rounds", samples=[{"cpu": time} for time in times])


@pytest.mark.parametrize(
    ("target", "met"),
    [
        (Target("beats", 4), True),
        (Target("beats", 5), False),
        (Target("within", 0.25), True),
        (Target("within", 0.2), False),
        (Target("under", 2), True),
        (Target("under", 1.5), False),
        (None, None),
    ],
)
def test_medians_are_judged_against_the_best_peer(target, met):
    best, floor = trial("strands", 7, 8, 90), trial("bare", 1)
    peers = [trial("langgraph", 1, 20, 20), best, trial("pydantic_ai")]
    row = Row("A round", "cpu", trial("safepoint", 1, 2, 30), peers, target, floor)
    assert report.judge(row) == (best, 0.25, met)


def test_a_target_with_no_peer_measured_is_not_called_met():
    row = Row("A round", "cpu", trial("safepoint", 1), [trial("strands")], Target("beats", 1))
    assert report.judge(row).met is None


@pytest.mark.parametrize("name", ["figures", "paced", "serving", "protection"])
def test_only_the_marked_region_of_the_page_is_rewritten(tmp_path, name):
    copy = tmp_path / "performance.md"
    shutil.copy(page.PAGE, copy)
    page.rewrite(copy, name, "new \\1 figures\n")
    before, after = page.region(name).split(page.PAGE.read_text())
    assert copy.read_text() == f"{before}new \\1 figures\n{after}"
