"""Checks of a managed loop, by counting its rounds and commands as spec/loop.md says."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from safepoint._verify.auditor.checks import Check
from safepoint._verify.auditor.reading import Record
from safepoint._verify.auditor.state import Run

_MAX_RECEIPTS = 64


class _Bounds(NamedTuple):
    iterations: int = 0
    rounds: int = 0

    def updated(self, fields: dict[str, Any]) -> "_Bounds":
        return _Bounds(
            fields.get("max_iterations", self.iterations),
            fields.get("max_total_rounds", self.rounds),
        )

    def within(self, other: "_Bounds") -> bool:
        return self.iterations <= other.iterations and self.rounds <= other.rounds


@dataclass
class _Generation:
    id: str | None
    start: Record
    bounds: _Bounds
    objective: str | None  # the next iteration's
    rounds: int
    iterations: int = 0
    is_open: bool = False  # an iteration is
    is_running: bool = True
    is_finalizing: bool = False
    is_current: bool = True
    objective_waits: bool = False
    revision: int = 1
    stop: Record | None = None
    operations: dict[str, Record] = field(default_factory=dict)


class LoopChecks:
    def __init__(self, run: Run) -> None:
        self._report = run.report
        self._loop: _Generation | None = None
        self._ceilings = _Bounds()
        self._spent = 0  # rounds admitted in this activation
        self._host_stop: Record | None = None
        self._grant: Record | None = None
        self._ended_by: Record | None = None  # while set, only a prompted round is admitted
        self._opening: Record | None = None  # a round whose objective has yet to be added
        self._is_admitted = False  # the coming model call is

    def check(self, run: Run, record: Record) -> None:
        if record.kind == "loop":
            self._take_event(record, record["event"])
        elif record.kind == "begin":
            self._is_admitted = False
        elif record.kind == "reply" and not record.get("n"):
            self._check_reply(record)
        elif record.kind == "user" and record["via"] == "objective":
            opening, self._opening = self._opening, None
            if not (opening and self._loop and self._loop.objective == record["text"]):
                self._report(Check.objective_opens_an_iteration, record, opening)

    def _check_reply(self, reply: Record) -> None:
        loop = self._loop
        if loop and (loop.is_running or self._ended_by) and not self._is_admitted:
            self._report(Check.rounds_are_charged, reply, self._ended_by or loop.start)
        if self._opening:
            self._report(Check.objective_opens_an_iteration, reply, self._opening)
        self._is_admitted, self._opening = False, None

    def _take_event(self, record: Record, event: dict[str, Any]) -> None:
        match event["op"]:
            case "activate":
                self._activate(_Bounds().updated(event))
            case "round":
                self._take_round(record, event)
            case "answer":
                self._take_answer(record)
            case "command":
                self._take_command(record, event)
            case "host_stop":
                self._host_stop = record
            case "grant":
                self._grant = record
            case "revoke":
                self._grant = None
            case "complete":
                if self._loop:
                    self._loop.is_running = self._loop.is_finalizing = False
                self._ended_by = None

    def _activate(self, ceilings: _Bounds) -> None:
        self._ceilings, self._spent, self._grant = ceilings, 0, None
        loop = self._loop
        if loop:
            loop.is_current = loop.is_running or loop.is_finalizing
        if not (loop and loop.is_current):
            self._host_stop = None
        elif ceilings.iterations:
            iterations = max(min(loop.bounds.iterations, ceilings.iterations), loop.iterations)
            rounds = max(min(loop.bounds.rounds, ceilings.rounds), loop.rounds, iterations)
            loop.bounds = _Bounds(iterations, rounds)

    def _take_round(self, record: Record, event: dict[str, Any]) -> None:
        loop = self._loop
        if loop and loop.is_running:
            if self._is_admitted and record.get("admitted"):
                self._report(Check.rounds_are_charged, record)
            self._charge(loop, record, is_paid_for=bool(event.get("again")) and not self._spent)
        if event.get("prompted"):
            self._ended_by = None
        self._is_admitted = record.get("admitted", False)
        self._spent += self._is_admitted
        if self._is_admitted != (self._ended_by is None):
            causes = (loop.start, loop.stop) if loop else ()
            self._report(Check.rounds_are_charged, record, *causes, self._host_stop)

    def _charge(self, loop: _Generation, record: Record, is_paid_for: bool) -> None:
        if loop.stop or self._host_stop:
            self._end(loop, record)
        elif is_paid_for and loop.is_open:
            return
        elif loop.rounds >= loop.bounds.rounds:
            self._end(loop, record)
        elif loop.is_open:
            loop.rounds += 1
        elif loop.iterations < loop.bounds.iterations:
            loop.rounds += 1
            loop.iterations += 1
            loop.is_open, loop.objective_waits, self._opening = True, False, record
        else:
            self._end(loop, record, is_finished=True)

    def _take_answer(self, record: Record) -> None:
        loop = self._loop
        if not (loop and loop.is_running):
            return
        was_open, loop.is_open = loop.is_open, False
        if loop.stop or self._host_stop:
            self._end(loop, record)
        elif was_open and loop.iterations >= loop.bounds.iterations:
            self._end(loop, record, is_finished=True)

    def _end(self, loop: _Generation, cause: Record, is_finished: bool = False) -> None:
        loop.is_running, loop.is_finalizing = False, is_finished and not loop.objective_waits
        self._ended_by = cause

    def _take_command(self, record: Record, event: dict[str, Any]) -> None:
        command, loop = event["command"], self._loop
        is_start = command["action"] == "start"
        named = command.get("expected_generation" if is_start else "generation")
        present = (loop.id, loop.revision) if loop else (None, 0)
        if (named, command["expected_revision"]) != present or not (loop or is_start):
            self._report(Check.commands_compare_and_swap, record, loop.start if loop else None)
        if self._host_stop and command["action"] != "stop":
            self._report(Check.stop_is_final, record, self._host_stop)
        if is_start:
            loop = self._loop = self._start(record, event)
        elif loop:
            self._change(loop, record, command)
        else:
            return
        if (first := loop.operations.setdefault(command["operation_id"], record)) is not record:
            self._report(Check.operation_applies_once, record, first)
        self._check_sender(loop, record, event)

    def _start(self, record: Record, event: dict[str, Any]) -> _Generation:
        if self._loop and self._loop.is_current:
            self._report(Check.one_loop_at_a_time, record, self._loop.start)
        bounds = _Bounds().updated(event["command"])
        if not (
            bounds.within(self._ceilings) and 0 < bounds.iterations <= bounds.rounds - self._spent
        ):
            self._report(Check.bounds_only_tighten, record)
        self._ended_by = None
        objective = event["command"].get("objective")
        return _Generation(event.get("new_generation"), record, bounds, objective, self._spent)

    def _change(self, loop: _Generation, record: Record, command: dict[str, Any]) -> None:
        is_stop = command["action"] == "stop"
        if not loop.is_running or (loop.stop and not is_stop):
            self._report(Check.stop_is_final, record, loop.stop, self._ended_by)
        if len(loop.operations) >= _MAX_RECEIPTS and (loop.stop or not is_stop):
            self._report(Check.receipts_are_bounded, record, loop.start)
        loop.revision += not (is_stop and loop.stop)
        if is_stop:
            loop.stop = loop.stop or record
            return
        bounds, used = loop.bounds.updated(command), _Bounds(max(loop.iterations, 1), loop.rounds)
        if not (bounds.within(loop.bounds) and used.within(bounds)):
            self._report(Check.bounds_only_tighten, record, loop.start)
        loop.bounds = bounds
        if command.get("objective", loop.objective) != loop.objective:
            loop.objective, loop.objective_waits = command["objective"], True

    def _check_sender(self, loop: _Generation, record: Record, event: dict[str, Any]) -> None:
        sender = event.get("sender", "model")
        answer, following = _ANSWERS.get(sender), record.following()
        if answer and not (following and following.kind == answer):
            self._report(Check.receipt_is_in_the_same_write, record)
        grant = self._grant["event"] if self._grant else {}
        if sender == "supervisor" and not (
            event.get("grant_id") == grant.get("grant_id")
            and event["command"]["action"] in grant.get("actions", ())
            and loop.bounds.within(_Bounds().updated(grant))
        ):
            self._report(Check.supervisor_needs_a_grant, record, self._grant)


_ANSWERS = {"model": "result", "supervisor": "verdict"}
