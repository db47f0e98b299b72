"""The work of a backend that serves runs. See `benchmarks.work` for the form."""

import asyncio
import gc
import itertools
import random
import statistics
import sys
import time
import uuid
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from dataclasses import replace
from pathlib import Path

import safepoint as sp
from benchmarks.contenders.safepoint import open_store
from benchmarks.own_work import place
from benchmarks.plan import CHUNK_SECONDS
from benchmarks.script import PROMPT, expect
from benchmarks.work import timed
from safepoint._journal import codec
from safepoint.machines import schedule
from safepoint.stores import Letter
from safepoint.stores._serving import Sending, ServedWrite

NAME, PAGE, USERS = "bench", 50, 1000
_AT_ONCE = 500  # runs, while a store is filled

_filled: dict[tuple[int, bool], str] = {}
_files = ExitStack()


class Model:
    name = "scripted"

    def __init__(self, stream):
        self.stream = stream


def agent_of(store, stream):
    return sp.Agent(Model(stream), store=store, name=NAME)


async def answer_at_once(request):
    yield sp.TextDelta("Done.")


@asynccontextmanager
async def other_process(scene, *arguments):
    """Runs a function of this module, up to the line by which it says that it is ready."""
    pipe = asyncio.subprocess.PIPE
    command = [sys.executable, "-m", __name__, scene.__name__, *map(str, arguments)]
    process = await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, cwd=Path(__file__).parents[1]
    )
    try:
        expect("the other process's word", await process.stdout.readline(), b"ready\n")
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def live_text(contender, count, followed, chunks, url=None):
    """From a model's yield until a reader in another process has the chunk, which is its time."""
    delays, followed = [], min(followed, count)

    async def read(reader):
        text = ""
        async for _, event in reader:
            if isinstance(event, sp.TextDelta):
                now = time.time()
                delays.extend(now - float(chunk) for chunk in event.text.split())
                text += event.text
        return text

    with place(url) as where, closing(open_store(where)) as store:
        runs = sp.Runs(store)
        gc.collect()
        gc.freeze()
        async with other_process(stream_the_time, where, count, chunks) as owner:
            readers = [runs.events(f"run{number}") for number in range(followed)]
            await asyncio.gather(*map(anext, readers))
            owner.stdin.write(b"go\n")
            texts = await asyncio.gather(*map(read, readers))
            expect("the owner's exit code", await owner.wait(), 0)
        for number, text in enumerate(texts):
            expect("the text that was read", text, (await runs.result(f"run{number}")).text)
    expect("the chunks that were read", len(delays), followed * chunks)
    return {"wall": statistics.quantiles(delays, n=100, method="inclusive")[-1]}


async def stream_the_time(store, count, chunks):
    go, arrivals, pauses = asyncio.Event(), itertools.count(1), random.Random(0)

    async def stream(request):
        if next(arrivals) == int(count):
            print("ready", flush=True)
            await asyncio.to_thread(sys.stdin.readline)
            go.set()
        await go.wait()
        await asyncio.sleep(pauses.uniform(0, CHUNK_SECONDS * int(chunks) / 4))
        for _ in range(int(chunks)):
            yield sp.TextDelta(f"{time.time():.4f} ")
            await asyncio.sleep(CHUNK_SECONDS)

    agent = agent_of(store, stream)
    await agent_of(store, answer_at_once).run(PROMPT)
    gc.collect()
    gc.freeze()  # what is imported, as in `benchmarks.worker`
    await asyncio.gather(*(agent.run(PROMPT, run_id=f"run{n}") for n in range(int(count))))


async def recovery(contender, count):
    """From a host's `kill -9` until another host calls the model for its run. The slowest."""
    delays = []

    async def stream(request):
        delays.append(time.perf_counter() - killed_at)
        yield sp.TextDelta("Done.")

    for _ in range(count):
        with place(None) as where, closing(open_store(where)) as store:
            survivor = agent_of(store, stream)
            async with other_process(hold_a_run, where) as owner, survivor.serve() as host:
                await asyncio.sleep(random.uniform(0.1, 1.1))  # out of step with any polling
                killed_at = time.perf_counter()
                owner.kill()
                expect("the answer", (await host.wait("run")).text, "Done.")
    expect("the model calls", len(delays), count)
    return {"wall": max(delays)}


