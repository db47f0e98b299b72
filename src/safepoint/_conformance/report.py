"""The result of a whole run, and its forms for the terminal and for JUnit. `--json` prints it."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal
from xml.etree import ElementTree

from pydantic import BaseModel

from safepoint._conformance.checks import Finding
from safepoint._conformance.harness import Outcome, Verdict
from safepoint._conformance.known import KnownFailing
from safepoint._conformance.log import Log, Received, Shown
from safepoint._conformance.protocol import Api, Ready
from safepoint._text import visible

_TIMELINE_LINES = 24
_GROUP_NAMES = 5


class Breach(BaseModel):
    check: str
    message: str


class CaseReport(BaseModel):
    name: str
    verdict: Verdict
    reason: str | None
    fault: Literal["driver", "harness"] | None
    known_failing: bool
    failures: list[Breach]
    differences: list[Breach]
    timeline: list[str]
    rerun: str

    @property
    def problem(self) -> str | None:
        """Why this case fails the run, if it does."""
        if self.verdict is Verdict.FAIL and not self.known_failing:
            return "; ".join(f"{breach.check}: {breach.message}" for breach in self.failures)
        if self.verdict is Verdict.PASS and self.known_failing:
            return "It is listed as a known failure, and now passes. Take it off the list."
        if self.verdict is Verdict.INCONCLUSIVE:
            return f"A fault of the {self.fault}: {self.reason}" if self.fault else self.reason
        return None


class Report(BaseModel):
    protocol: int
    runtime: str
    version: str
    features: list[str]
    promises: list[str]
    api: Api | None
    retries: bool
    """Whether the driver declared wordings, so that the model could retry."""
    seed: int | None
    cases: list[CaseReport]

    def count(self, verdict: Verdict) -> int:
        return sum(case.verdict is verdict for case in self.cases)

    @property
    def tested_nothing(self) -> bool:
        return self.count(Verdict.UNSUPPORTED) == len(self.cases)


def make_report(
    ready: Ready,
    outcomes: Sequence[Outcome],
    command: Sequence[str],
    known_failing: KnownFailing,
    *,
    api: Api | None = None,
    seed: int | None = None,
) -> Report:
    outdated = known_failing.outdated({o.case.name: o.verdict for o in outcomes})
    program = ["safepoint", "conform", *(["--api", api] if api else [])]

    def breaches(findings: Sequence[Finding]) -> list[Breach]:
        return [Breach(check=finding.check, message=finding.message) for finding in findings]

    cases = [
        CaseReport(
            name=outcome.case.name,
            verdict=outcome.verdict,
            reason=outcome.reason,
            fault=outcome.fault,
            known_failing=outcome.case.name
            in (outdated if outcome.verdict is Verdict.PASS else known_failing),
            failures=breaches(outcome.failures),
            differences=breaches(outcome.differences),
            timeline=timeline(outcome.log, outcome.failures or outcome.differences)
            if outcome.verdict is not Verdict.PASS or outcome.differences
            else [],
            rerun=shlex.join([*program, "--case", outcome.case.name, "--", *command]),
        )
        for outcome in outcomes
    ]
    about = ready.model_dump(include={"protocol", "runtime", "version", "features", "promises"})
    retries = bool(ready.not_run or ready.outcome_unknown)
    return Report(**about, api=api, retries=retries, seed=seed, cases=cases)


def timeline(log: Log, findings: Sequence[Finding]) -> list[str]:
    """The story up to the last offending line. Each such line is marked with `>`."""
    offending = {finding.line for finding in findings}
    told = [
        line
        for line, entry in enumerate(log[: max(offending, default=len(log)) + 1])
        if not isinstance(entry, Received)
        and (not isinstance(entry, Shown) or any(entry.marker in f.message for f in findings))
    ]
    # A long story keeps what led up to the first offence, which the later ones often follow from.
    lead_up = [line for line in told if line <= min(offending, default=len(log))]
    kept = offending.union(told if len(told) <= _TIMELINE_LINES else lead_up[-_TIMELINE_LINES:])
    lines: list[str] = []
    for line in told:
        if line in kept:
            lines.append(f"{'>' if line in offending else ' '} {log[line].by}  {log[line]}")
            lines += [f"     ^ {f.check}: {f.message}" for f in findings if f.line == line]
        elif lines[-1:] != ["  …"]:
            lines.append("  …")
    return [one_line(line) for line in lines]


def transcript(outcome: Outcome) -> str:
    """All that happened in a case, with each request as it came."""
    lines = [f"{outcome.verdict.upper()} {outcome.case.name}"]
    for line, entry in enumerate(outcome.log):
        lines.append(f"    {entry.by}  {entry}")
        findings = (f for f in [*outcome.failures, *outcome.differences] if f.line == line)
        lines += [f"       ^ {finding.check}: {finding.message}" for finding in findings]
    return "\n".join(map(one_line, lines))


def story(case: CaseReport) -> str:
    """Why a case fails the run, for a test runner to show."""
    lines = [case.problem or "", *case.timeline, f"Rerun: {case.rerun}"]
    return "\n".join(map(one_line, lines))


def one_line(text: str) -> str:
    """A runtime's words, unable to forge a line, steer a terminal or break an XML parser."""
    escaped = {ord(c): ascii(c)[1:-1] for c in "\n\u2028\u2029\ufffe\uffff"}
    return visible(text).translate(escaped)


