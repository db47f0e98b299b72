"""A LangChain agent that is stopped after its tool, and resumed without running it again.

Run it with `python examples/with_langchain.py`. It needs the extra `langchain`, and no key.
"""

import asyncio

from langchain.agents import create_agent
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage

import safepoint as sp
from safepoint.adapters.langchain import SafepointMiddleware, protect


class FakeModel(FakeMessagesListChatModel):
    def bind_tools(self, tools, **options):
        return self


def refund(order: int) -> str:
    """Refund an order."""
    print("refunding order", order)
    return "refunded"


async def main():
    call = AIMessage("", tool_calls=[{"id": "1", "name": "refund", "args": {"order": 7}}])
    model = FakeModel(responses=[call, AIMessage("Order 7 is refunded.")])
    graph = create_agent(model, [refund], middleware=[SafepointMiddleware()])
    agent = protect(graph, store=sp.MemoryStore())  # a SqliteStore outlives the process
    async with agent.start("Refund order 7.", run_id="r7") as run:
        print(await run.cancel(sp.Mode.AFTER_TOOLS).wait())  # as a Stop button would
    print((await agent.resume("r7")).output)


if __name__ == "__main__":
    asyncio.run(main())
