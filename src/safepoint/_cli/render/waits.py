"""Says what a run waits for, until when, and how to go on."""

from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from safepoint._api.results import Result, Wait
from safepoint._cli.render.lines import label
from safepoint._cli.resume_command import signal_command
from safepoint.machines.lifecycle import Status


def local_time(moment: datetime) -> str:
    try:
        moment = moment.astimezone()
    except OverflowError:  # a wait may end with the calendar
        moment = moment.astimezone(UTC)
    return f"{moment:%Y-%m-%d %H:%M:%S %Z}"


def describe(tool: str, signal: str | None, until: datetime | None) -> str:
    what = "sleeps" if signal is None else f"waits for the signal {' '.join(signal.split())}"
    if until is None:
        return f"{tool} {what}"
    return f"{tool} {what}{',' * (signal is not None)} until {local_time(until)}"


def lines(result: Result, encoding: str = "utf-8") -> Iterator[str]:
    """Each wait, with the command that ends it. Only a suspended run is still waiting."""
    for wait in result.waits if result.status is Status.SUSPENDED else ():
        yield f"~ {label(wait.address)}{describe(wait.call.name, wait.signal, wait.until)}"
        if wait.signal is not None:
            yield f"  {signal_command(result.run_id, wait.signal, encoding)}"


def way_on(result: Result) -> str:
    """What must happen before a resume has work to do, as in "To go on, ... and run"."""
    ways = ["send the signal"] * any(wait.signal is not None for wait in result.waits)
    if result.wake_at is not None:
        ways.append(f"wait until {local_time(result.wake_at)}")
    return " or ".join(ways)


def as_json(wait: Wait) -> dict[str, Any]:
    return asdict(wait) | {"until": wait.until and wait.until.isoformat()}
