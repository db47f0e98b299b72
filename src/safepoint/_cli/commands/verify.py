"""`safepoint verify`: explore the machines and the engine, catch bad variants, or audit a run."""

import multiprocessing
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, TypeVar

import click

from safepoint._cli.options import store_option
from safepoint._cli.terminal import FAILED, json_option, print_json
from safepoint._text import visible
from safepoint.stores import Store

if TYPE_CHECKING:
    from safepoint._verify.explorer import Report
    from safepoint._verify.subject import Subject

T = TypeVar("T")


@click.command()
@click.option("--deep", is_flag=True, help="Widen the bounds. Takes minutes, and gigabytes.")
@click.option("--mutants", is_flag=True, help="Show that each known-bad variant is caught.")
@click.option("--contracts", is_flag=True, help="Prove the CrossHair contracts. Takes minutes.")
@click.option("--only", "names", metavar="NAME", multiple=True, help="Check this model alone.")
@click.option(
    "--jobs",
    type=click.IntRange(1),
    metavar="N",
    help="Processes to use; by default one a core. With 1, all stays in this process.",
)
@click.option("--journal", "run_id", metavar="ID", help="Audit a stored run against the rules.")
@click.option("--all", "all_runs", is_flag=True, help="Audit every run in the store.")
@click.option("--strict", is_flag=True, help="Fail an audit on a warning too.")
@store_option
@json_option
def verify(
    deep: bool,
    mutants: bool,
    contracts: bool,
    names: tuple[str, ...],
    jobs: int | None,
    run_id: str | None,
    all_runs: bool,
    strict: bool,
    store: Store,
    as_json: bool,
) -> None:
    """Check the shipped machines and engine against their rules, and exit 1 if a check fails."""
    audits = run_id is not None or all_runs
    if contracts and (audits or deep or mutants or names):
        raise click.UsageError("--contracts is a check of its own: leave out --only and the others")
    if audits and (deep or mutants or names):
        raise click.UsageError("an audit is of stored runs: leave out --deep, --mutants and --only")
    if run_id is not None and all_runs:
        raise click.UsageError("give --journal ID for one run or --all for every run, not both")
    if strict and not audits:
        raise click.UsageError("--strict is for an audit: add --journal ID or --all")
    if audits:
        from safepoint._cli.commands.audit import audit_runs

        holds = audit_runs(store, run_id, strict, as_json)
    elif contracts:
        holds = _prove_contracts(as_json)
    elif mutants:
        holds = _catch_variants(_chosen(names), jobs, as_json)
    else:
        holds = _print_reports(_explore_all(_chosen(names), deep, jobs), as_json)
    if not holds:
        raise click.exceptions.Exit(FAILED)


@contextmanager
def _working_on(name: str) -> Iterator[Callable[[int], None]]:
    """Show progress, if standard error is a terminal."""
    from rich.console import Console

    with Console(stderr=True).status(name) as status:
        yield lambda states: status.update(f"{name}: {states:,} states")


def _chosen(names: tuple[str, ...]) -> list["Subject"]:
    from safepoint._verify import registry

    subjects = registry.subjects()
    known = [subject.name for subject in subjects]
    if unknown := [name for name in names if name not in known]:
        raise click.UsageError(f"there is no model {unknown[0]!r}; choose from {', '.join(known)}")
    return [subject for subject in subjects if not names or subject.name in names]


def _in_processes(work: Callable[[str], T], names: list[str], jobs: int | None) -> Iterator[T]:
    """The results in the order of the names. The longest start first, so that none ends alone."""
    by_length = sorted(names, key=lambda name: name in ("background", "walks"))
    with multiprocessing.get_context("spawn").Pool(jobs, _ignore_interrupts) as pool:
        pending = {name: pool.apply_async(work, [name]) for name in reversed(by_length)}
        for name in names:
            with _working_on(name):
                result = pending[name].get()
            yield result


def _ignore_interrupts() -> None:
    """On Ctrl-C the parent ends its workers, which would otherwise each print a traceback."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _explore_all(subjects: list["Subject"], deep: bool, jobs: int | None) -> Iterator["Report"]:
    from safepoint._verify import registry

    if jobs != 1 and len(subjects) > 1:
        names = [subject.name for subject in subjects]
        yield from _in_processes(partial(registry.check_named, deep=deep), names, jobs)
        return
    for subject in subjects:
        with _working_on(subject.name) as on_progress:
            report = registry.check(subject, deep, on_progress)
        yield report


def _print_reports(reports: Iterator["Report"], as_json: bool) -> bool:
    rows, began = [], time.monotonic()
    for report in reports:
        counts = {
            "states": report.states,
            "transitions": report.transitions,
            "invariants": report.invariants,
            "violations": len(report.violations),
        }
        rows.append({"name": report.name, **counts})
        if report.violations or not as_json:
            lines = [
                f"{'FAILED' if report.violations else 'ok':<6} {report.name:<10} "
                f"{report.states:>9,} states {report.transitions:>10,} transitions "
                f"{report.invariants:>3} invariants {report.seconds:>6.1f} s",
                f"bounds: {report.bounds}",
                *(line for violation in report.violations for line in violation.trace),
            ]
            _print_block(lines, to_stderr=as_json)
    failed = sum(row["violations"] != 0 for row in rows)
    if as_json:
        print_json({"models": rows})
    else:
        verdict = f"{failed} FAILED" if failed else "all hold"
        click.echo(f"{len(rows)} checked in {time.monotonic() - began:.1f} s: {verdict}.")
    return not failed


def _catch_variants(subjects: list["Subject"], jobs: int | None, as_json: bool) -> bool:
    """Always at the default bounds, so that each fault is one that a plain `verify` would find."""
    from safepoint._verify import registry

    if jobs != 1 and len(subjects) > 1:
        found = _in_processes(registry.catch_named, [each.name for each in subjects], jobs)
    else:
        found = map(registry.catch_all, subjects)
    rows = []
    for name, is_caught, trace in chain.from_iterable(found):
        rows.append({"name": name, "caught": is_caught, "trace": trace})
        if not as_json:
            _print_block([f"{'caught' if is_caught else 'MISSED'} {name}", *trace])
    caught = sum(row["caught"] is True for row in rows)
    if as_json:
        print_json({"mutants": rows})
    else:
        click.echo(f"{caught} of {len(rows)} variants caught.")
    return caught == len(rows)


def _prove_contracts(as_json: bool) -> bool:
    from safepoint._verify import proving, registry

    waiting = [subject.name for subject in registry.machines()]
    proofs, rows = proving.prove_all(tuple(waiting)), []
    while waiting:
        with _working_on(f"proving {', '.join(waiting)}"):
            name, verdicts = next(proofs)
        waiting.remove(name)
        rows += [
            {"name": f"{name}.{contract}", "confirmed": confirmed, "message": message}
            for contract, confirmed, message in verdicts
        ]
        faults = [f"{found.contract}: {found.message}" for found in verdicts if not found.confirmed]
        count = f"{len(verdicts) - len(faults)} of {len(verdicts)} contracts confirmed"
        _print_block([f"{'FAILED' if faults else 'ok':<6} {name:<10} {count}", *faults], as_json)
    proved = sum(row["confirmed"] is True for row in rows)
    if as_json:
        print_json({"contracts": sorted(rows, key=lambda row: str(row["name"]))})
    else:
        click.echo(f"{proved} of {len(rows)} contracts confirmed.")
    return proved == len(rows)


def _print_block(lines: list[str], to_stderr: bool = False) -> None:
    click.echo(visible("\n       ".join(lines)), err=to_stderr)
