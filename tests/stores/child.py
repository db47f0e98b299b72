"""The other process of a store test: `child.py LOCATION SCENE`. It speaks in lines."""

import asyncio
import os
import resource
import sys

from safepoint._errors import SafepointError
from safepoint.stores._open import open_store
from safepoint.testing._store_probe import Owner, start, together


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
    if scene.startswith("race"):
        race(location, create=scene == "race_to_start")
    else:
        asyncio.run(globals()[scene](open_store(location)))
