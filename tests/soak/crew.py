"""Starts the soak's processes, and sees to it that none outlives its test."""

import json
import multiprocessing
import os
import signal
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import wait
from pathlib import Path

from tests.soak import workload

SCALE = float(os.environ.get("SAFEPOINT_SOAK", "0.1"))
PATIENCE = 120  # seconds; only a hang comes near it

forks = multiprocessing.get_context("forkserver")
forks.set_forkserver_preload(["tests.soak.warm"])

# A child's exit code can be read once, and `start` polls every child. Of two threads that read it
# together, the second gets 255.
_reaping = threading.Lock()


def exit_code(process):
    wait([process.sentinel], PATIENCE)
    with _reaping:
        return process.exitcode


def scaled(count):
    return max(1, round(count * SCALE))


def portions(total, size):
    return [min(size, total - start) for start in range(0, total, size)]


class Crew:
    """The processes that work on one set of runs."""

    def __init__(self, site):
        self.site = site
        self._started = []

    def start(self, life, *arguments):
        process = forks.Process(target=life, args=(self.site, *arguments))
        with _reaping:
            process.start()
        self._started.append(process)
        return process

    def expect(self, process, code=0):
        ended = exit_code(process)
        assert ended == code, f"{process.name} ended with {ended}; see stderr"

    def dismiss(self, process):
        (self.site.folder / f"leave-{process.pid}").touch()

    def kill(self, process):
        process.kill()
        self.expect(process, -signal.SIGKILL)

    def close(self):
        for process in self._started:
            process.kill()
            exit_code(process)


class Owner:
    def __init__(self, crew, run_ids):
        self._run_ids = run_ids
        self._pulse, theirs = forks.Pipe(duplex=False)
        with theirs:
            self.process = crew.start(workload.own, run_ids, theirs)

    def await_work(self, effects=0):
        """Until each of its runs has had an effect from now on, and then so many more."""
        if self._pulse.poll():
            os.read(self._pulse.fileno(), 1 << 16)
        idle = set(range(len(self._run_ids)))
        while idle or effects > 0:
            assert self._pulse.poll(PATIENCE), f"{self._run_ids} make no progress"
            beats = os.read(self._pulse.fileno(), 1 << 16)
            assert beats, "an owner has died by itself; see stderr"
            effects -= 0 if idle else len(beats)
            idle -= set(beats)


@contextmanager
def crew_for(store, folder, counts, run_count, meddling=False):
    """New runs. When the block is left they are resumed to their ends, and audited."""
    site = workload.Site(store, Path(tempfile.mkdtemp(dir=folder)), meddling)
    run_ids = [f"{site.folder.name}-{number}" for number in range(run_count)]
    crew = Crew(site)
    try:
        crew.expect(crew.start(workload.create, run_ids))
        yield crew, run_ids
        crew.expect(crew.start(workload.finish, run_ids))
        counts.update(Counter(json.loads(site.lines("counts")[0]), runs=run_count))
    finally:
        crew.close()


@contextmanager
def messages_flowing(crew, run_ids, seed):
    sender = crew.start(workload.send, run_ids, seed)
    yield
    crew.dismiss(sender)
    crew.expect(sender)


def side_by_side(work, jobs):
    """So that the waits for leases overlap."""
    with ThreadPoolExecutor(len(jobs)) as pool:
        for future in [pool.submit(work, *job) for job in jobs]:
            future.result()