def as_text(report: Report) -> str:
    return "\n".join(map(one_line, [*_problems(report), *_summary(report)]))


def _problems(report: Report) -> Iterator[str]:
    plain: dict[str, list[str]] = {}
    for case in report.cases:
        if case.problem and (case.failures or case.timeline) and case.verdict is not Verdict.PASS:
            yield f"{case.verdict.upper()} {case.name}"
            if not case.failures:
                yield f"  {case.problem}"
            yield from (f"  {line}" for line in case.timeline)
            yield f"  Rerun: {case.rerun}"
            yield ""
        elif case.problem:
            plain.setdefault(case.problem, []).append(case.name)
    for problem, names in plain.items():
        shown = names if "known failure" in problem else names[:_GROUP_NAMES]
        yield from shown
        if len(names) > len(shown):
            yield f"and {len(names) - len(shown)} more"
        yield f"  {problem}"
        yield ""


def _summary(report: Report) -> Iterator[str]:
    tallies = {
        "Failed checks": [b.check for case in report.cases for b in case.failures],
        "Differs from safepoint's choices, which is no failure": [
            breach.check for case in report.cases for breach in case.differences
        ],
        "Unsupported": [
            f"needs {need}"
            for case in report.cases
            if case.verdict is Verdict.UNSUPPORTED
            for need in (case.reason or "").removeprefix("needs ").split(", ")
        ],
    }
    for title, tally in tallies.items():
        if tally:
            yield f"{title}:"
            yield from (f"  {count:4}  {what}" for what, count in Counter(tally).most_common())
    counts = ", ".join(f"{report.count(verdict)} {verdict}" for verdict in Verdict)
    known = sum(case.known_failing and case.verdict is Verdict.FAIL for case in report.cases)
    yield f"{report.runtime} {report.version}: {counts}" + (
        f" ({known} of the failures are known)" if known else ""
    )
    if report.seed is not None:
        yield f"Replay this search with --seed {report.seed}"


def as_junit(report: Report) -> str:
    runtime = one_line(report.runtime)
    suite = ElementTree.Element("testsuite", name=f"safepoint conform: {runtime}")
    for case in report.cases:
        element = ElementTree.SubElement(suite, "testcase", classname=runtime, name=case.name)
        if case.problem:
            tag = "error" if case.verdict is Verdict.INCONCLUSIVE else "failure"
            detail = ElementTree.SubElement(element, tag, message=one_line(case.problem))
            detail.text = story(case)
        elif case.verdict is not Verdict.PASS:
            ElementTree.SubElement(element, "skipped", message=case.reason or "a known failure")
    suite.set("tests", str(len(report.cases)))
    for attribute, tag in [("failures", "failure"), ("errors", "error"), ("skipped", "skipped")]:
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"
