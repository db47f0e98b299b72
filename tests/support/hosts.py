"""Chats that a host serves, and processes that die under it."""

from contextlib import asynccontextmanager

import safepoint as sp
from safepoint.stores import Store
from safepoint.testing import ScriptedModel, call


def chat_agent(store, *tools, before=None, **options):
    """Calls the tools that a message names, such as "pay+mail", and otherwise echoes it."""
    names = {tool.name for tool in tools}

    def reply(request):
        last = request.messages[-1]
        if last.role == "tool":
            return "Done."
        wanted = [name for name in last.text.split("+") if name in names]
        steps = [call(name) for name in wanted] or [f"Re: {last.text}"]
        return steps if before is None else [before, *steps]

    return sp.Agent(ScriptedModel(reply), tools=tools, store=store, **options)


def talk(result):
    """What was said, without the calls and their results."""
    return [each.text for each in result.messages if each.role != "tool" and each.text]


class Plain:
    """A user's own store, which has the methods of `Store` and no more."""

    def __init__(self, store):
        vars(self).update({name: getattr(store, name) for name in vars(Store) if name[0] != "_"})


class Mortal:
    """One process's way to a store. Once it has died its runs have no owner, and all else fails."""

    def __init__(self, store):
        self._store, self._claims, self.is_dead = store, set(), False

    def __getattr__(self, name):
        method = getattr(self._store, name)
        return self._fail if self.is_dead and name != "_share_live" else method

    async def _fail(self, *_, **__):
        raise sp.StoreError("this process is dead")

    async def acquire(self, run_id, watcher, **options):
        if self.is_dead:
            await self._fail()
        claim, snapshot = await self._store.acquire(
            run_id, lambda news: self.is_dead or watcher(news), **options
        )
        self._claims.add(claim)
        return claim, snapshot

    async def die(self):
        self.is_dead = True
        for claim in self._claims:
            await self._store.release(claim)


@asynccontextmanager
async def doomed(store, make_agent, **options):
    """A host that is killed at the end of the block."""
    mortal = Mortal(store)
    async with make_agent(mortal).serve(drain=0, **options) as host:
        try:
            yield host
        finally:
            await mortal.die()
