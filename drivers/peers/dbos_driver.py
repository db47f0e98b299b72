"""DBOS, running a pydantic-ai agent with `DBOSDurability`, on SQLite.

Each turn is a workflow, whose result is the history for the next. Tools are steps, model calls
are retried, and a sub-agent is a child workflow. A cancel is `cancel_workflow`, and a resume is
`resume_workflow`, which also finishes an interrupted turn before a new prompt is taken.
"""

import asyncio
import uuid
from importlib.metadata import version

import httpx2
from dbos import DBOS, SetWorkflowID
from dbos import error as dbos_error
from openai import AsyncOpenAI
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, RunContext, Tool
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import repair_messages
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from safepoint.conformance import Driver

MAX_DEPTH = 2
POLL = 0.05
MODEL_STEP = {"retries_allowed": True, "interval_seconds": POLL, "preemptible": True}
http = httpx2.AsyncClient(timeout=None, trust_env=False)
# Workflows are registered once, so each activation points this client at its own URL.
client = AsyncOpenAI(base_url="http://127.0.0.1:1", api_key="unused", http_client=http)


@DBOS.step(preemptible=True)
async def call_tool(name, mark, key):
    return await DbosDriver.current.call_tool(name, mark, key)


def make_tool(name):
    async def body(context: RunContext, mark: str) -> str:
        try:
            return await call_tool(name, mark, context.tool_call_id)
        except OSError as error:
            raise ToolFailed(str(error)) from error

    return Tool(body, name=name, requires_approval=name == "payout")


async def drain(context, events):
    """With a handler, the model is called as a stream."""
    async for _ in events:
        pass


def build(depth):
    async def helper(task: str) -> str:
        """Does a task."""
        return (await AGENTS[depth - 1].run(task)).output

    child = Tool(helper, metadata={"dbos": {"child_workflow": {}}})
    return Agent(
        OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=client)),
        name=f"level_{depth}",
        tools=[*map(make_tool, ["charge", "upsert", "payout"]), *[child] * bool(depth)],
        output_type=[str, DeferredToolRequests],
        capabilities=[DBOSDurability(event_stream_handler=drain, model_step_config=MODEL_STEP)],
    )


AGENTS = [build(depth) for depth in range(MAX_DEPTH + 1)]


@DBOS.workflow()
async def turn(depth, prompt, history, approvals):
    """Return the history, and the `mark` of each call that awaits approval, by its id."""
    results = DeferredToolResults(approvals=approvals) if approvals else None
    result = await AGENTS[depth].run(prompt, message_history=history, deferred_tool_results=results)
    asked = [] if isinstance(result.output, str) else result.output.approvals
    return result.all_messages(), {c.tool_call_id: c.args_as_dict()["mark"] for c in asked}


class DbosDriver(Driver):
    runtime = "DBOS"
    version = version("dbos")
    features = (
        *("resume", "store", "cancel", "parallel-tools", "sub-agents", "approvals"),
        "at-least-once",
    )
    apis = ("chat",)
    outcome_unknown = ("interrupted",)
    current = None

    def launch(self):
        """A process has one database at a time, and each process is an executor of its own."""
        DBOS(
            config={
                "name": "conformance",
                "system_database_url": f"sqlite:///{self.store}/dbos.db",
                "executor_id": uuid.uuid4().hex,
                "application_version": "1",
                "log_level": "ERROR",
            }
        )
        DBOS.launch()

    async def activate(self, prompt):
        client.base_url = self.model_url
        if DbosDriver.current is not self:
            DbosDriver.current = self
            self.launch()
        turns = await DBOS.list_workflows_async(name="turn")
        try:
            history, asked = await self.finish(turns[-1]) if turns else ([], {})
            if prompt or self.answers:
                approvals = {id: self.answers[mark] for id, mark in asked.items() if not prompt}
                history = repair_messages(history) if prompt else history
                self.workflow_id = f"turn-{len(turns)}"
                with SetWorkflowID(self.workflow_id):
                    handle = await DBOS.start_workflow_async(
                        turn, self.depth, prompt, history, approvals
                    )
                history, asked = await handle.get_result(polling_interval_sec=POLL)
        except dbos_error.DBOSAwaitedWorkflowCancelledError:
            return "cancelled"
        return "suspended" if asked else "completed"

    async def finish(self, last):
        self.workflow_id = last.workflow_id
        if last.status in ("PENDING", "CANCELLED"):
            await DBOS.resume_workflow_async(last.workflow_id)
            for child in await DBOS.list_workflows_async(status=["PENDING", "CANCELLED"]):
                if child.workflow_id != last.workflow_id:
                    await DBOS.resume_workflow_async(child.workflow_id)
        handle = await DBOS.retrieve_workflow_async(last.workflow_id)
        return await handle.get_result(polling_interval_sec=POLL)

    async def cancel(self, after, timeout):
        await DBOS.cancel_workflow_async(self.workflow_id, cancel_children=True)

    async def close(self):
        await asyncio.to_thread(DBOS.destroy)


DbosDriver.main()
