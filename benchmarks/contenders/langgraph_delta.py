"""LangGraph with its messages in a `DeltaChannel`, so that a checkpoint holds only what is new."""

from typing import Annotated, TypedDict

from langgraph.channels.delta import DeltaChannel

from benchmarks.contenders import langgraph


def append(messages, writes):
    """The cheapest reducer there is: it neither gives ids nor looks for duplicates."""
    return [*messages, *(message for write in writes for message in write)]


class State(TypedDict):
    messages: Annotated[list, DeltaChannel(append, snapshot_frequency=1000)]


class Contender(langgraph.Contender):
    state = State
