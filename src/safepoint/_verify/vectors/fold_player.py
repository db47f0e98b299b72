"""Folds a journal with the shipped code, and shows what it comes to."""

import copy
from typing import Any, NamedTuple

from safepoint._engine import alarms, ledger
from safepoint._engine.state import Call, Conversation, Guard, State, Step
from safepoint._errors import DamagedData
from safepoint._journal.history import History
from safepoint._journal.records import FIRST_FORMAT, Record
from safepoint._messages import Custom, Media, Message, Opaque, Text, ToolCall, ToolResult
from safepoint._verify.vectors import charts
from safepoint._verify.vectors.encoding import plain, rows
from safepoint.machines import call as call_machine
from safepoint.machines import loop_state

_PARTS = {ToolCall: "call", ToolResult: "result", Opaque: "opaque", Media: "media"}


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
        "guards": [_guard(guards[key]) for key in sorted(guards)],
        "agents": [
            _agent(each, transcript.histories[number])
            for number, each in state.conversations.items()
        ],
    } | _if_any(
        format=state.format if state.format > FIRST_FORMAT else None,
        files=sorted(state.media),
        steps=[
            _step(key, name, step)
            for key, steps in sorted(state.steps.items())
            for name, step in sorted(steps.items())
        ],
        tool_waits=[
            {"key": key, "name": name, **plain(wait)}
            for (key, name), wait in sorted(state.tool_waits.items())
        ],
        signals=_signals(state),
        wake_time=alarms.wake_time(state) if state.parked else None,
    )


def _if_any(**fields: Any) -> dict[str, Any]:
    """These are left out where they are empty, so older traces keep their meaning."""
    return {
        name: plain(each)
        for name, each in fields.items()
        if each is not False and each not in (None, [], ())
    }


def _guard(guard: Guard) -> dict[str, Any]:
    fields = {name: getattr(guard, name) for name in ("name", "arguments", "key", "scope")}
    return fields | _if_any(earlier=guard.earlier)


def _step(key: str, name: str, step: Step) -> dict[str, Any]:
    seen = call_machine.observe(step.state)
    place = {field: seen[field] for field in ("phase", "doubt", "cleared", "outcome")}
    return {"key": key, "name": name, **place, "value": step.value, "error": step.error}


def _signals(state: State) -> list[dict[str, Any]]:
    return [
        {"id": id, **plain(signal), "is_taken": id not in state.unclaimed.get(signal.name, ())}
        for id, signal in state.signals.items()
    ]


def _agent(agent: Conversation, history: History) -> dict[str, Any]:
    view = history.view
    is_shortened = view.messages != history.visible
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
    } | _if_any(
        max_result=agent.max_result,
        session=agent.session,
        in_turn=agent.in_turn,
        rounds=[[call.id for call in calls] for calls in agent.rounds],
        begun=sorted(agent.begun),
        view=list(map(_message, view.messages)) if is_shortened else None,
        view_size=view.characters if is_shortened else None,
    )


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
    } | _if_any(
        arguments=call.request.arguments if call.earlier else None,
        earlier=call.earlier,
        vetted=call.is_vetted,
        policy_asks=call.policy_asks,
        resumable=call.is_resumable,
        awaits=call.awaits,
    )


def _message(message: Message) -> dict[str, Any]:
    flags = {name: True for name in ("partial", "synthetic") if getattr(message, name)}
    return {"role": message.role, "parts": list(map(_part, message.content)), **flags}


def _part(part: Any) -> Any:
    if isinstance(part, Text):
        return part.text
    if isinstance(part, Custom):
        return {"custom": {"type": part.type, "data": part.data}}
    return {_PARTS[type(part)]: plain(part)}
