"""A pydantic-ai agent that waits for an approval, and refunds once however often it is resumed.

Run it with `python examples/with_pydantic_ai.py`. It needs the extra `pydantic-ai`, and no key.
"""

import asyncio

from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

import safepoint as sp
from safepoint.adapters.pydantic_ai import protect

agent = Agent(TestModel(custom_output_text="Order 7 is refunded."))


@agent.tool_plain(requires_approval=True)
def refund() -> str:
    print("refunding")
    return "refunded"


async def main():
    protected = protect(agent, store=sp.MemoryStore())  # or sp.SqliteStore("runs.db")
    [question] = (await protected.run("Refund order 7.", run_id="r7")).questions
    print(question.question)
    await protected.resume("r7", answers={question.id: True})
    print((await protected.resume("r7")).output)


if __name__ == "__main__":
    asyncio.run(main())
