"""Chooses, among many paths, the few that show most of the engine and of the fold."""

import heapq
import json
from collections.abc import Iterator, Sequence
from typing import Any

from safepoint._engine import commands, fold, inputs
from safepoint._engine.commands import IN_DOUBT
from safepoint._engine.state import State
from safepoint._errors import SafepointError
from safepoint._journal.records import Record
from safepoint._verify.vectors import encoding, fold_refusals, fold_views
from safepoint._verify.vectors.engine_player import EnginePlayer, name_offer
from safepoint._verify.vectors.fold_player import FoldPlayer
from safepoint._verify.vectors.paths import Activation, Exchange, Path

Case = dict[str, Any]
Features = set[object]

ENGINE_STEPS = 3000  # this keeps the two files near 1 MB

# The fields whose values tell kinds apart. Of any other, only its presence counts.
_TELLING = {"k", "via", "status", "reason", "outcome", "kind", "settled", "until", "admitted"}


def engine_cases(paths: Sequence[Path]) -> Iterator[Case]:
    found = [
        (f"{path.name}, activation {number}", activation)
        for path in paths
        for number, activation in enumerate(path.activations, 1)
    ]
    kinds = [_kinds_in(activation) for _, activation in found]
    reactions = [set(map(_reaction, activation.exchanges)) for _, activation in found]
    costs = [len(activation.exchanges) + 3 for _, activation in found]
    for position in _choose([kinds, reactions], costs, ENGINE_STEPS):
        name, activation = found[position]
        events = list(map(_event, activation.exchanges))
        rules = encoding.plain(activation.rules, short=True)
        text = json.dumps([events, encoding.plain([x.commands for x in activation.exchanges])])
        _drop_unused_tools(rules, text)
        player = EnginePlayer(rules)
        steps = [{"event": event, "expect": player.play(event)} for event in events]
        for step, exchange in zip(steps, activation.exchanges, strict=True):
            if step["expect"]["commands"] != list(map(encoding.encode_command, exchange.commands)):
                raise SafepointError(f"{name}: something is lost when it is written as JSON")
        yield {"machine": "engine", "name": name, "rules": rules, "steps": steps}


def _drop_unused_tools(rules: dict[str, Any], case: str) -> None:
    """A sub-agent counts towards the depth, and a call to an unknown tool lists all there are."""
    for name, tool in list(rules["tools"].items()):
        if "agent" in tool:
            _drop_unused_tools(tool["agent"], case)
        elif f'"{name}"' not in case and "no such tool" not in case:
            del rules["tools"][name]


def _event(exchange: Exchange) -> dict[str, Any]:
    if exchange.begins is None:
        event = encoding.encode_input(exchange.told)
    else:
        event = {"op": "begin", "offer": name_offer(encoding.encode_command(exchange.told))}
    return event | {"now": encoding.plain(exchange.now)}


def fold_cases(paths: Sequence[Path]) -> Iterator[Case]:
    by_record = [list(_effects_of(path.journal)) for path in paths]
    kinds = [set[object]().union(*each) for each in by_record]
    costs = [len(path.journal) + 3 for path in paths]
    shown: Features = set()
    for position in _choose([kinds], costs, 0):
        name, _, journal = paths[position]
        player, steps, start = FoldPlayer(), [], 0
        for end, effects in enumerate(by_record[position], 1):
            if effects - shown:  # a step ends where there is something new to see
                shown |= effects
                event = {"op": "append", "records": encoding.plain(journal[start:end])}
                steps.append({"event": event, "expect": player.play(event)})
                start = end
        if steps:
            yield {"machine": "fold", "name": name, "steps": steps}
    for name, entries in fold_views.ENTRIES.items():
        player, events = FoldPlayer(), [{"op": "append", "records": each} for each in entries]
        steps = [{"event": event, "expect": player.play(event)} for event in events]
        if any("refused" in step["expect"] for step in steps):
            raise SafepointError(f"fold: {name}: a record is refused")
        yield {"machine": "fold", "name": name, "steps": steps}
    for name, journal in fold_refusals.JOURNALS.items():
        good, bad = ({"op": "append", "records": each} for each in (journal[:-1], journal))
        seen = FoldPlayer().play(bad)
        if "refused" in FoldPlayer().play(good) or "refused" not in seen:
            raise SafepointError(f"fold: {name}: the last record is to be refused, and no other")
        yield {"machine": "fold", "name": name, "steps": [{"event": bad, "expect": seen}]}


