"""A small runtime that keeps every rule, with a driver, in the standard library alone.

It shares no code with safepoint, so the harness is tested apart from the runtime that it judges.
Name a bug as the argument, and the runtime has that bug.
"""

import asyncio
import fcntl
import json
import os
import sys
import uuid
from pathlib import Path
from urllib.parse import urlsplit

BUG = sys.argv[1] if len(sys.argv) > 1 else None
FEATURES = (
    "resume store cancel cancel-after-model cancel-after-tools cancel-after-either cancel-timeout "
    "steer durable-steer ownership parallel-tools sub-agents text-output result-output"
)
leaked = []


def say(type, **fields):
    if type != "output" or BUG != "shows-nothing":
        print(json.dumps({"type": type, **fields}), flush=True)


async def post(url, body):
    """Yield the lines of the response. HTTP/1.0 spares us chunked encoding."""
    parts, data = urlsplit(url), json.dumps(body).encode()
    reader, writer = await asyncio.open_connection(parts.hostname, parts.port)
    try:
        writer.write(f"POST {parts.path} HTTP/1.0\r\nContent-Length: {len(data)}\r\n\r\n".encode())
        writer.write(data)
        if b" 200 " not in await reader.readuntil(b"\r\n\r\n"):
            raise OSError(await reader.read())
        async for line in reader:
            yield line.decode()
    finally:
        if BUG == "leaks-streams":
            leaked.append(writer)
        else:
            writer.close()


class Stopped(Exception):
    pass


def new_agent(text):
    return {"messages": [{"role": "user", "content": text}], "open": {}}


