"""`safepoint verify`, run in full."""

import json
import subprocess
import sys
from collections import deque
from dataclasses import replace
from pathlib import Path

import coverage
import pytest
from click.testing import CliRunner

from safepoint._cli import cli
from safepoint._verify import registry
from safepoint._verify.explorer import walk
from safepoint._verify.variants import applied
from safepoint.machines import _old_turn as turn
from safepoint.machines import tree


def verify(*arguments):
    return CliRunner().invoke(cli, ["verify", *arguments], catch_exceptions=False)


@pytest.fixture
def only_latch(monkeypatch):
    subject = registry.subject("latch")
    monkeypatch.setattr(registry, "subjects", lambda: [subject])
    return subject


@pytest.mark.timeout(600)
def test_every_model_holds():
    result = verify("--json")
    assert result.exit_code == 0, result.stderr
    models = json.loads(result.stdout)["models"]
    assert sorted(model.pop("name") for model in models) == registry.names()
    for model in models:
        assert model.pop("violations") == 0
        assert list(model) == ["states", "transitions", "invariants"]
        assert min(model.values()) > 0


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("module", "compositions"),
    [(turn, ["runner", "questions", "steering", "rounds", "hooks"]), (tree, ["tree", "hooks"])],
    ids=["turn", "tree"],
)
def test_the_compositions_take_every_branch(module, compositions, tmp_path):
    """But for a refusal, which is a violation when it is reached."""
    tracer = coverage.Coverage(None, branch=True, include=[module.__file__], config_file=False)
    with tracer.collect():
        for name in compositions:
            deque(walk(registry.subject(name).model(False)), maxlen=0)
    tracer.json_report([module.__file__], outfile=str(tmp_path / "report.json"))
    (report,) = json.loads((tmp_path / "report.json").read_text())["files"].values()
    lines = ["", *Path(module.__file__).read_text().splitlines()]
    functions = [found for name, found in report["functions"].items() if name]
    missed = [line for found in functions for line in found["missing_lines"]]
    missed += [abs(to) for found in functions for _, to in found["missing_branches"]]
    assert functions
    assert [
        (n, lines[n]) for n in sorted(set(missed)) if "raise IllegalEvent" not in lines[n]
    ] == []


@pytest.mark.timeout(600)
def test_every_variant_is_caught_with_a_transcript():
    result = verify("--mutants", "--json")
    mutants = json.loads(result.stdout)["mutants"]
    assert [mutant["name"] for mutant in mutants if not mutant["caught"]] == []
    assert result.exit_code == 0
    assert len({mutant["name"] for mutant in mutants}) == sum(
        len(s.variants) for s in registry.subjects()
    )
    assert all(mutant["trace"][-1].startswith("violates ") for mutant in mutants)


def test_the_report_gives_bounds_and_counts(only_latch):
    head, bounds, summary = verify().stdout.splitlines()
    assert head.split()[:8] == [
        "ok",
        "latch",
        "20",
        "states",
        "42",
        "transitions",
        "6",
        "invariants",
    ]
    assert bounds.strip() == "bounds: 3 model calls"
    assert summary.endswith("all hold.")


def test_deep_widens_the_bounds(monkeypatch):
    monkeypatch.setattr(registry, "subjects", lambda: [registry.subject("interrupt")])
    assert json.loads(verify("--deep", "--json").stdout)["models"][0]["states"] == 2002


def test_a_faulty_machine_fails_with_its_transcript(only_latch):
    with applied(only_latch.variants[0]):
        text, as_json = verify(), verify("--json")
    assert (text.exit_code, as_json.exit_code) == (1, 1)
    assert json.loads(as_json.stdout)["models"][0]["violations"] == 1
    for output in (text.stdout, as_json.stderr):
        assert "3. Count  [in_flight=0]\n       violates every_call_is_tallied (S2)" in output


def test_a_variant_that_is_missed_fails(only_latch, monkeypatch):
    harmless = only_latch.variants[0]._replace(fault=lambda real, *arguments: real(*arguments))
    monkeypatch.setattr(registry, "subjects", lambda: [replace(only_latch, variants=[harmless])])
    result = verify("--mutants")
    assert result.exit_code == 1
    assert result.stdout == "MISSED latch.counting_stops_at_the_latch\n0 of 1 variants caught.\n"


def test_it_needs_no_development_dependency():
    script = (
        "import sys, safepoint._cli.commands.verify, safepoint._cli.commands.audit\n"
        "from safepoint._verify import registry\n"
        "registry.subjects()\n"
        "print(*{'crosshair', 'coverage', 'hypothesis', 'pytest', 'trio', 'z3'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"
