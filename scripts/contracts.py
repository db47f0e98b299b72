"""Writes each machine's CrossHair contracts from its declaration: python scripts/contracts.py"""

import subprocess
import sys
from enum import Enum, Flag
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_type_hints

from safepoint._verify import registry
from safepoint._verify.proving import FOLDER
from safepoint.machines._chart import Invariant, Machine, StepInvariant

HEAD = '''\
"""The {name} machine's contracts. scripts/contracts.py writes this file from its declaration.

crosshair check --report_all safepoint._verify.contracts.{name}
"""

# crosshair: analysis_kind=PEP316 per_condition_timeout=600 per_path_timeout=60

from typing import Any

from safepoint.machines import {modules}

Step = tuple[{name}.State, tuple[Any, ...]]


def is_sound(state: {name}.State) -> bool:
    return {of_states}


def keeps_the_rules(before: {name}.State, event: Any, after: {name}.State, effects: Any) -> bool:
    return {of_steps}
'''
STEP = '''

def on_{op}(before: {name}.State, event: {name}.{event}) -> Step:
    """
    pre: is_sound(before){legal}
    post: keeps_the_rules(before, event, *__return__)
    """
    return {name}.step(before, event)
'''
ILLEGAL = '''

def takes_an_illegal_event(before: {name}.State, event: {events}) -> bool:
    """
    pre: is_sound(before)
    pre: not {legal}
    post: not __return__
    """
    return {name}.MACHINE.transition(before, event) is not None
'''


def source(machine: Machine[Any]) -> str:
    for kind in (type(machine.initial), *machine.events.values()):
        _check_fields(kind)
    name, invariants = machine.name, machine.invariants
    of_states = [f"{_name(p)}(state)" for p in invariants if isinstance(p, Invariant)]
    of_steps = [
        f"{_name(p)}(before, event, after, effects)"
        for p in invariants
        if isinstance(p, StepInvariant)
    ]
    text = HEAD.format(
        name=name,
        modules=", ".join(sorted({name, *(_name(p).split(".")[0] for p in invariants)})),
        of_states=" and ".join(of_states) or "True",
        of_steps=" and ".join([*of_steps, "(after is before or is_sound(after))"]),
    )
    legal = _legal(machine)
    for op, event in machine.events.items():
        condition = f"\n    pre: {legal}" if legal else ""
        text += STEP.format(name=name, op=op, event=event.__name__, legal=condition)
    if legal and machine.legality:
        events = " | ".join(f"{name}.{event.__name__}" for event in machine.events.values())
        text += ILLEGAL.format(name=name, events=events, legal=legal)
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", FOLDER / f"{name}.py"]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def _legal(machine: Machine[Any]) -> str | None:
    """The condition on which there is a step, or None if the chart always has one."""
    unguarded = {(edge.source, edge.event) for edge in machine.edges if not edge.guards}
    if len(unguarded) == len(machine.chart.states) * len(machine.events):
        return None
    if machine.legality:
        return f"{_name(machine.legality)}(before, event)"
    return f"{machine.name}.MACHINE.transition(before, event) is not None"


def _name(found: Any) -> str:
    return f"{found.holds.__module__.rpartition('.')[2]}.{found.holds.__name__}"


def _check_fields(record: type) -> None:
    for field, hint in get_type_hints(record).items():
        kinds = get_args(hint) if isinstance(hint, UnionType) else (hint,)
        if not all(map(_is_plain, kinds)):
            raise TypeError(
                f"{record.__name__}: {field} must be an int, a bool or a plain Enum, or else None"
            )


def _is_plain(kind: Any) -> bool:
    """With a Flag for an argument, CrossHair confirms contracts that are false."""
    is_enum = isinstance(kind, type) and issubclass(kind, Enum)
    return kind in (int, bool, NoneType) or (is_enum and not issubclass(kind, Flag))


def files() -> dict[Path, str]:
    return {FOLDER / f"{found.name}.py": source(found.machine) for found in registry.machines()}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, "utf-8")
