"""The work that is measured for safepoint alone. See `benchmarks.work` for the form."""

import asyncio
import json
import random
import shutil
import statistics
import sys
import time
import tracemalloc
import uuid
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path

import safepoint as sp
from benchmarks.contenders.safepoint import Contender, Model, open_store
from benchmarks.script import PROMPT, RESULT_CHARACTERS, Script, expect
from benchmarks.work import TURNS, settle, sqlite_file, timed
from safepoint.stores._ledgers import ledgers_of

_suspended_runs: dict[int, str] = {}
_files = ExitStack()


def place(url):
    return nullcontext(url) if url else sqlite_file()


class Summarizing(Model):
    """Notes the size of each request, and writes a summary when it is offered no tools."""

    def __init__(self, script):
        super().__init__(script)
        self.largest = self.summaries = 0

    def stream(self, request):
        if request.tools:
            self.last = request.messages
            return super().stream(request)
        self.largest = max(self.largest, sum(len(each.text.encode()) for each in self.last))
        self.summaries += 1
        return self.summary()

    async def summary(self):
        yield sp.TextDelta("Some were looked up.")


async def rounds_with_data(contender, count, rows, is_read=False):
    """The tool is sync and takes `ctx`, so its data must be at hand. A row has 25 bytes."""
    script, data = Script(rounds=count), {"rows": [{"id": n, "v": "abc"} for n in range(rows)]}

    def look(n: int, ctx: sp.ToolContext) -> str:
        script.looks += 1
        return f"{n:06}"

    agent = sp.Agent(Model(script), tools=[look], max_rounds=count + 1)
    async with agent.start(PROMPT, data=data) as run:
        expect("the data", run.data if is_read else data, data)
        with timed(count) as figures:
            result = await run.wait()
    script.check(result.text, len(result.messages))
    return figures


async def compacted_rounds(contender, count, at_tokens):
    """A request is at its largest just before a summary."""
    script = Script(rounds=count)
    model, compact = Summarizing(script), sp.Summarize(at_tokens=at_tokens, keep=2)

    async def look(n: int) -> str:
        return await script.look(n)

    agent = sp.Agent(model, tools=[look], compact=compact, max_rounds=count + 1)
    with timed(count) as figures:
        result = await agent.run(PROMPT)
    script.check(result.text, len(result.messages))
    fewest = count * RESULT_CHARACTERS // (8 * at_tokens)
    expect("that summaries were made", model.summaries >= fewest, True)
    return figures | {"request": model.largest}


async def turns_elsewhere(contender, count, at_tokens):
    """As `work.turns`, with summaries. Each turn that counts finds nothing of the run in memory."""
    script, measured = Script(rounds=1), min(count, TURNS)
    first, model = count - measured // 2, Summarizing(script)

    async def look(n: int) -> str:
        return await script.look(n)

    with sqlite_file() as path, closing(open_store(path)) as store:
        compact = sp.Summarize(at_tokens=at_tokens, keep=2)
        agent = sp.Agent(model, tools=[look], store=store, compact=compact)
        await agent.run(PROMPT, run_id="chat")
        for script.turn in range(1, first):
            await agent.resume("chat", PROMPT)
        with timed(measured) as figures:
            for script.turn in range(first, first + measured):
                ledgers_of(store).take("chat")
                result = await agent.resume("chat", PROMPT)
    outcome = result.text, len(result.messages), script.looks
    expect("the outcome", outcome, (script.answer, 4 * (first + measured), first + measured))
    return figures


async def crowd(contender, count, rounds, url=None):
    """Many runs at once on one store. The times are for a round."""
    script, prefix = Script(rounds=rounds), uuid.uuid4().hex
    with place(url) as store:
        async with contender(script, store) as one:
            await one.run(prefix)  # makes the tables
            before = transaction_id(url)
            with timed(count * rounds) as figures:
                outcomes = await asyncio.gather(*(one.run(f"{prefix}{n}") for n in range(count)))
            if url:
                figures["commits"] = (transaction_id(url) - before) / (count * rounds)
    for outcome in outcomes:
        script.check(*outcome, runs=count + 1)
    return figures


