"""safepoint's own driver: safepoint conform -- python drivers/safepoint_driver.py"""

import asyncio
import json
from functools import cache
from importlib.metadata import version

import httpx2

import safepoint as sp
from safepoint.conformance import Driver

MODES = {
    (): sp.Mode.IMMEDIATE,
    ("model",): sp.Mode.AFTER_MODEL,
    ("tools",): sp.Mode.AFTER_TOOLS,
    ("model", "tools"): sp.Mode.AFTER_MODEL | sp.Mode.AFTER_TOOLS,
}


@cache
def http():
    return httpx2.AsyncClient(timeout=None, trust_env=False)


def make_model(api, url):
    """Only the SDK that is needed is imported, for a kill costs a new process."""
    if api == "messages":
        from anthropic import AsyncAnthropic

        from safepoint.adapters.anthropic import AnthropicMessages

        client = AsyncAnthropic(base_url=url, api_key="unused", http_client=http())
        return AnthropicMessages("scripted", client=client)

    from openai import AsyncOpenAI

    from safepoint.adapters.openai import OpenAIChat, OpenAIResponses

    client = AsyncOpenAI(base_url=url, api_key="unused", http_client=http())
    return (OpenAIChat if api == "chat" else OpenAIResponses)("scripted", client=client)


class SafepointDriver(Driver):
    runtime = "safepoint"
    version = version("safepoint")
    features = (
        *("resume", "store", "ownership", "cancel", "cancel-after-model", "cancel-after-tools"),
        *("cancel-after-either", "cancel-timeout", "steer", "durable-steer", "follow-up"),
        *("durable-follow-up", "parallel-tools", "sub-agents", "approvals", "sub-agent-approvals"),
        *("repeat-guard", "text-output", "result-output"),
    )
    promises = ("*",)
    apis = ("chat", "responses", "messages")
    not_run = ("Not run: the run was stopped before this call started",)
    outcome_unknown = ("Outcome unknown",)

    def __init__(self):
        self.journal = None

    def make_tool(self, name, **options):
        # The model spells out `note` when it retries, and the guard must see the same call.
        async def body(mark: str, ctx: sp.ToolContext, note: str = "") -> str:
            try:
                return await self.call_tool(name, mark, ctx.idempotency_key)
            except OSError as error:
                raise sp.OutcomeUnknown(str(error)) from error

        return sp.tool(body, name=name, **options)

    def make_agent(self):
        model = make_model(self.api, self.model_url)
        tools = plain = [
            self.make_tool("charge"),
            self.make_tool("upsert", idempotent=True),
            self.make_tool("payout", needs_approval=True),
        ]
        for _ in range(self.depth):
            tools = [*plain, sp.Agent(model, tools=tools).as_tool("helper", "Does a task.")]
        self.journal = self.journal or sp.SqliteStore(self.store / "runs.db")
        return sp.Agent(model, tools=tools, store=self.journal)

    async def activate(self, prompt):
        agent = self.make_agent()
        if self.is_new:
            opening = agent.start(prompt, run_id=self.run_id)
        else:
            opening = agent.resume(self.run_id, prompt, answers=await self.by_question(agent))
        try:
            async with opening as self.run:
                async for event in self.run:
                    if isinstance(event, sp.TextDelta):
                        self.output(event.text)
                    elif isinstance(event, sp.ToolFinished):
                        self.output(event.result.text)
                return (await self.run.wait()).status
        except sp.RunBusy:
            return "refused"

    async def by_question(self, agent):
        questions = (await agent.runs.result(self.run_id)).questions if self.answers else ()
        return {q.id: self.answers[json.loads(q.call.arguments)["mark"]] for q in questions} or None

    async def cancel(self, after, timeout):
        self.run.cancel(MODES[tuple(after)], timeout=timeout, recursive=True)

    async def steer(self, text):
        await self.run.steer(text)

    async def follow_up(self, text):
        await self.run.follow_up(text)

    async def close(self):
        await asyncio.to_thread(self.journal.close)


if __name__ == "__main__":
    SafepointDriver.main()