class Activation:
    def __init__(self, command):
        self.command = command
        self.path = Path(command["store"], "state.json")
        self.after = []
        self.task = asyncio.create_task(self.run())

    def save(self):
        draft = self.path.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(self.state))
        draft.replace(self.path)

    def cancel(self, after, timeout):
        if BUG == "ignores-cancels":
            return
        if BUG == "swaps-safe-points":
            after = [{"model": "tools", "tools": "model"}[point] for point in after]
        if BUG == "cancels-lazily" and not after:
            after = ["model", "tools"]
        self.after = after
        if not after or BUG == "always-aborts":
            self.task.cancel()
        elif timeout is not None and BUG != "ignores-timeouts":
            asyncio.get_running_loop().call_later(timeout, self.task.cancel)

    def steer(self, text):
        if BUG != "drops-steers":
            self.state["inbox"].append(text)
        if BUG != "steers-in-memory":
            self.save()

    async def run(self):
        status, error = "completed", None
        with open(self.path.with_name("lock"), "w") as lock:
            try:
                if BUG != "takes-no-lock":
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self.load()
                await self.converse(self.state["root"], 0)
            except BlockingIOError:
                status = "refused"
            except (Stopped, asyncio.CancelledError):
                status = "completed" if BUG == "calls-a-cancel-complete" else "cancelled"
            except Exception as failure:
                status, error = "failed", str(failure)
        for _ in range({"ends-twice": 2, "never-ends": 0}.get(BUG, 1)):
            say("ended", activation=self.command["activation"], status=status, error=error)

    def load(self):
        prompt = self.command["prompt"]
        if self.command["type"] == "start":
            self.state = {"root": new_agent(prompt), "inbox": []}
            return self.save()
        self.state = json.loads(self.path.read_text())
        root = self.state["root"]
        if BUG == "cannot-resume":
            raise OSError("\x1b[2J``` <script>alert(1)</script> | [a](b)\n\x00")
        if BUG == "forgets-open-rounds" and root["open"]:
            root["messages"].pop()
            root["open"] = {}
        if BUG == "leaves-calls-open":
            root["open"] = {}
        if BUG == "forgets-results":
            for call in root["open"].values():
                call.pop("result", None)
        if prompt and BUG == "finishes-before-prompt":
            self.state["inbox"].append(prompt)
        elif prompt or BUG == "never-runs-open-calls":
            self.close_batch(root)
            self.state["inbox"] += [prompt] if prompt else []
        return self.save()

    def close_batch(self, agent):
        calls = list(agent["open"].items())
        for id, call in reversed(calls) if BUG == "reverses-results" else calls:
            text = call.get("result", "Outcome unknown." if "key" in call else "Not run.")
            agent["messages"].append({"role": "tool", "tool_call_id": id, "content": text})
        agent["open"] = {}

    def deliver(self, agent):
        inbox = self.state["inbox"]
        agent["messages"] += [{"role": "user", "content": text} for text in inbox]
        if BUG == "repeats-messages":
            agent["messages"] += [{"role": "user", "content": text} for text in inbox]
        inbox.clear()

    async def converse(self, agent, depth):
        messages = agent["messages"]
        while True:
            if agent["open"]:
                await self.run_batch(agent, depth)
                if "tools" in self.after:
                    raise Stopped
            answered = messages[-1]["role"] == "assistant" and not agent.get("partial")
            if answered and (depth or not self.state["inbox"]):
                return messages[-1]["content"]
            if answered and self.after:
                raise Stopped
            late = BUG == "steers-late" and not answered and self.command["prompt"] != "[prompt-2]"
            if depth == 0 and not late:
                self.deliver(agent)
            if messages[-1]["role"] == "assistant" and BUG != "ends-on-a-reply":
                messages.append({"role": "user", "content": "Go on."})
            self.save()
            await self.call_model(agent, depth)
            if agent["open"] and "model" in self.after and not (depth and BUG == "spares-children"):
                raise Stopped

    async def call_model(self, agent, depth):
        names = ["charge", "upsert"] + ["helper"] * (depth < self.command["depth"])
        tools = [{"type": "function", "function": {"name": name}} for name in names]
        body = {"messages": agent["messages"], "tools": tools, "stream": True}
        text, calls, whole = "", [], False
        try:
            async for line in post(self.command["model_url"] + "/chat/completions", body):
                for choice in json.loads(line[6:])["choices"] if line[:7] == "data: {" else ():
                    whole = whole or choice["finish_reason"] is not None
                    text += (piece := choice["delta"].get("content", ""))
                    if piece and depth == 0:
                        say("output", activation=self.command["activation"], text=piece)
                    for call in choice["delta"].get("tool_calls", ()):
                        if call.pop("index") == len(calls):
                            calls.append(call)
                        else:
                            calls[-1]["function"]["arguments"] += call["function"]["arguments"]
            if BUG == "repairs-arguments" and not whole:
                calls[-1]["function"]["arguments"] += '"}'
            whole = whole or BUG in ("trusts-cut-streams", "repairs-arguments")
            if not whole:
                raise OSError("the reply broke off")
        finally:
            agent["partial"] = not whole
            if whole or (text and BUG != "drops-partial-text"):
                agent["messages"].append({"role": "assistant", "content": text})
            if calls and (whole or BUG == "keeps-half-calls"):
                agent["messages"][-1]["tool_calls"] = calls
                agent["open"] = {call["id"]: dict(call["function"]) for call in calls}
            self.save()

    async def run_batch(self, agent, depth):
        runs = [self.run_call(call, depth) for call in agent["open"].values()]
        for error in filter(None, await asyncio.gather(*runs, return_exceptions=True)):
            raise error
        self.close_batch(agent)
        self.save()

    async def run_call(self, call, depth):
        unknown = "key" in call and call["name"] == "charge" and BUG != "retries-blindly"
        if "result" in call or unknown:
            return
        arguments = json.loads(call["arguments"])
        if "key" not in call or BUG == "makes-new-keys":
            call["key"] = uuid.uuid4().hex
        if call["name"] == "helper":
            if "child" not in call or BUG == "restarts-children":
                call["child"] = new_agent(arguments["task"])
            call["result"] = await self.converse(call["child"], depth + 1)
        else:
            self.save()
            url = f"{self.command['tools_url']}/{call['name']}"
            lines = [line async for line in post(url, arguments | {"key": call["key"]})]
            call["result"] = "".join(lines)
        self.save()
        if depth == 0:
            say("output", activation=self.command["activation"], text=call["result"])


async def main():
    activations = {}
    while line := await asyncio.to_thread(sys.stdin.readline):
        command = json.loads(line)
        match command["type"]:
            case "init":
                features = os.environ.get("REFERENCE_FEATURES", FEATURES).split()
                promises = os.environ.get("REFERENCE_PROMISES", "*").split()
                about = {"runtime": "reference", "version": "1", "protocol": 1}
                say("ready", **about, features=features, promises=promises)
            case "start" | "resume":
                activations[command["activation"]] = Activation(command)
            case "cancel":
                activations[command["activation"]].cancel(command["after"], command["timeout"])
            case "steer":
                activations[command["activation"]].steer(command["text"])
        if "id" in command:
            say("ok", id=command["id"])


asyncio.run(main())
