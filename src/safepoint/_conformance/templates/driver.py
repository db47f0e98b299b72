"""A conformance driver. Run it with: safepoint conform -- python driver.py

`converse` stands in for your runtime. Put calls to the real one in its place, and declare what it
can do. A driver only translates: if it repairs a history, the harness tests the driver.
"""

import json
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp

from safepoint.conformance import Driver, Status

Messages = list[dict[str, Any]]
NOT_RUN = "This call did not run."
UNKNOWN = "This call may or may not have taken effect."
PARAMETERS = {"type": "object", "properties": {"mark": {"type": "string"}}, "required": ["mark"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": PARAMETERS}}
    for name in ("charge", "upsert")
]


async def converse(url: str, messages: Messages, run: Callable[[str, str], Awaitable[str]]) -> None:
    """Call the model and its tools until it answers. A stop at any point leaves a true history."""
    async with aiohttp.ClientSession(raise_for_status=True) as http:
        while messages[-1]["role"] != "assistant":
            body = {"model": "any", "messages": messages, "tools": TOOLS}
            async with http.post(f"{url}/chat/completions", json=body) as response:
                reply = (await response.json())["choices"][0]["message"]
            calls = reply.get("tool_calls", [])
            results = [{"role": "tool", "tool_call_id": c["id"], "content": NOT_RUN} for c in calls]
            messages += [reply, *results]
            for call, result in zip(calls, results, strict=True):
                result["content"] = UNKNOWN
                mark = json.loads(call["function"]["arguments"])["mark"]
                result["content"] = await run(call["function"]["name"], mark)


class MyDriver(Driver):
    """One instance serves one run."""

    runtime = "my runtime"
    version = "0"
    features = ("cancel", "resume")
    not_run = (NOT_RUN,)
    outcome_unknown = (UNKNOWN,)

    async def activate(self, prompt: str | None) -> Status:
        if self.is_new:
            self.messages: Messages = []
        if prompt:
            self.messages.append({"role": "user", "content": prompt})
        await converse(self.model_url, self.messages, self.call_tool)
        return "completed"


if __name__ == "__main__":
    MyDriver.main()
