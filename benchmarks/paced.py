"""Many chats at once through OpenAI's SDK, from a paced server. See `benchmarks.work` for the form.

A chat is a prompt, a tool round and a streamed answer, which a reader receives. Every contender
gets the same client, on aiohttp, which the SDK's makers advise for many requests at once.
"""

import asyncio
import json
import math
import resource
import sys
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from httpx2 import Limits
from openai import AsyncOpenAI, DefaultAioHttpClient

from benchmarks.script import Script, expect
from benchmarks.work import sqlite_file, timed

_AT_ONCE = 50  # chats that begin together, while the streams are set up
_BETWEEN_CANCELS = 0.007  # out of step with the chunks
_SETTLING_SECONDS = 1
_PATIENCE_SECONDS = 10  # a stream that is still connected then counts as this
_MOST_FILES = 8192


@asynccontextmanager
async def served(contender, chunks, pace):
    """The contender on SQLite with the real SDK, its script, and the server's process."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, _MOST_FILES), most))
    command = [sys.executable, "-m", "benchmarks.provider", str(chunks), str(pace)]
    server = await asyncio.create_subprocess_exec(
        *command,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        cwd=Path(__file__).parents[1],
    )
    try:
        script, port = Script(rounds=1, chunks=chunks), int(await server.stdout.readline())
        script.client = AsyncOpenAI(
            base_url=f"http://127.0.0.1:{port}/v1",
            api_key="dummy",
            http_client=DefaultAioHttpClient(limits=Limits(max_connections=_MOST_FILES)),
        )
        with sqlite_file() as path:
            async with script.client, contender(script, path) as one:
                yield one, script, server
    finally:
        with suppress(ProcessLookupError):
            server.kill()
        await server.wait()


async def chats(contender, count, chunks, pace):
    """The times are for a chat."""

    async def chat(name):
        pieces = []
        await one.start_chat(name, pieces.append)[0]
        expect("the text that was read", "".join(pieces), script.answer)

    async with served(contender, chunks, pace) as (one, script, server):
        server.stdin.write(b"go\n")
        await chat("first")  # makes the tables
        with timed(count) as figures:
            await asyncio.gather(*(chat(f"chat{number}") for number in range(count)))
    expect("calls of the tool", script.looks, count + 1)
    return figures


async def hang_ups(contender, count, cancels, pace):
    """From a cancel until the server sees the disconnect, while `count` answers stream."""
    running, asked, all_asked, loop = {}, {}, asyncio.Event(), asyncio.get_running_loop()

    def cancel(name):
        asked[name] = time.monotonic()
        running[name][1]()
        if len(asked) == cancels:
            all_asked.set()

    async def begin(name):
        streams = asyncio.Event()
        running[name] = task, _ = one.start_chat(name, lambda text: text and streams.set())
        task.add_done_callback(lambda _: streams.set())
        await streams.wait()
        expect("a chat's early end", task.done() and (task.exception() or "an answer"), False)

    async with served(contender, 1_000_000, pace) as (one, _, server):
        try:
            await begin("first")
            for first in range(0, count, _AT_ONCE):
                names = [f"chat{n}" for n in range(first, min(first + _AT_ONCE, count))]
                await asyncio.gather(*map(begin, names))
            server.stdin.write(b"go\n")
            for number, name in enumerate(list(running)[-cancels:]):
                loop.call_later(_SETTLING_SECONDS + number * _BETWEEN_CANCELS, cancel, name)
            await all_asked.wait()
            seen = await _disconnects(server, cancels)
        finally:
            for _, stop in running.values():
                stop()
            loop.set_exception_handler(lambda *_: None)  # what follows the kill is no news
            server.kill()  # which also ends the chats of a runtime that does not hang up
            await asyncio.wait([task for task, _ in running.values()], timeout=_PATIENCE_SECONDS)
    expect("disconnects that nobody asked for", seen.keys() - asked.keys(), set())
    delays = sorted(seen.get(name, at + _PATIENCE_SECONDS) - at for name, at in asked.items())
    return {"wall": delays[math.ceil(0.99 * len(delays)) - 1]}


async def _disconnects(server, count):
    seen = {}
    with suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while len(seen) < count:
                seen.update([json.loads(await server.stdout.readline())])
    return seen
