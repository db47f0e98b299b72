"""A pydantic-ai agent under a `Controller`: both safe points, and a timeout that escalates.

Run it with `python examples/with_pydantic_ai.py`. It needs pydantic-ai-slim, and no key.
"""

import asyncio
from dataclasses import dataclass

from pydantic_ai import Agent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import RunCancelled
from pydantic_ai.messages import RetryPromptPart, ToolReturnPart
from pydantic_ai.models.test import TestModel

import safepoint as sp


class Stopped(Exception):
    """Leaves the run at a safe point, with its messages. `ctx.cancel()` would land a step late."""


@dataclass
class SafePoints(AbstractCapability):
    control: sp.Controller

    async def before_model_request(self, ctx, request_context):
        parts = ctx.messages[-1].parts
        follows_tools = any(isinstance(part, ToolReturnPart | RetryPromptPart) for part in parts)
        if follows_tools and self.control.stop_at(sp.Mode.AFTER_TOOLS):
            raise Stopped([*ctx.messages])
        return request_context

    async def after_model_request(self, ctx, *, request_context, response):
        if response.tool_calls and self.control.stop_at(sp.Mode.AFTER_MODEL):
            raise Stopped([*ctx.messages, response])
        return response


async def run_under(control, agent, prompt=None, history=None):
    """Run until the end or a stop, and return the messages. Pass them as `history` to go on."""
    try:
        with control.interruptible():
            hooks = [SafePoints(control)]
            result = await agent.run(prompt, message_history=history, capabilities=hooks)
    except Stopped as stop:
        return stop.args[0]
    except sp.StreamCancelled as interrupt:
        cut = RunCancelled.from_cancellation(interrupt)
        return cut.all_messages() if cut else history  # None: it had not yet taken the prompt
    return result.all_messages()


async def main():
    async def refund() -> str:
        print("refunding")
        return "refunded"

    agent = Agent(TestModel(custom_output_text="Order 7 is refunded."), tools=[refund])
    async with sp.Controller() as control:
        handle = control.cancel(sp.Mode.AFTER_TOOLS, timeout=60)  # as a Stop button would
        history = await run_under(control, agent, "Refund order 7.")
    print(await handle.wait())
    async with sp.Controller() as control:
        history = await run_under(control, agent, history=history)
    print(history[-1].text)


if __name__ == "__main__":
    asyncio.run(main())
