"""safepoint's own driver: safepoint conform -- python drivers/safepoint_driver.py"""

import asyncio
import json
import sys
from contextvars import ContextVar
from importlib.metadata import version
from pathlib import Path

import httpx2
from openai import AsyncOpenAI

import safepoint as sp
from safepoint.adapters.openai import OpenAIChat

FEATURES = (
    "resume store ownership cancel cancel-after-model cancel-after-tools cancel-after-either "
    "cancel-timeout steer durable-steer parallel-tools sub-agents text-output result-output"
)
MODES = {
    (): sp.Mode.IMMEDIATE,
    ("model",): sp.Mode.AFTER_MODEL,
    ("tools",): sp.Mode.AFTER_TOOLS,
    ("model", "tools"): sp.Mode.AFTER_MODEL | sp.Mode.AFTER_TOOLS,
}
http = httpx2.AsyncClient(timeout=None, trust_env=False)
tools_url = ContextVar("tools_url")
runs = {}


def say(type, **fields):
    print(json.dumps({"type": type, **fields}), flush=True)


async def post(tool, mark, key):
    url = f"{tools_url.get()}/{tool}"
    return (await http.post(url, json={"mark": mark, "key": key})).raise_for_status().text


@sp.tool
async def charge(mark: str, ctx: sp.ToolContext) -> str:
    """Has an effect that must not be repeated."""
    return await post("charge", mark, ctx.idempotency_key)


@sp.tool(idempotent=True)
async def upsert(mark: str, ctx: sp.ToolContext) -> str:
    """Is safe to repeat."""
    return await post("upsert", mark, ctx.idempotency_key)


def build_agent(command, store):
    client = AsyncOpenAI(base_url=command["model_url"], api_key="unused", http_client=http)
    model = OpenAIChat("scripted", client=client)
    tools = [charge, upsert]
    for _ in range(command["depth"]):
        tools = [charge, upsert, sp.Agent(model, tools=tools).as_tool("helper", "Does a task.")]
    return sp.Agent(model, tools=tools, store=store)


async def activate(command):
    activation, error = command["activation"], None
    tools_url.set(command["tools_url"])
    store = sp.SqliteStore(Path(command["store"], "runs.db"))
    agent = build_agent(command, store)
    try:
        if command["type"] == "start":
            opening = agent.start(command["prompt"], run_id=command["run"])
        else:
            opening = agent.resume(command["run"], prompt=command["prompt"])
        async with opening as run:
            runs[activation] = run
            async for event in run:
                if isinstance(event, sp.TextDelta):
                    say("output", activation=activation, text=event.text)
                elif isinstance(event, sp.ToolFinished):
                    say("output", activation=activation, text=event.result.text)
            status = (await run.wait()).status
    except Exception as failure:
        status, error = "refused" if isinstance(failure, sp.RunBusy) else "failed", repr(failure)
    runs.pop(activation, None)
    say("ended", activation=activation, status=status, error=error)
    await asyncio.to_thread(store.close)


async def main():
    async with asyncio.TaskGroup() as activations:
        while line := await asyncio.to_thread(sys.stdin.readline):
            command = json.loads(line)
            match command["type"]:
                case "init":
                    about = {"runtime": "safepoint", "version": version("safepoint")}
                    say("ready", protocol=1, **about, features=FEATURES.split(), promises=["*"])
                case "start" | "resume":
                    activations.create_task(activate(command))
                case "cancel":
                    mode, timeout = MODES[tuple(command["after"])], command["timeout"]
                    runs[command["activation"]].cancel(mode, timeout=timeout, recursive=True)
                case "steer":
                    await runs[command["activation"]].steer(command["text"])
            if "id" in command:
                say("ok", id=command["id"])


asyncio.run(main())
