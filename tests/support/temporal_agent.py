"""The workers' agent. A prompt names the tools to call, one a round."""

import os
from pathlib import Path

import anyio

import safepoint as sp
from safepoint.testing import call

FOLDER = Path(os.environ["EFFECTS_FOLDER"])


async def until_the_gate_opens():
    while not (FOLDER / "gate").exists():
        await anyio.sleep(0.1)


def effect(name, **options):
    async def body(ctx: sp.ToolContext):
        with open(FOLDER / "effects", "a") as file:
            file.write(f"{ctx.run_id} {name} {os.getpid()}\n")
        if name == "held":
            await until_the_gate_opens()
        return "secret result"

    return sp.tool(body, name=name, **options)


@sp.tool(resumable=True)
async def patient(ctx: sp.ToolContext):
    await ctx.wait_for("go")


class Forbidden(Exception):
    status_code = 403


class Model:
    name = "steps"

    async def stream(self, request):
        assert request.instructions == "Obey."
        steps = request.messages[0].text.split()
        done = sum(message.role == "assistant" for message in request.messages)
        if done == len(steps):
            yield sp.TextDelta("secret answer")
        elif steps[done] == "forbidden":
            raise Forbidden("secret key")
        elif steps[done] == "talk":
            yield sp.TextDelta(f"from {os.getpid()}, ")
            await until_the_gate_opens()
            yield call("last")
        elif steps[done] == "stall":
            with open(FOLDER / "effects", "a") as file:
                file.write(f"- stall {os.getpid()}\n")
            await anyio.sleep_forever()
        else:
            yield call(steps[done])


tools = [*map(effect, ("first", "held", "last")), effect("risky", needs_approval=True), patient]
agent = sp.Agent(Model(), tools=tools, instructions="Obey.")
