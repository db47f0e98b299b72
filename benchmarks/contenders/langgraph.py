"""LangGraph: the smallest agent graph, which is a model node and a `ToolNode`.

In memory it has no checkpointer, so it saves nothing. With SQLite it has `durability="sync"`, the
one setting that saves a call before the tool runs.
"""

import asyncio
from contextlib import AsyncExitStack

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from benchmarks.contenders.base import Base
from benchmarks.script import CHUNK, PROMPT


class Model(BaseChatModel):
    script: object

    @property
    def _llm_type(self):
        return "scripted"

    def _generate(self, messages, stop=None, run_manager=None, **options):
        number = self.script.next_call(messages[-1].content)
        if number is None:
            reply = AIMessage(self.script.answer)
        else:
            call = {"name": "look", "args": {"n": number}, "id": f"call_{number}"}
            reply = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages, stop=None, run_manager=None, **options):
        return self._generate(messages)  # the default would go to a thread

    async def _astream(self, messages, stop=None, run_manager=None, **options):
        script = self.script
        for _ in range(script.chunks):
            if script.yields:
                await asyncio.sleep(0)
            yield ChatGenerationChunk(message=AIMessageChunk(CHUNK))


class Contender(Base):
    state = MessagesState

    def __init__(self, script, store=None):
        @tool
        async def look(n: int) -> str:
            """Look one up."""
            return await script.look(n)

        async def ask(state):
            return {"messages": [await model.ainvoke(state["messages"])]}

        async def route(state):
            return "tools" if state["messages"][-1].tool_calls else "__end__"

        model = Model(script=script)
        self.builder = StateGraph(self.state)
        self.builder.add_node("model", ask).add_node("tools", ToolNode([look]))
        self.builder.add_edge(START, "model").add_edge("tools", "model")
        self.builder.add_conditional_edges("model", route)
        self.steps, self.store, self.stack = 2 * script.rounds + 10, store, AsyncExitStack()
        self.options = {"durability": "sync"} if store else {}

    async def __aenter__(self):
        saver = None
        if self.store:
            from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

            opening = AsyncSqliteSaver.from_conn_string(self.store)
            saver = await self.stack.enter_async_context(opening)
        self.graph = self.builder.compile(checkpointer=saver)
        return self

    async def __aexit__(self, *error):
        await self.stack.aclose()

    async def run(self, run_id):
        config = {"recursion_limit": self.steps, "configurable": {"thread_id": run_id}}
        state = await self.graph.ainvoke(
            {"messages": [HumanMessage(PROMPT)]}, config, **self.options
        )
        return state["messages"][-1].content, len(state["messages"])

    async def read(self, keep):
        prompt = {"messages": [HumanMessage(PROMPT)]}
        async for chunk, _ in self.graph.astream(prompt, stream_mode="messages"):
            keep(chunk.content)
