"""The specification is complete, and agrees with the declarations that it is generated from."""

import json
import re

import pytest
from jsonschema import Draft202012Validator

from safepoint._verify import registry
from safepoint.machines import latch
from scripts import spec, spec_checks, spec_regions
from scripts.spec_sources import MODELS, ROOT, SPEC, claims, rules

MACHINES = [subject.name for subject in registry.machines()]
PAGES = [*sorted(SPEC.rglob("*.md")), MODELS / "README.md", ROOT / "docs" / "guarantees.md"]


def test_nothing_generated_is_stale():
    stale = [str(path.relative_to(ROOT)) for path in spec.stale()]
    assert not stale, "run: python scripts/spec.py"


@pytest.mark.parametrize("part", ["edges", "properties"])
def test_a_changed_declaration_makes_its_page_stale(monkeypatch, part):
    page = spec.filled((SPEC / "latch.md").read_text("utf-8"))
    monkeypatch.setattr(latch.MACHINE, part, getattr(latch.MACHINE, part)[1:])
    assert spec.filled(page) != page


@pytest.mark.parametrize("name", MACHINES)
def test_every_machine_has_a_whole_page(name):
    page = (SPEC / f"{name}.md").read_text("utf-8")
    regions = {(found[2], found[3]) for found in spec.REGION.finditer(page)}
    assert regions == {(kind, name) for kind in spec_regions.KINDS}
    for heading in ("State", "Events", "Liveness", "Assumed of the environment", "Not promised"):
        assert f"\n## {heading}\n" in page
    assert f"({name}.md)" in (SPEC / "README.md").read_text("utf-8")


@pytest.mark.parametrize("name", [*MACHINES, "tree"])
def test_every_machine_has_a_model_with_safety_and_liveness_claims(name):
    assert {bool(claim.formula) for claim in claims(name)} == {False, True}


def test_every_rule_has_a_check_or_is_listed_as_not_yet_built():
    unbuilt = set(spec_checks.mapping()["not_yet_built"])
    assert unbuilt <= set(rules())
    assert spec_checks.unchecked(spec_checks.checks()) - unbuilt == set()


def test_a_rule_with_nothing_but_variants_is_unchecked():
    kept = [c for c in spec_checks.checks() if c.rule != "C6" or c.kind == spec_checks.VARIANT]
    assert "C6" in spec_checks.unchecked(kept)


def test_every_heading_in_the_rules_is_read_and_every_check_names_one():
    assert len(rules()) == (SPEC / "rules.md").read_text("utf-8").count("\n### ")
    assert [check for check in spec_checks.checks() if check.rule not in rules()] == []


def test_every_named_test_exists():
    assert spec_checks.missing_tests() == []


def test_a_named_test_that_is_gone_is_reported(monkeypatch):
    tests = {"tests/spec/test_pages.py": {"test_gone": ["C1"], "test_every_named_test_exists": []}}
    monkeypatch.setattr(spec_checks, "mapping", lambda: {"tests": tests})
    assert spec_checks.missing_tests() == ["tests/spec/test_pages.py::test_gone"]


def test_markers_are_read_from_functions_and_from_the_file():
    source = """
pytestmark = [pytest.mark.anyio, pytest.mark.rule("K1")]
MORE = ("H2",)
@rule("H1", *MORE)
async def test_one(): ...
@pytest.mark.parametrize("n", [1])
def test_two(n): ...
@rule("C1")
def helper(): ...
"""
    assert spec_checks.tests_in(source) == {"test_one": ["K1", "H1", "H2"], "test_two": ["K1"]}


@pytest.mark.parametrize("path", spec.schemas(), ids=lambda path: path.name)
def test_schemas_are_valid(path):
    Draft202012Validator.check_schema(json.loads(path.read_text("utf-8")))


def test_links_lead_somewhere():
    anchors = {}
    for page in PAGES:
        headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
        anchors[page] = {
            re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings
        }
    dead = set()
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
            target = (page.parent / file).resolve() if file else page
            if not target.exists() or (anchor and anchor not in anchors.get(target, {anchor})):
                dead.add(f"{page.name}: {file}#{anchor}")
    assert not dead
