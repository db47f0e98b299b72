"""An agent that does what each message's first word says, and a client that calls an ASGI app."""

import json
from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from urllib.parse import unquote

import anyio

import safepoint as sp
from safepoint.adapters.web import chat_app
from safepoint.testing import ScriptedModel, call
from tests.support.runs import Gate

SECRET = "sk-secret-in-an-exception"


class Shop:
    """The rest of a message names the gate at which its reply or its tool waits."""

    def __init__(self, store=None, **options):
        self.gates, self.tries, self.paid = defaultdict(Gate), Counter(), defaultdict(list)

        @sp.tool(needs_approval=True)
        async def pay(amount: int, ctx: sp.ToolContext):
            self.paid[ctx.run_id].append(amount)
            return f"paid {amount}"

        async def work(gate: str):
            await self.gates[gate]()
            return "worked"

        async def ask(ctx: sp.ToolContext):
            return await ctx.ask("Which colour?")

        async def crash():
            raise OSError(SECRET)

        clerk = sp.Agent(ScriptedModel(self.reply), tools=[pay]).as_tool("clerk", "A clerk.")
        self.model = ScriptedModel(self.reply)
        self.agent = sp.Agent(
            self.model,
            tools=[pay, work, ask, crash, clerk],
            retry=sp.Retry(attempts=2, backoff=0),
            store=store,
            **options,
        )

    def reply(self, request):
        last = request.messages[-1]
        if last.role == "tool":
            return f"It is {last.content[0].outcome}."
        if last.synthetic:  # which asks for the rest of a reply that was cut
            return "two."
        word, _, rest = last.text.partition(" ")
        self.tries[last.text] += 1
        if word == "flaky" and self.tries[last.text] == 1:
            return [sp.ThinkingDelta("Eh."), "Wrong ", self.gates[rest], ConnectionError(SECRET)]
        return {
            "think": [sp.ThinkingDelta("Hm."), "Thought."],
            "slow": ["One, ", self.gates[rest], "two."],
            "flaky": ["Right."],
            "fail": [ValueError(SECRET)],
            "pay": ["Paying. ", call("pay", amount=5)],
            "work": [call("work", gate=rest)],
            "both": [call("work", gate=rest), call("pay", amount=5)],
            "ask": [call("ask")],
            "crash": [call("crash")],
            "invalid": [call("pay", amount="much")],
            "delegate": [call("clerk", task=rest)],
        }.get(word, ["You said: ", last.text])

    async def history(self, run_id="c"):
        messages = (await self.agent.runs.result(run_id)).messages
        return [each.text for each in messages if each.role != "tool" and each.text]


class Response:
    def __init__(self, start, chunks):
        self.status, self._chunks = start["status"], chunks
        self.headers = {name.decode(): value.decode() for name, value in start["headers"]}
        self.body, self.frames, self.ids = b"", [], []

    async def more(self):
        chunk = await anext(self._chunks, None)
        self.body += chunk or b""
        for line in (chunk or b"").decode("ascii").splitlines():
            if line.startswith("data: {"):
                self.frames.append(json.loads(line.removeprefix("data: ")))
            elif line.startswith("id: "):
                self.ids.append(line.removeprefix("id: "))
        return chunk is not None

    async def until(self, text):
        while text.encode() not in self.body:
            assert await self.more(), f"the stream ended without {text!r}: {self.body}"

    async def read(self):
        while await self.more():
            pass
        return self

    def json(self):
        return json.loads(self.body)

    def of(self, *kinds):
        return [frame for frame in self.frames if frame["type"] in kinds]

    @property
    def text(self):
        return "".join(frame["delta"] for frame in self.of("text-delta", "TEXT_MESSAGE_CONTENT"))


class Client:
    """Unlike httpx's ASGI transport it streams, and takes a chunk only when it is asked to."""

    def __init__(self, app, host):
        self.app, self.host = app, host

    @asynccontextmanager
    async def open(self, path, body=None, headers=()):
        """A POST if there is a body. Leaving the block drops the connection."""
        headers = {"content-type": "application/json", **dict(headers)}
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        pieces = [data[start : start + 65536] for start in range(0, len(data) + 1, 65536)]
        scope = {
            "type": "http",
            "method": "GET" if body is None else "POST",
            "path": unquote(path),
            "query_string": b"",
            "headers": [(key.encode(), value.encode("latin-1")) for key, value in headers.items()],
        }
        sender, receiver = anyio.create_memory_object_stream()
        dropped = anyio.Event()

        async def receive():
            if pieces:
                return {"type": "http.request", "body": pieces.pop(0), "more_body": bool(pieces)}
            await dropped.wait()
            return {"type": "http.disconnect"}

        async def serve():
            with sender:
                await self.app(scope, receive, lambda m: sender.send(m.get("body", m)))

        with receiver:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(serve)
                yield Response(await receiver.receive(), receiver)
                dropped.set()
                async for _ in receiver:
                    pass

    async def __call__(self, path, body=None, headers=()):
        async with self.open(path, body, headers) as response:
            return await response.read()


@asynccontextmanager
async def serving(shop, *, authorize=lambda request, run_id: True, **options):
    async with shop.agent.serve(drain=0) as host:
        yield Client(chat_app(host, authorize=authorize, **options), host)


def ag_ui(content=None, id="m1", run_id="c", before=(), resume=None):
    """A path and a body."""
    new = [] if content is None else [{"id": id, "role": "user", "content": content}]
    body = {"threadId": run_id, "runId": "r", "messages": [*before, *new], "resume": resume}
    return "/ag-ui", body


def ai_sdk(content=None, id="m1", run_id="c", before=(), version=7):
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    new = [] if content is None else [{"id": id, "role": "user", "parts": parts}]
    return f"/ai-sdk/{version}", {"id": run_id, "messages": [*before, *new]}


def approval(send, question_id, approved=True, **more):
    """The protocol's own way to answer."""
    if send is ag_ui:
        entry = {"interruptId": question_id, "status": "resolved", "payload": approved}
        return ag_ui(resume=[entry], **more)
    part = {"state": "approval-responded", "approval": {"id": question_id, "approved": approved}}
    return ai_sdk(before=[{"id": "a", "role": "assistant", "parts": [part]}], **more)


def ending(response):
    """The run's status, as the stream's end tells it."""
    last = response.frames[-1]
    if last["type"] in ("RUN_ERROR", "error"):
        return "error"
    if last["type"] == "RUN_FINISHED":
        return last["metadata"]["safepoint"]["status"]
    return {"stop": "completed", None: "cancelled"}.get(last.get("finishReason"), "suspended")
