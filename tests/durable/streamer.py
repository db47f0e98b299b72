"""Owns the run "r", and streams each line of its input as a chunk: `streamer.py LOCATION`."""

import json
import sys

import anyio

import safepoint as sp
from safepoint.stores._open import open_store


class Relay:
    name = "scripted"

    async def stream(self, request):
        print("streaming", flush=True)
        while line := await anyio.to_thread.run_sync(sys.stdin.readline):
            kind, text = json.loads(line)
            yield getattr(sp, kind)(text)


async def main(location):
    await sp.Agent(Relay(), store=open_store(location)).run("Go.", run_id="r")


if __name__ == "__main__":
    anyio.run(main, sys.argv[1])
