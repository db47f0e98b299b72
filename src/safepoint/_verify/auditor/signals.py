"""Checks of a resumable call's waits, of the signals that end them, and of parking."""

from safepoint._verify.auditor.checks import Check
from safepoint._verify.auditor.reading import Record
from safepoint._verify.auditor.state import Call, Run
from safepoint._verify.auditor.tables import Wait


def check(run: Run, record: Record) -> None:
    match record.kind:
        case "signal":
            if first := run.tables.signals.get(record["id"]):
                run.report(Check.signal_comes_once, record, first.cause)
        case "await":
            if wait := run.tables.waits.get((run.call(record).key, record["name"])):
                run.report(Check.wake_time_is_fixed, record, wait.cause)
        case "wake":
            _check_wake(run, run.call(record), record)
        case "park":
            key = run.call(record).key
            if any((key, name) not in run.tables.waits for name in record["names"]):
                run.report(Check.parks_until_a_wait_can_end, record)
        case "unpark":
            call = run.call(record)
            names = call.park["names"] if call.park else ()
            waits = filter(None, (run.tables.waits.get((call.key, name)) for name in names))
            if not any(_can_end(run, wait) for wait in waits):
                run.report(Check.parks_until_a_wait_can_end, record, call.park)
        case "start" | "policy" | "ask" | "child":
            if park := run.call(record).park:
                run.report(Check.parks_until_a_wait_can_end, record, park)


def _can_end(run: Run, wait: Wait) -> bool:
    """An `unpark` has no time, so any wake time may have come."""
    return wait.is_over or wait.until is not None or run.tables.next_signal(wait) is not None


def _check_wake(run: Run, call: Call, wake: Record) -> None:
    wait = run.tables.waits.get((call.key, wake["name"]))
    if wait is None or wait.is_over:
        run.report(Check.wait_ends_once_and_for_cause, wake, wait.cause if wait else None)
        return
    signal = run.tables.next_signal(wait)
    shown = wait.cause, signal.cause if signal else None
    if "id" not in wake.fields:
        if wait.until is None or (signal and signal.t < wait.until):
            run.report(Check.wait_ends_once_and_for_cause, wake, *shown)
    elif signal is None or signal is not run.tables.signals.get(wake["id"]):
        run.report(Check.signals_are_taken_in_order, wake, *shown)
    elif wait.until is not None and signal.t > wait.until:
        run.report(Check.wait_ends_once_and_for_cause, wake, *shown)
