"""Protected OpenAI Agents: safepoint conform -- python drivers/protected_openai_agents.py"""

from importlib.metadata import version

import agents
from openai import AsyncOpenAI
from safepoint_driver import SafepointDriver, http

import safepoint as sp
from safepoint.adapters.openai_agents import protect

MODELS = {"responses": agents.OpenAIResponsesModel, "chat": agents.OpenAIChatCompletionsModel}

agents.set_tracing_disabled(True)


class ProtectedAgentsDriver(SafepointDriver):
    runtime = "OpenAI Agents + safepoint"
    version = version("openai-agents")
    apis = tuple(MODELS)

    def make_tool(self, name, **options):
        async def body(mark: str, note: str = "") -> str:
            try:
                return await self.call_tool(name, mark, sp.Session.current_call().idempotency_key)
            except OSError as error:
                raise sp.OutcomeUnknown(str(error)) from error

        return agents.function_tool(body, name_override=name, strict_mode=False, **options)

    def make_agent(self):
        tools = [
            self.make_tool("charge"),
            self.make_tool("upsert"),
            self.make_tool("payout", needs_approval=True),
        ]
        client = AsyncOpenAI(base_url=self.model_url, api_key="unused", http_client=http())
        agent = agents.Agent("clerk", model=MODELS[self.api]("scripted", client), tools=tools)
        helpers = []
        for _ in range(self.depth):
            helper = protect(agent, idempotent={"upsert"}, tools=helpers)
            helpers = [helper.as_tool("helper", "Does a task.")]
        self.journal = self.journal or sp.SqliteStore(self.store / "runs.db")
        return protect(agent, idempotent={"upsert"}, tools=helpers, store=self.journal)


if __name__ == "__main__":
    ProtectedAgentsDriver.main()
