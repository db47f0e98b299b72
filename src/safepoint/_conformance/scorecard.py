"""Reports as Markdown tables, a column for each runtime. What a runtime said stays plain text."""

import re
from collections.abc import Iterable, Iterator, Sequence

from safepoint._conformance.checks import CHOICES, SAFETY
from safepoint._conformance.harness import Verdict
from safepoint._conformance.protocol import Feature
from safepoint._conformance.report import CaseReport, Report, one_line


def as_markdown(reports: Sequence[Report]) -> str:
    sections = [
        "## Verdicts",
        _table(reports, "", _verdict_rows(reports)),
        "## Features declared",
        _table(
            reports,
            "Feature",
            ([f"`{f}`", *("yes" if f in r.features else "no" for r in reports)] for f in Feature),
        ),
        "## Safety rules",
        "Each figure counts the cases in which the rule was broken, among those that were run.",
        _table(reports, "Check", _check_rows(reports, SAFETY)),
        "## safepoint's choices",
        "Each figure counts the cases in which the runtime does otherwise. That is a failure only "
        "if its driver promises the choice. A zero can also mean that the cases which would show "
        "a difference are unsupported.",
        _table(reports, "Check", _check_rows(reports, CHOICES)),
    ]
    for report in reports:
        sections += _examples(report)
    return "\n\n".join(sections) + "\n"


def plain(text: str) -> str:
    """Text that no Markdown dialect reads as markup, a link or the end of a table cell."""
    harmless = r"[^\W_]|[ ,/=-]|(?<=\d)\.(?=\d)"
    return re.sub(rf"(?!{harmless}).", lambda match: f"&#{ord(match[0])};", one_line(text))


def _verdict_rows(reports: Sequence[Report]) -> Iterator[list[str]]:
    yield ["version", *(plain(report.version) for report in reports)]
    yield ["API", *(report.api or "the driver's" for report in reports)]
    yield ["the model retries", *("yes" if report.retries else "no" for report in reports)]
    for verdict in Verdict:
        yield [verdict, *(str(report.count(verdict)) for report in reports)]


def _check_rows(reports: Sequence[Report], checks: Iterable[str]) -> Iterator[list[str]]:
    for check in checks:
        yield [f"`{check}`", *(str(len(_breaking(report, check))) for report in reports)]


def _breaking(report: Report, check: str) -> list[CaseReport]:
    return [c for c in report.cases if any(b.check == check for b in c.failures + c.differences)]


def _table(reports: Sequence[Report], corner: str, rows: Iterable[list[str]]) -> str:
    head = [corner, *(plain(report.runtime) for report in reports)]
    rule = ["---", *("---:" for _ in reports)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, rule, *rows])


def _examples(report: Report) -> Iterator[str]:
    """For each check that failed, the shortest story that shows it."""
    shortest: dict[str, CaseReport] = {}
    for check in SAFETY | CHOICES:
        if failing := [c for c in report.cases if any(b.check == check for b in c.failures)]:
            case = min(failing, key=lambda case: len(case.timeline))
            shortest[case.name] = case
    if shortest:
        yield f"## Shortest failures of {plain(report.runtime)}"
    for case in shortest.values():
        story = "\n".join([case.name, *case.timeline])
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", story))])
        yield f"{fence}text\n{story}\n{fence}"
