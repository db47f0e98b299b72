"""LangChain's `create_agent`. Its store is that of `langgraph_delta`, which is its fastest."""

from typing import Annotated

from langchain.agents import AgentState, create_agent
from langchain_core.messages import HumanMessage
from langgraph.channels.delta import DeltaChannel

from benchmarks.contenders import langgraph
from benchmarks.contenders.langgraph_delta import append
from benchmarks.script import PROMPT


class State(AgentState):
    messages: Annotated[list, DeltaChannel(append, snapshot_frequency=1000)]


class Contender(langgraph.Contender):
    history = ()

    def compile(self, saver):
        state = State if saver else None
        return create_agent(self.model, [self.look], checkpointer=saver, state_schema=state)

    async def take_turn(self):
        state = await self.graph.ainvoke({"messages": [*self.history, HumanMessage(PROMPT)]})
        self.history = state["messages"]
        return self.history[-1].content, len(self.history)
