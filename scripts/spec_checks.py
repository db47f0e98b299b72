"""Gathers, for each rule, the checks that hold it."""

import ast
import inspect
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from safepoint._conformance.checks import CHOICES, SAFETY
from safepoint._verify import auditor, registry
from safepoint._verify.explorer import name_of
from scripts import spec_sources as sources
from scripts.spec_sources import MODELS, ROOT, SPEC, link, markdown_table

INVARIANT, VARIANT, CLAIM, CONFORMANCE, TEST = KINDS = (
    "Invariants",
    "Known-bad variants",
    "Promela claims",
    "Conformance",
    "Tests",
)


class Check(NamedTuple):
    rule: str
    kind: str
    place: str  # a machine, a model or a test file
    name: str


def mapping() -> dict[str, Any]:
    return tomllib.loads((SPEC / "checks.toml").read_text("utf-8"))


def tests_in(source: str) -> dict[str, list[str]]:
    """Each test function of a file, with the rules in its `rule` markers and the file's."""
    module = ast.parse(source)
    values = {
        ast.unparse(node.targets[0]): node.value
        for node in module.body
        if isinstance(node, ast.Assign)
    }
    for_all = [values["pytestmark"]] if "pytestmark" in values else []
    return {
        node.name: list(_marked([*for_all, *node.decorator_list], values))
        for node in ast.walk(module)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        and node.name.startswith("test_")
    }


def _marked(markers: list[ast.expr], values: dict[str, ast.expr]) -> Iterator[str]:
    """The files are not run, so an id is spelt out in the marker, or in a constant at the top."""
    for node in (node for marker in markers for node in ast.walk(marker)):
        if isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] == "rule":
            for given in node.args:
                if isinstance(given, ast.Starred):
                    yield from ast.literal_eval(values[ast.unparse(given.value)])
                else:
                    yield ast.literal_eval(given)


def _named_tests() -> Iterator[Check]:
    for path, tests in mapping()["tests"].items():
        for name, rules in tests.items():
            yield from (Check(rule, TEST, path, name) for rule in rules)


def missing_tests() -> list[str]:
    """Those that checks.toml names, and that do not exist."""
    named = {(check.place, check.name) for check in _named_tests()}
    return sorted(f"{path}::{name}" for path, name in named if name not in _tests_at(ROOT / path))


@cache
def _tests_at(path: Path) -> dict[str, list[str]]:
    return tests_in(path.read_text("utf-8")) if path.exists() else {}


def _of_the_explorer() -> Iterator[Check]:
    seen = set()  # compositions share properties
    for subject in registry.subjects():
        claims = sources.properties(subject.name)
        rules = {name_of(claim): claim.rule for claim in claims}
        for claim in claims:
            if inspect.unwrap(claim[1]) not in seen:
                seen.add(inspect.unwrap(claim[1]))
                place = claim[1].__module__.split(".")
                name = "engine" if "engine" in place else subject.name
                yield Check(claim.rule, INVARIANT, name, name_of(claim))
        for variant in subject.variants:
            for rule in sorted({variant.fix, rules.get(variant.breaks, "")} - {""}):
                yield Check(rule, VARIANT, subject.name, variant.name)


def checks() -> list[Check]:
    found = list(_of_the_explorer())
    for model in sorted(path.stem for path in MODELS.glob("*.pml")):
        found += [Check(claim.rule, CLAIM, model, claim.name) for claim in sources.claims(model)]
    found += [Check(id.split(".")[0], CONFORMANCE, "", id) for id in SAFETY | CHOICES]
    for path in sorted((ROOT / "tests").rglob("test_*.py")):
        if "rule(" not in path.read_text("utf-8"):  # parsing every file would take seconds
            continue
        place = path.relative_to(ROOT).as_posix()
        for name, rules in _tests_at(path).items():
            found += [Check(rule, TEST, place, name) for rule in rules]
    return list(dict.fromkeys([*found, *_named_tests()]))


def unchecked(found: list[Check]) -> set[str]:
    """The rules with no check. A variant is none: it checks a check."""
    return set(sources.rules()) - {check.rule for check in found if check.kind != VARIANT}


def table(_: str) -> str:
    found, unbuilt = checks(), mapping()["not_yet_built"]
    rows = []
    for rule, title in sources.rules().items():
        label = f"{link(rule)} {title}" + (" (**not yet built**)" if rule in unbuilt else "")
        its = [check for check in found if check.rule == rule]
        rows.append([label, *(_cell([c for c in its if c.kind == kind]) for kind in KINDS)])
    return markdown_table(("Rule", *KINDS), rows)


def audit_table(kind: str) -> str:
    """The auditor's checks that give "failures", or those that give "warnings"."""
    rows = [
        (
            link(check.rule) if check.rule in sources.rules() else check.rule,
            f"`{check.name}`",
            check.demand,
        )
        for check in auditor.Check
        if check.warns == (kind == "warnings")
    ]
    return markdown_table(("Rule", "Check", "Demands"), rows)


def _cell(found: list[Check]) -> str:
    names = defaultdict(list)
    for check in found:
        names[check.place].append(f"`{check.name.removeprefix('test_')}`")
    return "<br>".join(_label(place) + ", ".join(its) for place, its in names.items())


def _label(place: str) -> str:
    if place.endswith(".py"):
        return f"[{place.removeprefix('tests/')}](../{place}): "
    return f"{place}: " if place else ""
