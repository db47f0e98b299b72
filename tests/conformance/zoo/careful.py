"""A runtime that keeps every rule. Each of the others changes a little of it."""

import asyncio
import fcntl
import json
import os
import uuid
from pathlib import Path
from urllib.parse import urlsplit

NOT_RUN, UNKNOWN, DENIED = "Not run.", "Outcome unknown.", "Denied."
WORDINGS = {"not_run": [NOT_RUN], "outcome_unknown": [UNKNOWN]}
FIRST_FEATURES = (
    "resume store cancel cancel-after-model cancel-after-tools cancel-after-either cancel-timeout "
    "steer durable-steer ownership parallel-tools sub-agents text-output result-output"
)


class Stopped(Exception):
    pass


class Suspended(Exception):
    pass


class ErrorResponse(OSError):
    pass


def user(text):
    return {"role": "user", "content": text}


def new_agent(text):
    """`open` holds the calls of the last reply by id, until all have results."""
    return {"messages": [user(text)], "open": {}}


def mark_of(call):
    return json.loads(call["arguments"])["mark"]


class Careful:
    """One instance is one activation."""

    features = f"{FIRST_FEATURES} follow-up durable-follow-up approvals sub-agent-approvals"
    promises = "*"
    wordings = WORDINGS
    commands = ("init", "start", "resume", "cancel", "steer", "follow-up", "ping")
    shown_by = "charge,charge/1a.after-effect/kill+resume helper(charge,approve)"
    """Cases in which its peculiarity shows."""
    stalls = False
    """Whether those cases use up the patience."""

    def __init__(self, command):
        self.command = command
        self.path = Path(command["store"], "state.json")
        self.after = []
        self.task = asyncio.create_task(self.run())

    @staticmethod
    def say(type, **fields):
        print(json.dumps({"type": type, **fields}), flush=True)

    def show(self, text):
        self.say("output", activation=self.command["activation"], text=text)

    def end(self, status, error):
        self.say("ended", activation=self.command["activation"], status=status, error=error)

    async def fetch(self, url, body=None):
        """Yield the lines of the response. HTTP/1.0 spares us chunked encoding."""
        parts, data = urlsplit(url), json.dumps(body)
        reader, writer = await asyncio.open_connection(parts.hostname, parts.port)
        try:
            head = f"{'POST' if body else 'GET'} {parts.path} HTTP/1.0"
            writer.write(f"{head}\r\nContent-Length: {len(data)}\r\n\r\n{data}".encode())
            if b" 200 " not in await reader.readuntil(b"\r\n\r\n"):
                raise ErrorResponse((await reader.read()).decode())
            async for line in reader:
                yield line.decode()
        finally:
            self.hang_up(writer)

    def hang_up(self, writer):
        writer.close()

    def save(self):
        draft = self.path.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(self.state))
        draft.replace(self.path)

    def cancel(self, after, timeout):
        self.after = after
        if not after:
            self.task.cancel()
        elif timeout is not None:
            asyncio.get_running_loop().call_later(timeout, self.task.cancel)

    def enqueue(self, queue, text):
        self.state[queue].append(text)
        self.save()

    def lock(self, file):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    async def run(self):
        status, error = "completed", None
        with open(self.path.with_name("lock"), "w") as file:
            try:
                self.lock(file)
                self.load()
                await self.converse(self.state["root"], 0)
            except BlockingIOError:
                status = "refused"
            except (Stopped, asyncio.CancelledError):
                status = "cancelled"
            except Suspended:
                status = "suspended"
            except Exception as failure:
                status, error = "failed", str(failure)
        self.end(status, error)

    def load(self):
        prompt = self.command["prompt"]
        if self.command["type"] == "start":
            self.state = {"root": new_agent(prompt), "steer": [], "follow-up": []}
        else:
            self.state = json.loads(self.path.read_text())
            self.recover(self.state["root"])
            if prompt:
                self.take_prompt(self.state["root"], prompt)
        self.save()

    def recover(self, root):
        """Repair what a stop left. This one saves nothing that needs it."""

    def take_prompt(self, root, prompt):
        self.close_batch(root)
        self.state["steer"].append(prompt)

    def close_batch(self, agent):
        for id, call in agent["open"].items():
            text = self.result_text(call)
            agent["messages"].append({"role": "tool", "tool_call_id": id, "content": text})
        agent["open"] = {}

    def result_text(self, call):
        return call.get("result", UNKNOWN if "key" in call else NOT_RUN)

    def has_mail(self):
        return self.state["steer"] or self.state["follow-up"]

    def deliver(self, root, answered):
        queue = self.state["follow-up" if answered and not self.state["steer"] else "steer"]
        root["messages"] += map(user, queue)
        queue.clear()

    def passes_safe_point(self, point, depth):
        return point not in self.after

    async def converse(self, agent, depth):
        messages = agent["messages"]
        while True:
            if agent["open"]:
                await self.run_batch(agent, depth)
                if not self.passes_safe_point("tools", depth):
                    raise Stopped
            answered = messages[-1]["role"] == "assistant" and not agent.get("partial")
            if answered and (depth or not self.has_mail()):
                return messages[-1]["content"]
            if answered and self.after:
                raise Stopped
            if depth == 0:
                self.deliver(agent, answered)
            if messages[-1]["role"] == "assistant":
                messages.append(user("Go on."))
            self.save()
            await self.call_model(agent, depth)
            if agent["open"] and not self.passes_safe_point("model", depth):
                raise Stopped

    def tools(self, depth):
        names = ["charge", "upsert", "payout"] + ["helper"] * (depth < self.command["depth"])
        return [{"type": "function", "function": {"name": name}} for name in names]

    def request(self, agent, depth):
        return {"messages": agent["messages"], "tools": self.tools(depth), "stream": True}

    async def choices(self, body):
        async for line in self.fetch(self.command["model_url"] + "/chat/completions", body):
            for choice in json.loads(line[6:]).get("choices", ()) if line[:7] == "data: {" else ():
                yield choice

    async def call_model(self, agent, depth):
        text, calls, whole = "", [], False
        try:
            async for choice in self.choices(self.request(agent, depth)):
                whole = whole or choice["finish_reason"] is not None
                text += (piece := choice["delta"].get("content", ""))
                if piece and depth == 0:
                    self.show(piece)
                for call in choice["delta"].get("tool_calls", ()):
                    if call.pop("index", len(calls)) == len(calls):
                        calls.append(call)
                    else:
                        calls[-1]["function"]["arguments"] += call["function"]["arguments"]
                self.on_calls_so_far(calls)
            whole = whole or self.accepts_cut_reply(calls)
            if not whole:
                raise OSError("the reply broke off")
        finally:
            self.keep_reply(agent, text, calls if whole else [], whole)
            self.save()

    def on_calls_so_far(self, calls):
        pass

    def accepts_cut_reply(self, calls):
        return False

    def keep_reply(self, agent, text, calls, whole):
        if whole or text:
            agent["partial"] = not whole
            agent["messages"].append({"role": "assistant", "content": text})
        if calls:
            agent["messages"][-1]["tool_calls"] = calls
            agent["open"] = {call["id"]: dict(call["function"]) for call in calls}

    async def run_batch(self, agent, depth):
        runs = [self.run_call(call, depth) for call in agent["open"].values()]
        errors = filter(None, await asyncio.gather(*runs, return_exceptions=True))
        for error in sorted(errors, key=lambda error: isinstance(error, Suspended)):
            raise error
        self.close_batch(agent)
        self.save()

    def is_in_doubt(self, call):
        return "key" in call and call["name"] in ("charge", "payout")

    def needs_approval(self, call):
        return call["name"] == "payout"

    def answer(self, call):
        if mark_of(call) not in self.command["answers"]:
            raise Suspended
        return self.command["answers"].pop(mark_of(call))

    def key_for(self, call):
        return call.get("key") or uuid.uuid4().hex

    async def run_call(self, call, depth):
        if "result" in call or self.is_in_doubt(call):
            return
        if self.needs_approval(call) and "key" not in call and not self.answer(call):
            call["result"] = DENIED
        else:
            call["key"] = self.key_for(call)
            self.save()
            run = self.run_helper(call, depth) if call["name"] == "helper" else self.run_tool(call)
            call["result"] = await run
        self.save()
        if depth == 0:
            self.show(call["result"])

    async def run_helper(self, call, depth):
        call.setdefault("child", new_agent(json.loads(call["arguments"])["task"]))
        return await self.converse(call["child"], depth + 1)

    async def post_tool(self, call):
        url = f"{self.command['tools_url']}/{call['name']}"
        body = {"mark": mark_of(call), "key": call["key"]}
        return "".join([line async for line in self.fetch(url, body)])

    async def run_tool(self, call):
        try:
            return await self.post_tool(call)
        except ErrorResponse as error:
            return f"{UNKNOWN} {error}"
