"""Whose turn it is among the calls of a reply (E1). These functions only look."""

from safepoint._engine.activation import Agent
from safepoint._engine.rules import ToolKind, ToolRules
from safepoint._engine.state import Call
from safepoint.machines.call import Phase

_UNDER_WAY = (Phase.MARKED, Phase.RUNNING)
_NEVER_RUNS = ToolRules(ToolKind.WAIT)  # a malformed call takes no slot, and holds nothing back


def waiting(agent: Agent) -> list[Call]:
    """The calls that may yet be judged in this activation."""
    calls, stalled = agent.conversation.calls, agent.stalled
    return [c for c in calls if c.state.phase is Phase.WAITING and c.index not in stalled]


def due(agent: Agent) -> list[Call]:
    """Those of them whose turn has come."""
    calls = waiting(agent)
    if len(agent.conversation.calls) == 1 or not calls:
        return calls
    last, slots = last_in_reach(agent), free_slots(agent)
    chosen = []
    for call in calls:
        if call.index > last:
            break
        if is_stopped(agent, call.index):
            continue
        if slots is not None and _rules(agent, call).kind is ToolKind.FUNCTION:
            if slots <= 0:
                continue
            slots -= 1
        chosen.append(call)
    return chosen


def last_in_reach(agent: Agent) -> int:
    """The last call that no `sequential` one holds back, which may be that one itself."""
    is_first = True
    for call in agent.conversation.calls:
        if call.state.phase is not Phase.DONE:
            if _rules(agent, call).sequential:
                return call.index if is_first else call.index - 1
            is_first = False
    return len(agent.conversation.calls)


def free_slots(agent: Agent) -> int | None:
    if agent.rules.max_parallel is None:
        return None
    under_way = (call for call in agent.conversation.calls if call.state.phase in _UNDER_WAY)
    taken = sum(_rules(agent, call).kind is ToolKind.FUNCTION for call in under_way)
    return agent.rules.max_parallel - taken


def is_stopped(agent: Agent, slot: int) -> bool:
    """Once after-model is asked for, a call that was held back does not begin."""
    return slot in agent.held and agent.control.asked.after_model


def _rules(agent: Agent, call: Call) -> ToolRules:
    return _NEVER_RUNS if call.problem else agent.rules.tools[call.request.name]
