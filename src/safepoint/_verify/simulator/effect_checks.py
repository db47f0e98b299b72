"""Holds the results of tools and sub-agents against what the tools really did."""

import json
from collections import defaultdict

import safepoint as sp
from safepoint._verify.simulator.records import Call, Conversation, Journal
from safepoint._verify.simulator.scripted import TOOLS
from safepoint._verify.simulator.world import Attempt, World

_NO_EFFECT = ("not_run", "denied")


def check_effects(world: World, journal: Journal, result: sp.Result) -> None:
    told: dict[str, list[Call]] = defaultdict(list)
    ends = [(conversation.end or {}).get("status") for conversation in journal.conversations]
    may_close = world.closes_calls or "stopped" in ends or world.struck["model-error"]
    tasks = {call.task for call in world.model_calls}
    for call in journal.calls():
        if call.name in TOOLS:
            told[call.arguments["what"]].append(call)
        elif call.arguments.get("task") in tasks:
            world.demand(call.outcome not in _NO_EFFECT, "results are truthful", call.result)
        world.demand(may_close or call.outcome != "not_run", "a resume runs open calls", call)
        if call.child is not None:
            _check_report(world, call, call.child)
    attempts: dict[str, list[Attempt]] = defaultdict(list)
    for attempt in world.attempts:
        attempts[attempt.what].append(attempt)
    for what in sorted({*told, *attempts}):
        _check_call(world, what, attempts[what], told[what])
    keys = {attempt.key for attempt in world.attempts}
    acted = {attempt.what for attempt in world.attempts}
    world.demand(len(keys) == len(acted), "each call has its own key", sorted(keys))
    texts = "".join(call.text for calls in told.values() for call in calls)
    saved = sorted(attempt.text for attempt in world.attempts if attempt.text in texts)
    in_data = sorted(result.data.get("effects", ()))
    world.demand(in_data == saved, "data is saved with its result", f"{in_data}, not {saved}")


def _check_call(world: World, what: str, attempts: list[Attempt], calls: list[Call]) -> None:
    kinds = [kind for kind, approved in world.approved.values() if approved == what]
    if attempts:
        tool = TOOLS[attempts[0].tool]
        if not (tool.idempotent or tool.read_only):
            allowed = 1 + sum(kind != "approval" for kind in kinds)
            times = f"{tool.name}({what}) began {len(attempts)} times"
            world.demand(len(attempts) <= allowed, "an effect at most once", times)
        world.demand(kinds or not tool.needs_approval, "nothing runs unapproved", what)
        world.demand(len({attempt.key for attempt in attempts}) == 1, "a rerun keeps its key", what)
        admits = any(call.outcome not in _NO_EFFECT for call in calls)
        world.demand(admits, "results are truthful", f"{what} began, but has {calls}")
    for attempt in attempts:
        if attempt.process.had_time_to_save(attempt.finished_at):
            kept = any(attempt.text in call.text for call in calls)
            world.demand(kept, "a finished call is kept", f"{what} has {calls}")
    was_cut_off = not all(process.could_save for process in world.processes)
    for call in calls:
        if what in world.questioners and call.outcome in _NO_EFFECT:
            world.demand("no effect" not in call.text, "a result admits that its body began", call)
        if call.name == "overdue_read" and call.outcome == "failed":
            world.demand(attempts, "results are truthful", call)
            continue
        if call.name != "broken":
            world.demand(call.outcome != "failed", "a body that returned has not failed", call)
        if call.outcome in ("ok", "failed"):
            is_real = any(attempt.text in call.text for attempt in attempts)
            world.demand(is_real or "A person" in call.text, "results are truthful", call)
        elif call.outcome == "unknown":
            world.demand(attempts or was_cut_off, "doubt has a cause", what)


def _check_report(world: World, delegation: Call, child: Conversation) -> None:
    """A sub-agent that gave no final answer tells its parent what was done beneath it."""
    if child.end is None or child.end["status"] == "completed":
        return
    text = child.end["text"] if child.background else delegation.text
    acted, _, may_have_acted = text.partition("may have taken effect")
    for call in child.calls_beneath():
        if call.name in TOOLS and not TOOLS[call.name].read_only and call.outcome not in _NO_EFFECT:
            part = acted if call.outcome == "ok" else may_have_acted
            is_named = f"{call.name}({json.dumps(call.arguments)})" in part
            world.demand(is_named, "a parent is told what its sub-agent did", (call, text))
