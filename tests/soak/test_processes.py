"""Real processes, signals and servers. A seed chooses the moments, and the kernel has its say."""

import os
import random
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from tests.soak import workload
from tests.soak.crew import (
    PATIENCE,
    Owner,
    crew_for,
    forks,
    messages_flowing,
    portions,
    scaled,
    side_by_side,
)
from tests.support.postgres import PostgresServer

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

LANES = 4  # owners that are killed or frozen side by side, with two runs each
SERVERS = [pytest.param(name, marks=pytest.mark.service) for name in ("postgres", "pgbouncer")]
PER_SET = 20  # faults that one set of runs takes, which keeps the journals short


def reach_a_random_moment(owner, chooser):
    owner.await_work(chooser.randrange(4))
    time.sleep(chooser.uniform(0, 0.03))  # about one round, so that any part of it may be hit


def in_lanes(strike, total, store, folder, counts, meddling=False):
    for seed, portion in enumerate(portions(total, PER_SET)):
        with (
            crew_for(store, folder, counts, 2 * LANES, meddling) as (crew, run_ids),
            messages_flowing(crew, run_ids, seed),
        ):
            lanes = [
                (
                    crew,
                    run_ids[n::LANES],
                    len(range(n, portion, LANES)),
                    random.Random(seed * 9 + n),
                )
                for n in range(LANES)
            ]
            side_by_side(strike, lanes)
    assert counts["takeovers"] >= total
    assert counts["messages"] > 0


@pytest.mark.rule("H2", "H3", "Q1", "O3", "T6")
@pytest.mark.parametrize("store", ["sqlite", *SERVERS], indirect=True)
def test_kill_9(store, tmp_path, counts):
    def kill(crew, run_ids, times, chooser):
        for _ in range(times):
            owner = Owner(crew, run_ids)
            reach_a_random_moment(owner, chooser)
            crew.kill(owner.process)

    in_lanes(kill, scaled(200), store, tmp_path, counts)
    counts["kills"] = scaled(200)


@pytest.mark.rule("H3", "Q1", "O3")
def test_kill_9_of_workers_that_read_the_stores_files_and_fork(store, tmp_path, counts):
    def visit():
        """Another program, which deletes the log if it finds no lock on the database."""
        if not store.startswith("postgresql://"):
            with closing(sqlite3.connect(store, timeout=PATIENCE)) as connection:
                assert connection.execute("PRAGMA quick_check").fetchall() == [("ok",)]

    def kill(crew, run_ids, times, chooser):
        for _ in range(times):
            owner = Owner(crew, run_ids)
            owner.await_work(2)
            visit()
            reach_a_random_moment(owner, chooser)
            crew.kill(owner.process)

    in_lanes(kill, scaled(100), store, tmp_path, counts, meddling=True)
    counts["kills"] = scaled(100)
    assert counts["forks"] > 0
    assert store.startswith("postgresql://") or not counts["failed activations"]


@pytest.mark.service
@pytest.mark.rule("H3", "Q1", "O2", "O3")
def test_an_owner_frozen_past_its_lease_and_woken(postgres_url, tmp_path, counts):
    def freeze(crew, run_ids, times, chooser):
        owner = Owner(crew, run_ids)
        for _ in range(times):
            reach_a_random_moment(owner, chooser)
            os.kill(owner.process.pid, signal.SIGSTOP)
            frozen, owner = owner, Owner(crew, run_ids)
            owner.await_work()
            crew.dismiss(frozen.process)
            os.kill(frozen.process.pid, signal.SIGCONT)
            crew.expect(frozen.process)
        crew.dismiss(owner.process)
        crew.expect(owner.process)

    in_lanes(freeze, scaled(200), postgres_url, tmp_path, counts)
    counts["freezes"] = scaled(200)
    assert counts["failed activations"] >= scaled(200)


@pytest.fixture
def own_server(postgres):
    with PostgresServer() as server:
        yield server


@pytest.mark.service
@pytest.mark.rule("H3", "H9", "Q1")
def test_postgres_restarts_in_mid_run(own_server, tmp_path, counts):
    for seed, portion in enumerate(portions(scaled(200), PER_SET)):
        chooser = random.Random(seed)
        with (
            crew_for(own_server.url(), tmp_path, counts, 4) as (crew, run_ids),
            messages_flowing(crew, run_ids, seed),
        ):
            owner = Owner(crew, run_ids)
            for mode in chooser.choices(("fast", "immediate"), k=portion):
                reach_a_random_moment(owner, chooser)
                own_server.restart(mode)
                counts[f"{mode} restarts"] += 1
            owner.await_work()
            crew.dismiss(owner.process)
            crew.expect(owner.process)
    assert counts["messages"] > 0


@pytest.mark.service
@pytest.mark.rule("H9")
def test_a_lost_connection_fails_the_activation(own_server, tmp_path, counts):
    for seed in range(scaled(3)):
        with (
            crew_for(own_server.url(), tmp_path, counts, 4) as (crew, run_ids),
            messages_flowing(crew, run_ids, seed),
        ):
            owner = Owner(crew, run_ids)
            reach_a_random_moment(owner, random.Random(seed))
            crew.site.log("outage", "begins")
            own_server.stop("immediate")
            crew.expect(owner.process)
            assert sorted(crew.site.lines("outage")[1:]) == run_ids
            own_server.start()
            counts["outages"] += 1


@pytest.mark.rule("O1")
def test_of_16_processes_that_resume_together_one_runs_it(store, tmp_path, counts):
    def hear(line):
        assert line.poll(PATIENCE)
        return line.recv()

    for _ in range(scaled(10)):
        with crew_for(store, tmp_path, counts, 1) as (crew, (run_id,)):
            lines, theirs = zip(*(forks.Pipe() for _ in range(16)), strict=True)
            processes = [crew.start(workload.contend, run_id, line) for line in theirs]
            assert [hear(line) for line in lines] == ["ready"] * 16
            for line in lines:
                line.send("go")
            answers = [hear(line) for line in lines]
            assert sorted(answers) == ["busy"] * 15 + ["runs it"]
            lines[answers.index("runs it")].send("finish")
            for process in processes:
                crew.expect(process)
            counts["races"] += 1
