"""The other process of a store test: `child.py LOCATION SCENE`. It speaks in lines."""

import asyncio
import gc
import os
import resource
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

from safepoint._errors import SafepointError
from safepoint.stores import _sqlite_locks
from safepoint.stores._open import open_store
from safepoint.stores._serving import LiveUpdate, Piece, Sending
from safepoint.testing._store_probe import Owner, message, start, together


def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\n").encode())


async def outcome(call):
    try:
        await call
    except SafepointError as error:
        return type(error).__name__
    return "ok"


async def hold(store):
    """Own a run, with the event loop blocked, and try one more write when told."""
    owner = await start(store)
    say(owner.claim.token)
    sys.stdin.readline()
    say(await outcome(owner.write(b"late")))


async def stream(store):
    await store._send_letter("run", Sending(message("a"), "bot", {}, b"header"))
    owner = await Owner(store, "run").acquire()
    await owner.write(status="running")
    news = [LiveUpdate([Piece("s", 0, "said")], [])]
    store._share_live(owner.claim, SimpleNamespace(take=lambda: news.pop() if news else None))
    say("streaming")
    sys.stdin.readline()


async def hold_and_fork(store):
    await start(store)
    if os.fork() == 0:
        say("forked")
        sys.stdin.readline()
        os._exit(0)
    await asyncio.Event().wait()


async def write_for_ever(store):
    owner = await start(store)
    while (result := await outcome(owner.write(b"%d" % owner.position))) == "ok":
        if owner.position == 20:
            say("writing")
    say(result, owner.position)


async def exit_without_closing(store):
    await start(store)
    sys.kept_store = store


async def fill_the_disk(store):
    owner, neighbour = await start(store), await start(store, "neighbour")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    failed, written = await together(owner.write(bytes(1_000_000)), neighbour.write())
    say(type(failed).__name__, "disk space" in str(failed), written.accepted)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    say(await outcome(owner.release()), (await store.read("run")).info.owner)
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    await owner.acquire()
    say(await outcome(owner.write(bytes(1_000_000))), owner.position)


async def write_when_told(store):
    """Each line is a step. All but "read" and "fork" are an entry to write."""
    owner = await start(store)
    say("started")
    while step := sys.stdin.readline().strip():
        if step == "read":
            say(len([file.read_bytes() for file in Path(sys.argv[1]).parent.iterdir()]) > 0)
        elif step == "fork":
            if (pid := os.fork()) == 0:
                store.close()
                gc.collect()
                os._exit(0)
            say(os.waitpid(pid, 0)[1])
        else:
            say(await outcome(owner.write(step.encode())))


async def stay_idle(store):
    await (await start(store)).release()
    say("idle")
    sys.stdin.readline()


async def post_impatiently(store):
    _sqlite_locks.BUSY_SECONDS = 0.05
    await store.runs()
    say("ready")
    while sys.stdin.readline():
        say(await outcome(store.post("run", message("a"))))


def fork_and_leave(location):
    """As a daemon does: the child goes on with the store that its parent had used."""
    store = open_store(location)
    asyncio.run(start(store, "parent"))
    gate, opener = os.pipe()

    async def work():
        owner = await start(store)
        say("started")
        sys.stdin.readline()
        say(await outcome(owner.write(b"second")))
        os.kill(os.getpid(), signal.SIGKILL)

    if os.fork() == 0:
        os.close(opener)
        os.read(gate, 1)  # until the parent has gone
        asyncio.run(work())


def race(location, create):
    """Sixteen processes go for one run at the same moment, and stay until stdin closes."""
    gate, opener = os.pipe()
    store = open_store(location)

    async def compete():
        say(await outcome(Owner(store, "run").acquire(create=create)))

    for _ in range(16):
        if os.fork() == 0:
            os.close(opener)
            os.read(gate, 1)
            try:
                asyncio.run(compete())
            except BaseException as error:
                say(repr(error))
            sys.stdin.read()
            os._exit(0)
    os.close(opener)
    for _ in range(16):
        os.wait()


if __name__ == "__main__":
    _, location, scene = sys.argv
    if os.environ.get("PORTABLE_LOCKS"):
        _sqlite_locks._has_descriptor_locks = lambda: False
    if scene == "fork_and_leave":
        fork_and_leave(location)
    elif scene.startswith("race"):
        race(location, create=scene == "race_to_start")
    else:
        asyncio.run(globals()[scene](open_store(location)))
