"""Whose turn it is among the calls of a reply (E1).

A reply may have thousands of calls, and this is asked after each result. So for our own loop only
`survey` and `hold_back` look at all of them, once for a batch. The other functions change nothing.
"""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice, takewhile

from safepoint._engine.activation import Agent, Session
from safepoint._engine.rules import ToolKind
from safepoint._engine.state import Call
from safepoint.machines.call import Phase


def survey(agent: Agent) -> None:
    """The agent meets a batch, or meets it anew. A malformed call holds nothing back."""
    agent.stalled = agent.held_back = agent.slotless = frozenset()
    agent.alone, agent.to_vet = (), []
    if len(agent.conversation.calls) > 1:
        calls = agent.conversation.open_calls()
        tools = {c.index: agent.rules.tools[c.request.name] for c in calls if not c.problem}
        agent.alone = tuple(index for index, tool in tools.items() if tool.sequential)
        functions = {index for index, tool in tools.items() if tool.kind is ToolKind.FUNCTION}
        agent.slotless = frozenset(call.index for call in calls) - functions


def waiting(agent: Agent) -> list[Call]:
    """The calls that may yet be judged in this activation."""
    calls = agent.conversation.calls
    return [calls[index] for index in agent.conversation.waiting if index not in agent.stalled]


def due(agent: Agent) -> list[Call]:
    """Those of them whose turn has come."""
    calls = agent.conversation.calls
    if agent.rules.session is not None:
        return [] if agent.session is None else asked_and_due(agent, agent.session)
    if len(calls) == 1:
        return calls if agent.conversation.waiting and not agent.stalled else []
    last = last_in_reach(agent)

    def able(indexes: list[int]) -> Iterator[int]:
        in_reach = takewhile(last.__ge__, indexes)
        return (i for i in in_reach if i not in agent.stalled and not is_stopped(agent, i))

    functions = (i for i in able(agent.conversation.waiting) if i not in agent.slotless)
    others = able(sorted(i for i in agent.slotless if calls[i].state.phase is Phase.WAITING))
    return [calls[index] for index in sorted([*islice(functions, free_slots(agent)), *others])]


def asked_and_due(agent: Agent, session: Session) -> list[Call]:
    """A call of a loop that is not ours takes its turn among those that the loop has asked for."""
    calls, under_way = agent.conversation.calls, {*agent.conversation.marked, *agent.bodies}
    if session.replies < len(agent.conversation.rounds) or under_way.intersection(agent.alone):
        return []
    asked = [
        i for i in sorted({*session.asks, *session.missed}) if calls[i].state.phase != Phase.DONE
    ]
    barrier = next((place for place, i in enumerate(asked) if i in agent.alone), len(asked))
    able = [
        i
        for i in asked[: barrier or (0 if under_way else 1)]
        if i in session.asks and calls[i].state.phase is Phase.WAITING
        if i not in agent.stalled and not is_stopped(agent, i)
    ]
    functions = islice((i for i in able if i not in agent.slotless), free_slots(agent))
    return [calls[i] for i in sorted([*functions, *agent.slotless.intersection(able)])]


def hold_back(agent: Agent, first_due: list[Call]) -> None:
    """A call that is not among the first to be due has to wait for its turn."""
    agent.held_back = frozenset(
        {call.index for call in waiting(agent)} - {c.index for c in first_due}
    )


def last_in_reach(agent: Agent) -> int:
    """The last call that no `sequential` one holds back, which may be that one itself."""
    calls, first_open = agent.conversation.calls, agent.conversation.first_open
    ahead = (agent.alone[i] for i in range(bisect_left(agent.alone, first_open), len(agent.alone)))
    barrier = next((i for i in ahead if calls[i].state.phase is not Phase.DONE), len(calls))
    return barrier if barrier == first_open else barrier - 1


def free_slots(agent: Agent) -> int | None:
    if agent.rules.max_parallel is None:
        return None
    under_way = {*agent.conversation.marked, *agent.bodies} - agent.slotless
    return agent.rules.max_parallel - len(under_way)


def is_stopped(agent: Agent, slot: int) -> bool:
    """Once after-model is asked for, a call that was held back does not begin."""
    return slot in agent.held_back and agent.control.asked.after_model
