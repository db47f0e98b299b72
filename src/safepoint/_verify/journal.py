"""Replays a stored run through the production fold, and checks every machine's step on the way."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from safepoint._engine import ledger
from safepoint._errors import DamagedData
from safepoint._messages import ToolCall, ToolResult
from safepoint._runtime.conversation import Conversation, Record
from safepoint._verify import registry
from safepoint._verify.explorer import LEGALITY, Report, Violation, name_of
from safepoint._verify.transcript import show
from safepoint._verify.variants import replaced
from safepoint.machines._chart import Invariant, Machine

_SHOWN = 30  # the last lines before a violation
_HISTORY_CHECKS = 3


class _Broken(Exception):
    def __init__(self, name: str, rule: str, meaning: str | None) -> None:
        self.violation = Violation(name, rule, [f"violates {name} ({rule}): {meaning}"])


class _Replay:
    def __init__(self) -> None:
        self.lines: deque[str] = deque(maxlen=_SHOWN)
        self.records = 0
        self.steps = 0
        self.machines: set[Machine[Any]] = set()

    def step(self, machine: Machine[Any], real: Any, before: Any, event: Any) -> Any:
        self.lines.append(f"    {machine.name}: {show(event)}")
        after, effects = real(before, event)
        self.steps += 1
        self.machines.add(machine)
        for claim in machine.invariants:
            if not (
                claim.holds(after)
                if isinstance(claim, Invariant)
                else claim.holds(before, event, after, effects)
            ):
                raise _Broken(name_of(claim), claim.rule, claim.holds.__doc__)
        return after, effects

    def watch(self, records: list[Record]) -> Iterator[Record]:
        is_owned = False
        for position, record in enumerate(records):
            kind = record.get("k") if isinstance(record, dict) else None
            self.lines.append(f"record {position}: {show(kind)}")
            yield record
            self.records += 1
            if kind in ("begin", "restore", "end", "restored"):
                is_owned = kind in ("begin", "restore")
            elif kind in ("reply", "start") and not is_owned:
                meaning = "No model call or tool call is made outside an activation."
                raise _Broken("work_needs_an_activation", "C12", meaning)


def _check_history(talk: Conversation) -> None:
    owed: list[str] = []
    for message in talk.visible:
        results = [part.call_id for part in message.content if isinstance(part, ToolResult)]
        if results != owed[:1]:
            meaning = "Each call has one result, directly after its reply and in call order."
            raise _Broken("each_call_has_its_result", "H1", meaning)
        owed = owed[1:] + [part.id for part in message.content if isinstance(part, ToolCall)]


def check(run_id: str, entries: Sequence[bytes]) -> Report:
    """A state is the fold after one record, and a transition is one machine's step."""
    began = time.perf_counter()
    records = list(ledger.records_in(entries, run_id))
    replay, violations = _Replay(), []
    with ExitStack() as watched:
        for subject in registry.machines():
            machine = subject.machine
            watched.enter_context(
                replaced(machine.step, partial(replay.step, machine, machine.step))
            )
        try:
            folded = ledger.fold(replay.watch(records), f"run {run_id!r}")
            for talk in folded.conversations:
                _check_history(talk)
            if folded.status == "completed" and folded.root.open_calls():
                raise _Broken(
                    "completes_with_nothing_left", "C12", "A completed run has no open call."
                )
        except _Broken as broken:
            violations.append(broken.violation)
        except DamagedData as error:
            if error.__cause__ is None:  # a newer format, of which nothing can be said
                raise
            violations.append(Violation(LEGALITY, "", [f"violates {LEGALITY}: {error}"]))
    return Report(
        f"journal of {run_id}",
        f"{len(records)} records",
        _HISTORY_CHECKS + sum(len(machine.invariants) for machine in replay.machines),
        replay.records,
        replay.steps,
        time.perf_counter() - began,
        [found._replace(trace=[*replay.lines, *found.trace]) for found in violations],
    )
