"""The part that the Python peers' drivers share: reading commands and reporting ends."""

import asyncio
import json
import sys
from importlib.metadata import version

import httpx2

http = httpx2.AsyncClient(timeout=None, trust_env=False)


def say(type, **fields):
    print(json.dumps({"type": type, **fields}), flush=True)


class Activation:
    """A driver subclasses this with `run`, which returns a status, and `cancel` or `steer`."""

    def __init__(self, command):
        self.command = command

    def show(self, text):
        say("output", activation=self.command["activation"], text=text)

    async def post(self, tool, mark, key):
        url = f"{self.command['tools_url']}/{tool}"
        return (await http.post(url, json={"mark": mark, "key": key})).raise_for_status().text

    async def run_and_report(self):
        try:
            status, error = await self.run(), None
        except Exception as failure:
            status, error = "failed", repr(failure)
        say("ended", activation=self.command["activation"], status=status, error=error)


async def serve(activation_class, *, runtime, package, features):
    activations = {}
    while line := await asyncio.to_thread(sys.stdin.readline):
        command = json.loads(line)
        match command["type"]:
            case "init":
                about = {"runtime": runtime, "version": version(package)}
                say("ready", protocol=1, **about, features=features.split())
            case "start" | "resume":
                activation = activations[command["activation"]] = activation_class(command)
                activation.task = asyncio.create_task(activation.run_and_report())
            case "cancel":
                activations[command["activation"]].cancel(command["after"])
            case "steer":
                activations[command["activation"]].steer(command["text"])
        if "id" in command:
            say("ok", id=command["id"])
