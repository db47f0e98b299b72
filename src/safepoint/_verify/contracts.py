"""Has CrossHair show that a machine's invariants are inductive, with unbounded integers.

There is one contract for each kind of event: from any state that keeps the state invariants,
reachable or not, a legal step keeps every invariant. The explorer checks the initial state.
"""

import inspect
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from enum import Enum, Flag
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

from safepoint._verify.subject import MachineSubject
from safepoint._verify.variants import Variant
from safepoint.machines._chart import Invariant, StepInvariant

SKIPPED, HOLDS, BROKEN = range(3)

_CONFIRMED = "Confirmed over all paths"
_HEADER = """\
from safepoint._verify import contracts, registry, variants

subject = registry.subject({name!r})
makers = contracts.makers(subject)
types = [[kind for _, kind in contracts.parameters(maker)] for maker in makers]
faults = [variants.applied(found) for found in subject.variants if found.name == {variant!r}]
for fault in faults:
    fault.__enter__()
"""
_CONTRACT = '''

def contract_{number}({parameters}) -> int:
    """
    post: _ != {forbidden}
    """
    return contracts.induct(subject, makers[0]({state}), makers[{number}]({event}))
'''


class Verdict(NamedTuple):
    """What CrossHair made of one contract. It may be neither confirmed nor refuted."""

    event: str
    confirmed: bool
    refuted: bool
    message: str


def makers(subject: MachineSubject) -> list[Callable[..., Any]]:
    """The maker of the state, and then those of the events."""
    machine, contracts = subject.machine, subject.contracts
    return [
        contracts.state or type(machine.initial),
        *(contracts.events or machine.events.values()),
    ]


def parameters(maker: Callable[..., Any]) -> list[tuple[str, type]]:
    hints = get_type_hints(maker)
    found = [(name, hints[name]) for name in inspect.signature(maker).parameters]
    for name, kind in found:
        # With a Flag for an argument, CrossHair confirms contracts that are false.
        is_plain_enum = (
            isinstance(kind, type) and issubclass(kind, Enum) and not issubclass(kind, Flag)
        )
        if kind not in (int, bool) and not is_plain_enum:
            raise TypeError(f"{maker.__name__}: {name} must be an int, a bool or a plain Enum")
    return found


def induct(subject: MachineSubject, state: Any, event: Any) -> int:
    machine = subject.machine
    of_states = [claim.holds for claim in machine.invariants if isinstance(claim, Invariant)]
    for holds in of_states:
        if not holds(state):
            return SKIPPED
    if not (subject.contracts.assumes(state, event) and _is_legal(subject, state, event)):
        return SKIPPED
    after, effects = machine.step(state, event)
    for holds in of_states:
        if not holds(after):
            return BROKEN
    for claim in machine.invariants:
        if isinstance(claim, StepInvariant) and not claim.holds(state, event, after, effects):
            return BROKEN
    return HOLDS


def _is_legal(subject: MachineSubject, state: Any, event: Any) -> bool:
    """Asked in advance, for the message of an `IllegalEvent` would pin each integer to a value."""
    edges = [e for e in subject.machine.edges if e.source is state[0] and e.event is type(event)]
    for edge in sorted(edges, key=lambda edge: len(edge.guards)):
        for guard, wanted in edge.guards:
            if guard(state, event) != wanted:
                break
        else:
            return True
    return False


def prove(
    subject: MachineSubject, variant: Variant | None = None, only: str | None = None
) -> list[Verdict]:
    """Each contract's verdict, or that of `only` one event's. Only a confirmed one is proved."""
    return _check(subject, BROKEN, variant, only)


def witness(subject: MachineSubject) -> list[Verdict]:
    """Claim that no step meets a contract's conditions. A contract is vacuous unless refuted."""
    return _check(subject, HOLDS, None, None)


def _contracts(subject: MachineSubject, forbidden: int) -> Iterator[str]:
    state, *events = makers(subject)
    for number, event in enumerate(events, 1):
        of_state = [f"state_{name}" for name, _ in parameters(state)]
        of_event = [f"event_{name}" for name, _ in parameters(event)]
        annotated = [f"{name}: types[0][{position}]" for position, name in enumerate(of_state)]
        annotated += [
            f"{name}: types[{number}][{position}]" for position, name in enumerate(of_event)
        ]
        yield _CONTRACT.format(
            number=number,
            parameters=", ".join(annotated),
            forbidden=forbidden,
            state=", ".join(of_state),
            event=", ".join(of_event),
        )


def _check(
    subject: MachineSubject, forbidden: int, variant: Variant | None, only: str | None
) -> list[Verdict]:
    source = _HEADER.format(name=subject.name, variant=variant and variant.name)
    spans = []
    for maker, contract in zip(makers(subject)[1:], _contracts(subject, forbidden), strict=True):
        if only in (None, maker.__name__):
            first = source.count("\n") + 1
            source += contract
            spans.append((maker, range(first, source.count("\n") + 1)))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "machine_contracts.py")
        path.write_text(source)
        command = [sys.executable, "-m", "crosshair", "check", "--report_all", str(path)]
        options = ["--analysis_kind=PEP316", "--per_condition_timeout=300", "--per_path_timeout=60"]
        done = subprocess.run([*command, *options], capture_output=True, text=True, check=False)
    return read_verdicts(done.stdout, done.stderr, spans)


def read_verdicts(
    output: str, errors: str, spans: list[tuple[Callable[..., Any], range]]
) -> list[Verdict]:
    """CrossHair exits with 0 on "Not confirmed" too, so only its words count."""
    said = re.findall(r"machine_contracts\.py:(\d+): \w+: (.*)", output)
    verdicts = []
    for maker, span in spans:
        messages = [message for line, message in said if int(line) in span]
        confirmed = bool(messages) and all(message.startswith(_CONFIRMED) for message in messages)
        refuted = any(message.startswith("false when calling") for message in messages)
        verdicts.append(
            Verdict(maker.__name__, confirmed, refuted, " ".join(messages) or output + errors)
        )
    return verdicts
