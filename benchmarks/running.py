"""Runs trials in their contenders' processes, one at a time and in turns."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from benchmarks import environments
from benchmarks.plan import Row, Sizes, Trial

WARM_UP_COUNT = 3


class TrialFailed(Exception):
    """The contender's process has printed why."""


class Bench(ExitStack):
    """Holds the contenders' processes and the PostgreSQL server."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.workers: dict[str, subprocess.Popen] = {}

    def measure(self, rows: list[Row]) -> None:
        named = [trial for row in rows for trial in (row.ours, *row.rivals, row.floor) if trial]
        trials = [trial for trial in dict.fromkeys(named) if self.is_possible(trial)]
        for trial in trials:
            if trial.process == "shared":
                self.sample(trial, WARM_UP_COUNT)
        spent = dict.fromkeys(trials, 0.0)
        for turn in range(self.sizes.repeats):
            for trial in trials if turn % 2 else reversed(trials):
                if turn < trial.most and spent[trial] < self.sizes.budget:
                    start = time.monotonic()
                    trial.samples.append(self.sample(trial, trial.count))
                    if turn or not trial.builds:
                        spent[trial] += time.monotonic() - start

    def is_possible(self, trial: Trial) -> bool:
        if trial.process == "traced" and not shutil.which("strace"):
            print("Counting flushes needs strace: apt-get install strace", file=sys.stderr)
            return False
        return not trial.on_postgres or self.postgres is not None

    @cached_property
    def postgres(self):
        from tests.support.postgres import PostgresServer

        try:
            return self.enter_context(PostgresServer(durable=True))
        except FileNotFoundError as missing:
            print(missing, file=sys.stderr)
            return None

    def sample(self, trial: Trial, count: int) -> dict[str, float]:
        if trial.work in ("first_run", "dependencies"):
            what = trial.contender if trial.work == "first_run" else trial.work
            with start(trial.contender, "benchmarks.first_run", what) as process:
                return answer(process, trial)
        arguments = trial.options | {"count": count}
        if trial.on_postgres:
            arguments["url"] = self.postgres.fresh_database()
        if trial.process == "traced":
            return count_flushes(trial, arguments)
        if trial.process == "fresh":
            with worker(trial.contender) as process:
                return ask(process, trial, arguments)
        if trial.contender not in self.workers:
            self.workers[trial.contender] = self.enter_context(worker(trial.contender))
        return ask(self.workers[trial.contender], trial, arguments)


@contextmanager
def start(contender: str, *module: str, under: tuple[str, ...] = ()):
    with subprocess.Popen(
        [*under, environments.python_of(contender), "-m", *module],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=environments.ROOT,
        env=environments.variables(),
    ) as process:
        try:
            yield process
        except BaseException:
            process.kill()
            raise


def worker(contender: str, under: tuple[str, ...] = ()):
    return start(contender, "benchmarks.worker", contender, under=under)


def ask(process: subprocess.Popen, trial: Trial, arguments: dict) -> dict[str, float]:
    print(json.dumps([trial.work, arguments]), file=process.stdin, flush=True)
    return answer(process, trial)


def answer(process: subprocess.Popen, trial: Trial) -> dict[str, float]:
    if line := process.stdout.readline():
        return json.loads(line)
    raise TrialFailed(f"{trial.contender} failed at {trial.work}; the cause is above")


def count_flushes(trial: Trial, arguments: dict) -> dict[str, float]:
    """The system calls that the kernel saw, from opening the store to closing it, for a round."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "calls")
        strace = ("strace", "-f", "--seccomp-bpf", "-e", "trace=fsync,fdatasync", "-o", str(log))
        with worker(trial.contender, under=strace) as process:
            ask(process, trial, arguments)
        flushes = log.read_text().count("sync(")
    if not flushes:
        raise TrialFailed(f"{trial.contender} never flushed in {trial.work}")
    return {"flushes": flushes / (arguments["count"] * arguments.get("rounds", 1))}