async def hold_a_run(store):
    async def stream(request):
        yield sp.TextDelta("Half")
        print("ready", flush=True)
        await asyncio.Event().wait()

    async with agent_of(store, stream).serve() as host:
        await host.send("run", PROMPT)
        await host.wait("run")


async def filled_store(count, url):
    """Where `count` runs are at rest. It is made once."""
    key = (count, url is None)
    if key not in _filled:
        where = _files.enter_context(place(url))
        with closing(open_store(where)) as store:
            await fill(store, count)
        _filled[key] = where
    return _filled[key]


async def fill(store, count):
    """A host answers one run. The others are copies, which take a fifth of the time to make."""
    async with agent_of(store, answer_at_once).serve() as host:
        await host.send("run0", PROMPT, id="first", labels={"user": "user0"})
        await host.wait("run0")
    model = await store.read("run0")
    header, *middle, end = model.entries
    turn, numbers = codec.encode([*codec.records_in(middle, "run0")]), iter(range(1, count))
    writes = [
        ServedWrite(1, turn, -1, "running", ["first"], event=schedule.Resume(), labels={}),
        ServedWrite(2, end, -1, "completed", event=schedule.End(), labels={}),
    ]

    async def copy():
        for number in numbers:
            run_id, labels = f"run{number}", {"user": f"user{number % USERS}"}
            letter = Letter("first", "follow_up", b"")
            await store._send_letter(run_id, Sending(letter, NAME, labels, header))
            claim, found = await store.acquire(run_id, lambda inbox: None)
            for write in writes:
                await store.append(claim, replace(write, stamp=found.inbox.stamp))
            await store.release(claim)

    await asyncio.gather(*(copy() for _ in range(_AT_ONCE)))
    last = f"run{count - 1}"
    expect("a copy's schedule", (await store.read(last)).info.schedule, model.info.schedule)
    expect("a copy's answer", (await sp.Runs(store).result(last)).text, "Done.")


async def pages(contender, count, url=None):
    """The median time of the slowest kind of page."""
    of_a_user = min(len(range(0, count, USERS)), PAGE)
    kinds = [
        ({}, min(count, PAGE)),
        ({"labels": {"user": "user0"}}, of_a_user),
        ({"status": "completed"}, min(count, PAGE)),
        ({"status": "failed"}, 0),
        ({"labels": {"user": "user0"}, "status": "completed"}, of_a_user),
    ]
    medians = []
    with closing(open_store(await filled_store(count, url))) as store:
        runs = sp.Runs(store)
        middle = (await runs.list(limit=count // 2 + 1))[-1].run_id
        kinds.append(({"before": middle}, min(count - count // 2 - 1, PAGE)))
        for options, length in kinds:
            times = []
            for _ in range(9):
                start = time.perf_counter()
                found = await runs.list(limit=PAGE, **options)
                times.append(time.perf_counter() - start)
                expect(f"the length of a page with {options}", len(found), length)
            medians.append(statistics.median(times))
    return {"wall": max(medians)}


async def idle_host(contender, count, seconds, url=None):
    """The share of a core that the host's process takes. A message then shows that it serves."""
    with closing(open_store(await filled_store(count, url))) as store:
        async with agent_of(store, answer_at_once).serve() as host:
            await asyncio.sleep(seconds / 5)
            with timed() as figures:
                await asyncio.sleep(seconds)
            await host.send("run1", question := uuid.uuid4().hex)
            last_turn = [each.text for each in (await host.wait("run1")).messages[-2:]]
    expect("the last turn", last_turn, [question, "Done."])
    return {"share": figures["cpu"] / figures["wall"]}


if __name__ == "__main__":
    with closing(open_store(sys.argv[2])) as opened:
        asyncio.run(globals()[sys.argv[1]](opened, *sys.argv[3:]))
