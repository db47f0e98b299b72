"""What a store adds to a framework. Each sample is paired with one of the bare framework."""

import asyncio
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

from benchmarks.contenders import bare as bare_loop
from benchmarks.script import Script, expect
from benchmarks.work import sqlite_file

PAIRS = 15


async def added_rounds(contender, count, alone=False, floor=False):
    """With `alone` nothing is taken off, which gives safepoint's own round in runs as short.

    With `floor` the framework stays bare, and its tool commits a row before and after it acts.
    """
    plain, kept, added = Script(rounds=count), Script(rounds=count), []
    with sqlite_file() as path, _committing(kept, path) if floor else nullcontext():
        async with contender(plain) as bare, contender(kept, None if floor else path) as stored:
            for number in range(1 + PAIRS):
                less = 0 if alone else (await _timed(bare.run(f"run{number}")))[0]
                cost, outcome = await _timed(stored.run(f"run{number}"))
                kept.check(*outcome, runs=number + 1)
                added.append((cost - less) / count)
    return {"cpu": statistics.median(added[1:])}  # the first makes the file


async def added_turns(contender, count):
    """The turns that follow `count` others in one conversation. Each has one tool round."""
    plain, kept, added = Script(rounds=1), Script(rounds=1), []
    with sqlite_file() as path:
        async with contender(plain) as bare, contender(kept, path) as stored:
            for turn in range(count + 2 * PAIRS):
                plain.turn = kept.turn = turn
                less, expected = await _timed(bare.take_turn())
                cost, outcome = await _timed(stored.take_turn())
                expect("the answer and the history", outcome, expected)
                expect("messages that the model saw", kept.seen, plain.seen)
                added.append(cost - less)
    expect("calls of the tool", kept.looks, len(added))
    return {"cpu": statistics.median(added[count:])}


@contextmanager
def _committing(script, path):
    async def look(number):
        await commit(str(number))
        await commit(result := await Script.look(script, number))
        return result

    def commit(text):
        return asyncio.get_running_loop().run_in_executor(thread, loop.add, [], text)

    with ThreadPoolExecutor(1) as thread:
        loop, script.look = thread.submit(bare_loop.Contender, script, path).result(), look
        yield
        thread.submit(loop.database.close)


async def _timed(work):
    start = time.process_time()
    outcome = await work
    return time.process_time() - start, outcome
