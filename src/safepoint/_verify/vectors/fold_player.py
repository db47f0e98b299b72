"""Folds a journal with the shipped code, and shows what it comes to."""

import copy
from typing import Any, NamedTuple

from safepoint._engine import ledger
from safepoint._engine.state import Call, Conversation
from safepoint._errors import DamagedData
from safepoint._journal.records import Record
from safepoint._journal.transcript import History
from safepoint._messages import Custom, Message, Opaque, Text, ToolCall, ToolResult
from safepoint._verify.vectors import charts
from safepoint._verify.vectors.encoding import plain, rows
from safepoint.machines import loop_state

_PARTS = {ToolCall: "call", ToolResult: "result", Opaque: "opaque"}


class _Append(NamedTuple):
    records: list[Record]


class FoldPlayer:
    def __init__(self) -> None:
        self.journal: list[Record] = []

    def play(self, event: dict[str, Any]) -> dict[str, Any]:
        journal = self.journal + charts.decode({"append": _Append}, event).records
        try:
            # From the start each time, as a resume does. `data` takes over its records' values.
            found = ledger.read(copy.deepcopy(journal), "the journal")
        except DamagedData as error:
            return {"refused": plain(error)}
        self.journal = journal
        try:
            return {"state": observe(found)}
        except TypeError:
            raise ValueError("a record has a field of the wrong type") from None


def observe(found: ledger.Ledger) -> dict[str, Any]:
    state, transcript = found
    guards = {(each.key, each.scope or 0): each for each in state.guards.values()}
    return {
        "status": state.status.value,
        "plan": state.plan.phase.value,
        "loop": state.loop and plain(loop_state.snapshot(state.loop)),
        "data": transcript.data,
        "delivered": sorted(state.delivered),
        "questions": list(state.questions),
        "guards": rows(
            [guards[key][1:] for key in sorted(guards)], "name", "arguments", "key", "scope"
        ),
        "agents": [
            _agent(each, transcript.histories[number])
            for number, each in state.conversations.items()
        ],
    }


def _agent(agent: Conversation, history: History) -> dict[str, Any]:
    return {
        "address": list(agent.address),
        "parent": agent.parent,
        "background": agent.background,
        "end": plain(agent.end),
        "reported": agent.reported,
        "model": plain(agent.model),
        "instructions": agent.instructions,
        "turn": agent.turn.phase.value,
        "model_calls": agent.replies,
        "subtree_model_calls": agent.subtree_replies,
        "open_calls": list(map(_call, agent.open_calls())),
        "messages": list(map(_message, history.all_messages())),
    }


def _call(call: Call) -> dict[str, Any]:
    return {
        "slot": call.index,
        "id": call.request.id,
        "key": call.key,
        "phase": call.state.phase.value,
        "doubt": call.state.doubt,
        "cleared": call.state.cleared,
        "approved": call.state.approved,
        "expires": call.expires,
        "question": plain(call.question),
        "answers": rows(call.answers, "position", "question", "answer"),
        "child": call.child,
        "wait": plain(call.wait),
    }


def _message(message: Message) -> dict[str, Any]:
    flags = {name: True for name in ("partial", "synthetic") if getattr(message, name)}
    return {"role": message.role, "parts": list(map(_part, message.content)), **flags}


def _part(part: Any) -> Any:
    if isinstance(part, Text):
        return part.text
    if isinstance(part, Custom):
        return {"custom": {"type": part.type, "data": part.data}}
    return {_PARTS[type(part)]: plain(part)}
