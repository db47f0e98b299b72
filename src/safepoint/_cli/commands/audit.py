"""`safepoint verify --journal` and `--all`: audit stored runs."""

import time
from typing import Any

import anyio
import click

from safepoint._api.remote import glance
from safepoint._cli.options import require_store
from safepoint._cli.terminal import print_json
from safepoint._errors import DamagedData, Refused, UnknownRun
from safepoint._text import visible
from safepoint._verify.auditor import Check, Finding, examine
from safepoint._verify.auditor.findings import MAX_FINDINGS
from safepoint._verify.auditor.reading import check_length
from safepoint.stores import Store
from safepoint.stores._protocol import whole_journal


def audit_runs(store: Store, run_id: str | None, strict: bool, as_json: bool) -> bool:
    """Audit that run, or with None every run, and say whether all hold."""
    began = time.perf_counter()
    if run_id is None:
        require_store(store)
        rows = anyio.run(_audit_all, store, strict, as_json)
    else:
        rows = [anyio.run(_audit, store, run_id, strict, as_json)]
    failed = sum(row["violations"] > 0 for row in rows)
    if as_json:
        print_json({"models": rows})
    else:
        verdict = f"{failed} FAILED" if failed else "all hold"
        click.echo(f"{len(rows)} checked in {time.perf_counter() - began:.1f} s: {verdict}.")
    return not failed


async def _audit_all(store: Store, strict: bool, as_json: bool) -> list[dict[str, Any]]:
    rows = []
    for info in await store.runs():
        try:
            rows.append(await _audit(store, info.run_id, strict, as_json))
        except UnknownRun:
            continue  # deleted since the listing
        except (DamagedData, Refused) as error:
            rows.append(_row(info.run_id, 0, info.length) | {"violations": 1, "error": str(error)})
            _print(f"FAILED journal of {info.run_id}: not audited", [str(error)], as_json)
    return rows


async def _audit(store: Store, run_id: str, strict: bool, as_json: bool) -> dict[str, Any]:
    # The length comes first, so that a journal which is too long is never loaded.
    check_length((await glance(store, run_id)).info.length, run_id)
    entries = whole_journal(await store.read(run_id))
    records, findings = examine(entries, run_id)
    warnings = sum(finding.is_warning for finding in findings)
    violations = len(findings) if strict else len(findings) - warnings
    if findings or not as_json:
        lines = [line for finding in findings for line in str(finding).splitlines()]
        if MAX_FINDINGS in (warnings, len(findings) - warnings):
            lines.append(f"At most {MAX_FINDINGS} failures and {MAX_FINDINGS} warnings are listed.")
        verdict = "FAILED" if violations else "ok"
        counts = f"{records:,} records, {len(entries):,} entries, {len(Check)} checks"
        _print(f"{verdict:<6} journal of {run_id}: {counts}", lines, as_json)
    found = [_as_json(finding) for finding in findings]
    return _row(run_id, records, len(entries)) | {"violations": violations, "findings": found}


def _row(run_id: str, records: int, entries: int) -> dict[str, Any]:
    """With the keys of the machines' reports, which `verify --json` has always given."""
    return {
        "name": f"journal of {run_id}",
        "run_id": run_id,
        "states": records,
        "transitions": entries,
        "invariants": len(Check),
        "violations": 0,
        "findings": [],
    }


def _as_json(finding: Finding) -> dict[str, Any]:
    return {
        "check": finding.check.name,
        "rule": finding.check.rule,
        "warning": finding.is_warning,
        "records": [place._asdict() for place in finding.places],
    }


def _print(heading: str, lines: list[str], to_stderr: bool) -> None:
    click.echo(visible("\n       ".join([heading, *lines])), err=to_stderr)
