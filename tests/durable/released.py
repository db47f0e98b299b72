"""Runs on the last release's code. Each line of input is a request, and gets one line back."""

import json
import sys
from contextlib import closing

import anyio
import anyio.to_thread
from click.testing import CliRunner

import safepoint as sp
from safepoint._cli import cleaning
from safepoint.stores._open import open_store
from safepoint.testing import ScriptedModel, call
from tests.fixtures import story


def say(**fields):
    print(json.dumps(fields), flush=True)


async def hold():
    """Keeps the run active until the next line of input."""
    say(value="holding")
    await anyio.to_thread.run_sync(sys.stdin.readline)
    return "held"


def agent_on(store):
    return sp.Agent(ScriptedModel([call("hold"), *["Old."] * 9]), tools=[hold], store=store)


class Requests:
    def __init__(self, store):
        self.store, self.runs = store, sp.Runs(store)

    async def start(self, run_id):
        return (await agent_on(self.store).run("Go.", run_id=run_id)).status

    async def resume(self, run_id):
        async with agent_on(self.store).resume(run_id) as run:
            return [message.text for message in (await run.wait()).messages]

    async def result(self, run_id):
        return (await self.runs.result(run_id)).status

    async def checkpoint(self, run_id):
        return (await self.runs.checkpoint(run_id)).to_json()

    async def load_checkpoint(self, name):
        return (await self.runs.load_checkpoint(name)).run_id

    async def restore(self, document):
        return (await self.runs.restore(sp.Checkpoint.from_json(document), rewind=True)).status

    async def list(self):
        return {each.run_id: each.status for each in await self.runs.list()}

    async def cancel(self, run_id):
        return await self.runs.cancel(run_id)

    async def steer(self, run_id, text):
        return (await self.runs.steer(run_id, text)).run_active

    async def finish_the_story(self):
        world = story.World(self.store)
        world.open_gates()
        [approval] = (await self.runs.result("main")).questions
        async with world.main.resume("main", answers={approval.id: True}) as run:
            return (await run.wait()).text, world.effects


def answer(location, request, *arguments):
    if request == "prune":
        options = ["--older-than", "0", "--json", "--store", location, *arguments]
        return json.loads(CliRunner().invoke(cleaning.prune, options).output)
    with closing(open_store(location)) as store:
        return anyio.run(getattr(Requests(store), request), *arguments)


if __name__ == "__main__":
    say(value=sp.__file__)
    while line := sys.stdin.readline():
        try:
            say(value=answer(*json.loads(line)))
        except Exception as error:
            say(error=f"{type(error).__name__}: {error}")
