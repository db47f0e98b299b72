"""An OpenAI Agents agent that hands off, waits for an approval, and refunds once.

Run it with `python examples/with_openai_agents.py`. It needs the extra `openai-agents`, and no key.
"""

import asyncio

from agents import Agent, RunConfig, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call

import safepoint as sp
from safepoint.adapters.openai_agents import protect


@function_tool(needs_approval=True)
def refund(order: int) -> str:
    print("refunding")
    return "refunded"


billing = Agent("billing", tools=[refund])
triage = Agent("triage", handoffs=[billing])
model = ScriptedModel(
    [
        [function_call("transfer_to_billing", {}, call_id="c1")],
        [function_call("refund", {"order": 7}, call_id="c2")],
        [assistant_message("Order 7 is refunded.")],
    ]
)


async def main():
    config = RunConfig(model=model, tracing_disabled=True)
    protected = protect(triage, run_config=config, store=sp.MemoryStore())
    [question] = (await protected.run("Refund order 7.", run_id="r7")).questions
    print(question.question)
    await protected.resume("r7", answers={question.id: True})
    print((await protected.resume("r7")).output)


if __name__ == "__main__":
    asyncio.run(main())