def transaction_id(url):
    """PostgreSQL gives one to each transaction that writes."""
    if url is None:
        return None
    import psycopg

    with psycopg.connect(url) as connection:
        return connection.execute("SELECT txid_current()").fetchone()[0]


async def suspended_run(contender, count):
    """A file that holds a suspended run of `count` rounds. It is made once."""
    if count not in _suspended_runs:
        _suspended_runs[count] = _files.enter_context(sqlite_file())
        async with contender(Script(rounds=count), _suspended_runs[count], max_rounds=count) as one:
            expect("the status", (await one.agent.run(PROMPT, run_id="run")).status, "suspended")
    return _suspended_runs[count]


async def audit(contender, count):
    """Open a file that holds a run of `count` rounds, read its journal, and audit it."""
    from safepoint._verify.auditor import examine

    with closing(open_store(await suspended_run(contender, count))) as store, timed() as figures:
        records, findings = examine((await store.read("run")).entries)
    expect(
        "the findings, and that each round was read", (findings, records > 3 * count), ([], True)
    )
    return figures | {"wall_each": figures["wall"] / count}


async def resume(contender, count):
    """Open a file that holds a suspended run of `count` rounds, and take the run to its answer."""
    script = Script(rounds=count)
    with sqlite_file() as path:
        shutil.copy(await suspended_run(contender, count), path)
        async with contender(script, path) as one:
            with timed() as figures:
                async with one.agent.resume("run") as run:
                    result = await run.wait()
    script.check(result.text, len(result.messages), runs=0)
    return figures | {"wall_each": figures["wall"] / count}


async def remote_cancels(contender, count, url=None):
    """Until `Runs.cancel` returns, so the other process has stopped, saved and let go."""
    latencies, pauses = [], random.Random(0)
    with place(url) as store, closing(open_store(store)) as opened:
        command = ["-m", __name__, store, str(count)]
        owner = await asyncio.create_subprocess_exec(
            sys.executable, *command, stdout=asyncio.subprocess.PIPE, cwd=Path(__file__).parents[1]
        )
        try:
            async for line in owner.stdout:
                await asyncio.sleep(pauses.uniform(0.01, 0.03))  # out of step with any polling
                start = time.perf_counter()
                outcome = await sp.Runs(opened).cancel(line.decode().strip())
                latencies.append(time.perf_counter() - start)
                expect("the outcome", outcome, "cancelled")
        except BaseException:
            owner.kill()
            raise
        finally:
            await owner.wait()
    expect("the owner's exit code and runs", (owner.returncode, len(latencies)), (0, count))
    return {"wall": statistics.median(latencies)}


async def own_runs_until_cancelled(store, count):
    script = Script(rounds=1, blocks=True)
    async with Contender(script, store) as one:
        for _ in range(count):
            task, _ = one.start(run_id := uuid.uuid4().hex)
            await script.until_waiting(1)
            print(run_id, flush=True)
            await task
            expect("calls that still wait", script.waiting, 0)


class Delegator:
    name = "delegator"

    def __init__(self, children):
        self.children = children

    async def stream(self, request):
        for number in range(self.children):
            yield sp.ToolCall(f"call_{number}", "child", json.dumps({"task": PROMPT}))


async def tree_cancel(contender, count):
    """Cancel a parent whose children each wait in a tool. The times are for a child."""
    script = Script(rounds=1, blocks=True)
    child = contender(script).agent.as_tool("child", "Looks one up.")
    async with sp.Agent(Delegator(count), tools=[child]).start(PROMPT) as run:
        await script.until_waiting(count)
        await settle()
        with timed(count) as figures:
            run.cancel(recursive=True)
            result = await run.wait()
    expect("the status and the waiting calls", (result.status, script.waiting), ("cancelled", 0))
    return figures


async def tree_memory(contender, count):
    """The most that Python had allocated, from the start through the cancel, for each child."""
    await tree_cancel(contender, 2)
    tracemalloc.start()
    try:
        await tree_cancel(contender, count)
        return {"memory": tracemalloc.get_traced_memory()[1] / count}
    finally:
        tracemalloc.stop()


if __name__ == "__main__":
    asyncio.run(own_runs_until_cancelled(sys.argv[1], int(sys.argv[2])))
