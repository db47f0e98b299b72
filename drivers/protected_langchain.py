"""LangChain's `create_agent` under `protect`, with approvals by its own middleware."""

from importlib.metadata import version

import httpx2
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import tool
from safepoint_driver import SafepointDriver, http

import safepoint as sp
from safepoint.adapters.langchain import SafepointMiddleware, protect

sync_http = httpx2.Client(trust_env=False)  # unused, but each ChatOpenAI would build its own


def make_model(api, url):
    options = {"model": "scripted", "base_url": url, "api_key": "unused", "max_retries": 0}
    if api == "messages":
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(http_async_client=http(), max_tokens=1000, **options)

    from langchain_openai import ChatOpenAI

    options |= {"http_client": sync_http, "http_async_client": http()}
    return ChatOpenAI(use_responses_api=api == "responses", **options)


class ProtectedLangChainDriver(SafepointDriver):
    runtime = "LangChain + safepoint"
    version = version("langchain")

    def make_tool(self, name):
        @tool(name, description="Has an effect.")
        async def body(mark: str, note: str = "") -> str:
            try:
                return await self.call_tool(name, mark, sp.Session.current_call().idempotency_key)
            except OSError as error:
                raise sp.OutcomeUnknown(str(error)) from error

        return body

    def make_agent(self):
        graph = create_agent(
            make_model(self.api, self.model_url),
            [self.make_tool(name) for name in ("charge", "upsert", "payout")],
            middleware=[SafepointMiddleware(), HumanInTheLoopMiddleware({"payout": True})],
        )
        helpers = []
        for _ in range(self.depth):
            helper = protect(graph, idempotent={"upsert"}, tools=helpers)
            helpers = [helper.as_tool("helper", "Does a task.")]
        self.journal = self.journal or sp.SqliteStore(self.store / "runs.db")
        return protect(graph, idempotent={"upsert"}, tools=helpers, store=self.journal)


if __name__ == "__main__":
    ProtectedLangChainDriver.main()
