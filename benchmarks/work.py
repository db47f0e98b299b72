"""The work that any contender can do. Each function checks that it was done, and returns figures.

Times are in seconds and sizes in bytes. CPU time is the whole process's, threads included.
"""

import asyncio
import gc
import os
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.script import RESULT_CHARACTERS, Script, expect

TURNS = 40


@contextmanager
def timed(count=1):
    """Fills a dict with the block's CPU and wall time, over `count`. The collector stays on."""
    figures = {}
    gc.collect()
    wall, cpu = time.perf_counter(), time.process_time()
    yield figures
    figures["cpu"] = (time.process_time() - cpu) / count
    figures["wall"] = (time.perf_counter() - wall) / count


@contextmanager
def sqlite_file():
    with tempfile.TemporaryDirectory() as folder:
        yield str(Path(folder, "runs.db"))


async def chunks(contender, count, yields=False):
    script, pieces = Script(chunks=count, yields=yields), []
    async with contender(script) as one:
        with timed(count) as figures:
            await one.read(pieces.append)
    expect("the text that was read", "".join(pieces), script.answer)
    return figures | {"merged": count / len(pieces)}


async def rounds(contender, count):
    script = Script(rounds=count)
    async with contender(script) as one:
        with timed(count) as figures:
            outcome = await one.run("run")
    script.check(*outcome)
    return figures


async def stored_rounds(contender, count):
    script = Script(rounds=count)
    with sqlite_file() as path:
        async with contender(script, path) as one:
            with timed(count) as figures:
                outcome = await one.run("run")
        size = sum(file.stat().st_size for file in Path(path).parent.iterdir() if file.is_file())
    script.check(*outcome)
    expect("the file can hold every result", size > count * RESULT_CHARACTERS, True)
    return figures | {
        "disk": size,
        "disk_each": size / count,
        "overhead": size / count - RESULT_CHARACTERS,
    }


async def turns(contender, count):
    """The turns around number `count` of one stored conversation, each with a tool round."""
    script, measured = Script(rounds=1), min(count, TURNS)
    first = count - measured // 2
    with sqlite_file() as path:
        async with contender(script, path) as one:
            for script.turn in range(first):
                await one.take_earlier_turn()
            with timed(measured) as figures:
                for script.turn in range(first, first + measured):
                    outcome = await one.take_turn()
    expect("the answer and the history", outcome, (script.answer, 4 * (first + measured)))
    expect("calls of the tool", script.looks, first + measured)
    return figures


async def cancels(contender, count):
    """From the cancel until the run has returned and the tool that it waited in has unwound."""
    script, latencies = Script(rounds=1, blocks=True), []
    async with contender(script) as one:
        for number in range(count):
            task, cancel = one.start(f"run{number}")
            await script.until_waiting(1)
            await settle()
            start = time.perf_counter()
            cancel()
            with suppress(asyncio.CancelledError):
                await task
            await script.until_waiting(0)
            latencies.append(time.perf_counter() - start)
    expect("calls of the tool", script.looks, count)
    return {"wall": statistics.median(latencies)}


async def idle_runs(contender, count):
    """Resident memory for each run that waits in its first call. Needs a fresh process."""
    script = Script(rounds=1, blocks=True)
    async with contender(script) as one:
        runs, sizes = [], []
        for total in (10, 10 + count):  # the first few pay for imports and caches
            while len(runs) < total:
                runs.append(one.start(f"run{len(runs)}"))
                await script.until_waiting(len(runs))
            await settle()
            gc.collect()
            sizes.append(resident_bytes())
        expect("runs that ended", sum(task.done() for task, _ in runs), 0)
        for _, cancel in runs:
            cancel()
        await asyncio.wait([task for task, _ in runs])
    return {"memory": (sizes[1] - sizes[0]) / count}


async def settle():
    for _ in range(20):
        await asyncio.sleep(0)


def resident_bytes():
    with suppress(FileNotFoundError):
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) * 1024
