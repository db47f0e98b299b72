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

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        self.script.seen = len(messages)
        number = self.script.next_call(messages[-1].content)
        if number is None:
            reply = AIMessage(self.script.answer)
        else:
            call = {"name": "look", "args": {"n": number}, "id": self.script.call_id(number)}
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

        self.script, self.model, self.look = script, Model(script=script), look
        if script.client:
            from langchain_openai import ChatOpenAI

            sdk = script.client
            clients = {"root_async_client": sdk, "async_client": sdk.chat.completions}
            model = ChatOpenAI(model="m", base_url=str(sdk.base_url), api_key="dummy", **clients)
            self.model = model.bind_tools([look])
        self.steps, self.store, self.stack = 2 * script.rounds + 10, store, AsyncExitStack()
        self.options = {"durability": "sync"} if store else {}

    def compile(self, saver):
        async def ask(state):
            return {"messages": [await self.model.ainvoke(state["messages"])]}

        async def route(state):
            return "tools" if state["messages"][-1].tool_calls else "__end__"

        builder = StateGraph(self.state)
        builder.add_node("model", ask).add_node("tools", ToolNode([self.look]))
        builder.add_edge(START, "model").add_edge("tools", "model")
        builder.add_conditional_edges("model", route)
        return builder.compile(checkpointer=saver)

    async def __aenter__(self):
        saver = None
        if self.store:
            from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

            opening = AsyncSqliteSaver.from_conn_string(self.store)
            saver = await self.stack.enter_async_context(opening)
        self.graph = self.compile(saver)
        return self

    async def __aexit__(self, *error):
        await self.stack.aclose()

    async def run(self, run_id):
        config = {"recursion_limit": self.steps, "configurable": {"thread_id": run_id}}
        state = await self.graph.ainvoke(
            {"messages": [HumanMessage(PROMPT)]}, config, **self.options
        )
        return state["messages"][-1].content, len(state["messages"])

    async def take_turn(self):
        return await self.run("chat")

    async def read(self, keep):
        await self.chat(PROMPT, keep)

    async def chat(self, name, keep):
        prompt, config = {"messages": [HumanMessage(name)]}, {"configurable": {"thread_id": name}}
        chunks = self.graph.astream(prompt, config, stream_mode="messages", **self.options)
        async for chunk, _ in chunks:
            if chunk.type != "tool":
                keep(chunk.content)
