"""Fills the small file system DISK under a run, TIMES times, and prints each audit's counts."""

import asyncio
import errno
import os
import random
import sys
import tempfile
from pathlib import Path

import safepoint as sp
from tests.soak import workload


def fill(ballast, room):
    with open(ballast, "wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(1 << 16))
        except OSError as error:
            assert error.errno == errno.ENOSPC
        file.truncate(file.tell() - room)


async def work_until_full(site, agent, ballast, room):
    await workload.activate(agent, "run")
    fill(ballast, room)
    try:
        for number in range(1000):
            await agent.runs.follow_up("run", f"follow_up:{number}")
            site.log("accepted", f"run follow_up:{number}")
            await fail_or_complete(site, agent)
            if site.lines("failures"):
                return
    except sp.StoreError:  # it was the message that found no room, and the next write finds none
        await fail_or_complete(site, agent, "More.")


async def fail_or_complete(site, agent, prompt=None):
    try:
        await workload.activate(agent, "run", prompt)
    except sp.StoreError as error:
        assert "full" in str(error), error
        site.log("failures", "StoreError run")


def main(disk, times):
    for seed in range(times):
        folder = Path(tempfile.mkdtemp(dir=disk.parent))
        site = workload.Shop.site = workload.Site(str(disk / "runs.db"), folder)
        workload.Shop.closing = False
        workload.create(site, ["run"])
        with site.open() as store:
            room = random.Random(seed).randrange(8, 80) * 4096
            asyncio.run(work_until_full(site, workload.agent_for(store), disk / "ballast", room))
            (disk / "ballast").unlink()
            if seed % 2:  # the same store goes on; otherwise a new one finds what was left
                asyncio.run(workload.activate(workload.agent_for(store), "run"))
        workload.finish(site, ["run"])
        print(site.lines("counts")[0])
        for name in os.listdir(disk):
            (disk / name).unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
