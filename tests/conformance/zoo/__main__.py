"""The driver. ZOO_FEATURES and ZOO_PROMISES replace what the runtime declares."""

import asyncio
import json
import os
import sys

from . import SOUND, WRONG


async def serve(runtime):
    activations = {}
    while line := await asyncio.to_thread(sys.stdin.readline):
        command = json.loads(line)
        if command["type"] not in runtime.commands:
            sys.exit(f"unknown command {command['type']}")
        match command["type"]:
            case "init":
                runtime.say(
                    "ready",
                    protocol=1,
                    runtime=runtime.__name__,
                    version="1",
                    features=os.environ.get("ZOO_FEATURES", runtime.features).split(),
                    promises=os.environ.get("ZOO_PROMISES", runtime.promises).split(),
                    **runtime.wordings,
                )
            case "start" | "resume":
                activations[command["activation"]] = runtime(command)
            case "cancel":
                activations[command["activation"]].cancel(command["after"], command["timeout"])
            case "steer" | "follow-up":
                activations[command["activation"]].enqueue(command["type"], command["text"])
        if "id" in command:
            runtime.say("ok", id=command["id"])


asyncio.run(serve((SOUND | WRONG)[sys.argv[1]]))
