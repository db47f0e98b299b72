"""`safepoint conform`: test another runtime through its driver."""

import math
import os
import secrets
import signal
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, TypeVar

import click

from safepoint._cli.terminal import BAD_INPUT, FAILED, complain, json_option, print_json
from safepoint._conformance.protocol import Api, Feature
from safepoint._errors import Refused, needs_extra

_T = TypeVar("_T")
_OUTPUT_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


def _seconds(ctx: click.Context, param: click.Parameter, value: float) -> float:
    if not (math.isfinite(value) and value > 0):
        raise click.BadParameter("give a number of seconds above zero.")
    return value


def _in_a_folder(ctx: click.Context, param: click.Parameter, path: Path | None) -> Path | None:
    if path is not None and not path.parent.is_dir():
        raise click.BadParameter(f"the directory {path.parent} does not exist.")
    return path


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
@click.option(
    "--init",
    "language",
    type=click.Choice(["python", "javascript"]),
    is_flag=False,
    flag_value="python",
    help="Write a driver and a pytest file into this directory, in Python unless you choose.",
)
@click.option(
    "--case",
    "patterns",
    multiple=True,
    metavar="GLOB",
    help="Run only the cases that match, or the case that this name spells out. Repeatable.",
)
@click.option("--list", "listing", is_flag=True, help="Print the cases' names, and run nothing.")
@click.option(
    "--api",
    type=click.Choice([api.value for api in Api]),
    help="The model's wire protocol. By default, the first that the driver offers.",
)
@click.option(
    "--require",
    "required",
    multiple=True,
    type=click.Choice([feature.value for feature in Feature]),
    metavar="FEATURE",
    help="Fail unless the driver declares this feature. Repeatable.",
)
@click.option(
    "--known-failing",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A file of cases that are expected to fail, one name or glob a line.",
)
@click.option(
    "--generate",
    "examples",
    type=click.IntRange(min=1),
    metavar="N",
    help="Make up N cases instead, and shrink the first failure.",
)
@click.option("--seed", type=int, help="Replay a search that --generate made.")
@click.option("--junit", type=_OUTPUT_FILE, callback=_in_a_folder, help="Write JUnit XML.")
@click.option("--scorecard", type=_OUTPUT_FILE, callback=_in_a_folder, help="Write Markdown.")
@click.option(
    "--jobs", type=click.IntRange(min=1), default=3, show_default=True, help="Cases at a time."
)
@click.option(
    "--patience",
    default=10.0,
    show_default=True,
    callback=_seconds,
    help="Seconds for which a runtime may do nothing while its driver answers pings.",
)
@click.option(
    "--timeout",
    default=30.0,
    show_default=True,
    callback=_seconds,
    help="Seconds within which the driver must answer a command.",
)
@click.option(
    "--verbose", "-v", is_flag=True, help="Print each case's events and requests on stderr."
)
@json_option
def conform(
    command: tuple[str, ...],
    language: str | None,
    patterns: tuple[str, ...],
    listing: bool,
    api: str | None,
    required: tuple[str, ...],
    known_failing: Path | None,
    examples: int | None,
    seed: int | None,
    junit: Path | None,
    scorecard: Path | None,
    jobs: int,
    patience: float,
    timeout: float,
    verbose: bool,
    as_json: bool,
) -> None:
    """Test any agent runtime for lost and repeated work.

    COMMAND starts the runtime's driver, as in: safepoint conform -- python driver.py
    """
    from safepoint._conformance.catalogue import select
    from safepoint._conformance.known import KnownFailing, read_known_failing
    from safepoint._conformance.starter import write_starter

    if language:
        if command:
            raise click.UsageError("--init writes a new driver, so it takes no COMMAND.")
        click.echo(write_starter(language, Path()))
        return
    if examples is not None and (patterns or listing):
        raise click.UsageError("--generate makes up its own cases: leave out --case and --list.")
    if examples is None and seed is not None:
        raise click.UsageError("--seed replays a search: give the same --generate N with it.")
    cases = select(patterns)
    if listing:
        if as_json:
            print_json({"cases": [{"name": case.name} for case in cases]})
        else:
            click.echo("\n".join(case.name for case in cases))
        return
    if not command:
        raise click.UsageError("Name the driver, as in: safepoint conform -- python driver.py")
    if os.name != "posix":
        raise Refused("safepoint conform needs POSIX signals. On Windows, run it under WSL.")
    known = KnownFailing()
    if known_failing:
        known = read_known_failing(known_failing, only_catalogue=examples is None)
    if examples is not None and seed is None:
        seed = secrets.randbelow(1 << 32)

    with needs_extra("conform"):
        from safepoint._conformance.harness import open_harness
        from safepoint._conformance.progress import Progress
        from safepoint._conformance.report import Report, as_junit, as_text, make_report
        from safepoint._conformance.scorecard import as_markdown

        if examples is not None:
            from safepoint._conformance.search import search

    progress = Progress(None if examples else len(cases), verbose=verbose)

    async def run() -> Report:
        chosen = Api(api) if api else None
        async with open_harness(command, patience=patience, timeout=timeout, api=chosen) as harness:
            if lacking := harness.lacking([Feature(feature) for feature in required]):
                raise click.ClickException(f"The driver does not declare {', '.join(lacking)}.")
            if examples is None or seed is None:
                await harness.check_features([c for c in cases if c.name not in known], jobs)
                outcomes = await harness.run_all(cases, jobs, progress.add)
            else:
                await harness.check_features(None, jobs)
                outcomes = await search(harness, examples, seed, known, progress.add)
        return make_report(harness.ready, outcomes, command, known, api=harness.api, seed=seed)

    try:
        report = _run_until_signalled(run())
    finally:
        progress.clear()
    if as_json:
        print_json(report.model_dump(mode="json"))
    else:
        click.echo(as_text(report))
    _write(junit, as_junit(report))
    _write(scorecard, f"# Conformance scorecard\n\n{as_markdown([report])}")
    if fault := next((case.reason for case in report.cases if case.fault == "driver"), None):
        complain(fault)
        raise click.exceptions.Exit(BAD_INPUT)
    if report.tested_nothing:
        raise click.ClickException("Nothing was tested: the driver supports none of these cases.")
    if any(case.problem for case in report.cases):
        raise click.exceptions.Exit(FAILED)


def _write(path: Path | None, text: str) -> None:
    if path is not None:
        try:
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise Refused(f"Cannot write {path}: {error.strerror}. Choose another file.") from None


def _run_until_signalled(work: Coroutine[Any, Any, _T]) -> _T:
    """Drivers are in sessions of their own, so no signal reaches them: `work` must tidy up."""
    import asyncio

    async def main() -> _T:
        task = asyncio.ensure_future(work)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                task.get_loop().add_signal_handler(
                    number, lambda: task.cancelling() or task.cancel()
                )
        return await task

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise click.Abort from None
