"""A hand-written agent loop, as a user of `Session` would write it."""

from functools import partial

import anyio

import safepoint as sp


class OwnLoop:
    """Keeps its own history, and notes each time that it runs from its top."""

    def __init__(self, model, *functions, parallel=False):
        self.model, self.parallel, self.starts = model, parallel, 0
        self.functions = {getattr(each, "name", None) or each.__name__: each for each in functions}

    async def __call__(self, session):
        self.starts += 1
        messages = list(session.messages)
        while True:
            reply = await session.model(partial(self.stream, session, list(messages)))
            if not reply.tool_calls:
                return reply.text
            results = {}
            async with anyio.create_task_group() as group:
                for call in reply.tool_calls:
                    if self.parallel:
                        group.start_soon(self.answer, session, call, results)
                    else:
                        await self.answer(session, call, results)
            messages += [reply, *(sp.Message("tool", [results[c.id]]) for c in reply.tool_calls)]

    async def stream(self, session, messages):
        async for item in self.model.stream(sp.Request(None, (), messages)):
            session.emit(item)

    async def answer(self, session, call, results):
        def live(arguments, ctx):
            return self.functions[call.name](**arguments)

        results[call.id] = await session.tool(call, live)


def counting(effects, name, gate=None):
    """A plain function that counts its effect, as `Effects.tool` does."""

    async def body(what=""):
        effects[name] += 1
        effects.keys_seen.append(sp.Session.current_call().idempotency_key)
        if gate is not None:
            await gate()
        return f"{name} done{what}"

    body.__name__ = name
    return body
