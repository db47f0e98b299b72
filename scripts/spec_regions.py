"""The generated parts of a machine's page. Each function takes the name in the region's marker."""

from collections import defaultdict
from typing import Any

from safepoint._verify import registry
from safepoint._verify.explorer import Progress, name_of
from safepoint._verify.subject import MachineSubject
from safepoint.machines._chart import (
    Edge,
    Invariant,
    Legality,
    Machine,
    Observation,
    StepInvariant,
    event_name,
)
from scripts import spec_sources as sources
from scripts.spec_sources import link, markdown_table

HOLDS_OF = {
    Invariant: "each state",
    StepInvariant: "each step",
    Legality: "each event",
    Observation: "each report",
    Progress: "each path",
}


def _machine(name: str) -> Machine[Any]:
    subject = registry.subject(name)
    assert isinstance(subject, MachineSubject), f"{name} is a composition, and has no chart"
    return subject.machine


def _summary(documented: Any) -> str:
    return " ".join((documented.__doc__ or "").split("\n\n")[0].split())


def _code(names: Any) -> str:
    return ", ".join(f"`{name}`" for name in names)


def events(name: str) -> str:
    rows = [
        (f"`{op}`", _code(event._fields), _summary(event))
        for op, event in _machine(name).events.items()
    ]
    return markdown_table(("Event", "Fields", "Meaning"), rows)


def diagram(name: str) -> str:
    """Only the transitions that change the phase: the others are in the table."""
    machine = _machine(name)
    labels: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for edge in machine.edges:
        if edge.source is not edge.target:
            labels[edge.source, edge.target][event_name(edge.event)] = None
    arrows = [f"  {source} --> {to}: {', '.join(ops)}" for (source, to), ops in labels.items()]
    lines = ["```mermaid", "stateDiagram-v2", f"  [*] --> {machine.initial[0]}", *arrows, "```"]
    return "\n".join(lines)


def transitions(name: str) -> str:
    machine = _machine(name)
    rows = []
    for op, event in machine.events.items():
        choices: dict[str, list[tuple[str, ...]]] = defaultdict(list)
        for edge in machine.edges:
            if edge.event is event:
                choices[edge.source].append(_choice(edge))
        # Phases share rows only if all their rows agree, which keeps each phase's order.
        phases: dict[tuple[tuple[str, ...], ...], list[str]] = defaultdict(list)
        for phase, its_choices in choices.items():
            phases[tuple(its_choices)].append(phase)
        rows += [(f"`{op}`", _code(alike), *row) for same, alike in phases.items() for row in same]
    return markdown_table(("Event", "In", "If", "Action", "Leads to"), rows)


def _choice(edge: Edge) -> tuple[str, ...]:
    guards = [f"{'' if wanted else 'not '}`{guard.__name__}`" for guard, wanted in edge.guards]
    action = f"`{edge.action.__name__}`" if edge.action else ""
    target = "the same" if edge.target is edge.source else f"`{edge.target}`"
    return " and ".join(guards), action, target


def invariants(name: str) -> str:
    rows = [
        (link(claim.rule), f"`{name_of(claim)}`", HOLDS_OF[type(claim)], _summary(claim[1]))
        for claim in sources.properties(name)
    ]
    return markdown_table(("Rule", "Invariant", "Holds of", "Says"), rows)


def claims(name: str) -> str:
    rows = [
        (link(claim.rule), f"`{claim.name}`", f"`{claim.formula}`")
        for claim in sources.claims(name)
        if claim.formula
    ]
    return markdown_table(("Rule", f"Claim in [{name}.pml](../models/{name}.pml)", "LTL"), rows)


KINDS = {kind.__name__: kind for kind in (events, diagram, transitions, invariants, claims)}
