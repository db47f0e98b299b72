"""A protected pydantic-ai agent: safepoint conform -- python drivers/protected_pydantic_ai.py"""

from importlib.metadata import version

import pydantic_ai
from pydantic_ai import Agent, Tool
from safepoint_driver import SafepointDriver, http

import safepoint as sp
from safepoint.adapters.pydantic_ai import protect

pydantic_ai.BANNER_ENABLED = False  # which would also look for a newer version online


def make_model(api, url):
    if api == "messages":
        from anthropic import AsyncAnthropic
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        client = AsyncAnthropic(base_url=url, api_key="unused", http_client=http())
        return AnthropicModel("scripted", provider=AnthropicProvider(anthropic_client=client))

    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    client = AsyncOpenAI(base_url=url, api_key="unused", http_client=http())
    kind = OpenAIChatModel if api == "chat" else OpenAIResponsesModel
    return kind("scripted", provider=OpenAIProvider(openai_client=client))


class ProtectedPydanticDriver(SafepointDriver):
    runtime = "pydantic-ai + safepoint"
    version = version("pydantic-ai-slim")

    def make_tool(self, name, **options):
        async def body(mark: str, note: str = "") -> str:
            try:
                return await self.call_tool(name, mark, sp.Session.current_call().idempotency_key)
            except OSError as error:
                raise sp.OutcomeUnknown(str(error)) from error

        return Tool(body, name=name, **options)

    def make_agent(self):
        tools = [
            self.make_tool("charge"),
            self.make_tool("upsert"),
            self.make_tool("payout", requires_approval=True),
        ]
        agent, helpers = Agent(make_model(self.api, self.model_url), tools=tools), []
        for _ in range(self.depth):
            helper = protect(agent, idempotent={"upsert"}, tools=helpers)
            helpers = [helper.as_tool("helper", "Does a task.")]
        self.journal = self.journal or sp.SqliteStore(self.store / "runs.db")
        return protect(agent, idempotent={"upsert"}, tools=helpers, store=self.journal)


if __name__ == "__main__":
    ProtectedPydanticDriver.main()
