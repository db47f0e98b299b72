"""Writes the generated files. A machine's has a shortest case for each of its transitions."""

import json
from collections.abc import Iterator
from typing import Any

from safepoint._errors import SafepointError
from safepoint._verify import registry
from safepoint._verify.subject import MachineSubject
from safepoint._verify.vectors import charts, loop_scenarios, run_cases
from safepoint._verify.vectors.paths import paths
from safepoint._verify.vectors.players import ManagerPlayer
from safepoint.machines._chart import event_name

Events = tuple[Any, ...]


def generate() -> dict[str, str]:
    """The text of each generated vector file, by the file's name."""
    files = {f"{found.name}.chart.jsonl": "".join(_lines(found)) for found in registry.machines()}
    files["loop.manager.jsonl"] = "".join(_manager_lines())
    walked = list(paths())
    files["engine.jsonl"] = "".join(map(_line, run_cases.engine_cases(walked)))
    files["fold.jsonl"] = "".join(map(_line, run_cases.fold_cases(walked)))
    return files


def _line(case: dict[str, Any]) -> str:
    return json.dumps(case, separators=(",", ":")) + "\n"


def _manager_lines() -> Iterator[str]:
    for name, scenario in loop_scenarios.scenarios():
        player, steps = ManagerPlayer(), []
        for number, (event, refusal) in enumerate(scenario, 1):
            seen = player.play(event)
            if (seen["reply"] or {}).get("error") != refusal:
                due = refusal or "no refusal"
                raise SafepointError(f"loop: {name}, step {number}: {due} is due: {seen['reply']}")
            steps.append({"event": event, "expect": seen})
        case = {"machine": "loop", "level": "manager", "name": name, "steps": steps}
        yield _line(case)


def _lines(subject: MachineSubject) -> Iterator[str]:
    for events in _without_prefixes(_shortest_paths(subject)):
        player = charts.ChartPlayer(charts.modules()[subject.name])
        steps = [{"event": e, "expect": player.play(e)} for e in map(charts.encode, events)]
        case = {"machine": subject.name, "level": "chart", "steps": steps}
        yield _line(case)


def _shortest_paths(subject: MachineSubject) -> list[Events]:
    """One for each transition with each kind of result, and for each kind of illegal event.

    A result's kind is its effects and the flags that it changes, so that most branches inside an
    action get cases too.
    """
    machine, bounds = subject.machine, subject.bounds(False)
    paths: dict[Any, Events] = {machine.initial: ()}
    states = [machine.initial]
    covered: dict[tuple[Any, ...], Events] = {}
    for state in states:
        for event in bounds.events_in(state):
            path = (*paths[state], event)
            edge = machine.transition(state, event)
            if edge is None:
                covered.setdefault((None, state[0], type(event)), path)
                continue
            after, effects = machine.step(state, event)
            pairs = zip(state, after, strict=True)
            changed = tuple(old != new for old, new in pairs if type(new) is not int)
            kinds = tuple(type(e) if isinstance(e, tuple) else e for e in effects)
            covered.setdefault((edge, kinds, changed), path)
            if after not in paths and bounds.keeps(after):
                paths[after] = path
                states.append(after)
    taken = {key[0] for key in covered}
    for edge in machine.edges:
        if edge not in taken:
            raise SafepointError(
                f"{machine.name}: no case takes {edge.source} -{event_name(edge.event)}-> "
                f"{edge.target}; widen the machine's bounds"
            )
    return list(covered.values())


def _without_prefixes(paths: list[Events]) -> list[Events]:
    # Events of two types can be equal tuples, so they are compared as text.
    texts = [tuple(map(repr, path)) for path in paths]
    prefixes = {text[:length] for text in texts for length in range(len(text))}
    return [path for path, text in zip(paths, texts, strict=True) if text not in prefixes]