def _effects_of(journal: list[Record]) -> Iterator[Features]:
    """For each record: its kind, what it makes of its call, and what it does to the guards."""
    state = State()
    for record in journal:
        before = set(state.guards)
        calls = state.conversations[record.get("n", 0)].calls
        fold.apply(state, record)
        changed = {(each in before, each[1] is None) for each in before ^ set(state.guards)}
        found: Features = {_record_kind(record), (record["k"], frozenset(changed))}
        if "i" in record and record["k"] != "result":
            call = calls[record["i"]]
            found.add((record["k"], call.state, call.expires is None))
        elif record["k"] == "end":
            found |= {call.state.phase for call in calls}
        yield found


def _choose(tiers: list[list[Features]], costs: list[int], budget: int) -> list[int]:
    """Greedily, the candidates that add most for their cost. The first tier is covered whole."""
    chosen: list[int] = []
    for tier, features in enumerate(tiers):
        covered: Features = set().union(*(features[each] for each in chosen))
        heap = [(-len(each) / costs[position], position) for position, each in enumerate(features)]
        heapq.heapify(heap)
        while heap:
            claimed, position = heapq.heappop(heap)
            worth = -len(features[position] - covered) / costs[position]
            if not worth or (tier and costs[position] > budget):
                continue
            if worth != claimed:
                heapq.heappush(heap, (worth, position))
                continue
            chosen.append(position)
            covered |= features[position]
            budget -= costs[position]
    return sorted(chosen)


def _kinds_in(activation: Activation) -> Features:
    found: Features = set(map(_told_kind, activation.exchanges))
    unwritten: Features = set()  # a crash may come first
    for told, _, _, given in activation.exchanges:
        if isinstance(told, commands.Write):
            found |= unwritten
        unwritten |= {each.record["k"] for each in given if isinstance(each, commands.Transcribe)}
    return found.union(*(map(_command_kind, each.commands) for each in activation.exchanges))


def _reaction(exchange: Exchange) -> object:
    told = exchange.told
    detail: object = None
    if isinstance(told, inputs.Replied):
        detail = tuple(getattr(part, "name", None) for part in told.parts)
    elif isinstance(told, inputs.InboxChanged):
        detail = tuple((letter.queue, len(letter.body)) for letter in told.inbox.letters)
    return _told_kind(exchange), detail, frozenset(map(_command_kind, exchange.commands))


def _told_kind(exchange: Exchange) -> object:
    told = exchange.told
    detail: Any = exchange.begins
    match told:
        case inputs.Open():
            answers = frozenset(map(type, (told.opening.answers or {}).values()))
            detail = tuple(encoding.fields_of(told.opening, short=True)), answers
        case inputs.ArgumentsChecked():
            doubts = frozenset(IN_DOUBT in each for each in told.fingerprints.values())
            detail = any(told.problems.values()), doubts
        case inputs.StopRequested():
            detail = told.request, told.agent > 0
        case inputs.HostAsked():
            detail = type(told.change)
        case inputs.Written() | inputs.Found():
            detail = told[0]
        case inputs.TimerFired():
            detail = told.timer.slot is None, told.timer.slot == commands.BACKOFF
        case inputs.Replied():
            detail = told.failure
        case inputs.Compacted():
            detail = told.is_whole, told.call and told.call.failure
        case inputs.ThreadsCounted():
            detail = told.living > 0
    return type(told), tuple(encoding.fields_of(told, short=True)), detail


def _command_kind(command: commands.Command) -> object:
    match command:
        case commands.Transcribe():
            record = command.record  # the engine's own words tell its reasons apart
            is_closed = "settled" in record and "outcome" in record
            return _record_kind(record), record["text"][:24] if is_closed else None
        case commands.Resolve():
            return command.outcome, command.agent > 0
        case commands.AnswerSession():
            return type(command), command.call_id is None, command.is_put_off
        case commands.Abort(slot=commands.SESSION):
            return type(command), command.slot
        case commands.AnswerBody():
            return command.verdict, command.value is None, command.error is None
        case commands.CallModel() | commands.Compact():
            return type(command), command.fallback, getattr(command, "was_refused", None)
        case commands.End() | commands.AnswerHost():
            return type(command), type(command.error), getattr(command, "too_late", None)
    return type(command), getattr(command, "slot", None) is None


def _record_kind(record: Record) -> object:
    event = record.get("event")
    fields = tuple(
        (name, value if name in _TELLING else None) for name, value in record.items() if name != "n"
    )
    return fields, (event["op"], event.get("sender")) if isinstance(event, dict) else event
