"""`safepoint verify`: its reports, its options and its known-bad variants."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
from click.testing import CliRunner

from safepoint._cli import cli
from safepoint._verify import explorer, registry
from safepoint._verify.variants import Variant, applied
from safepoint.machines import latch


def verify(*arguments):
    return CliRunner().invoke(cli, ["verify", *arguments], catch_exceptions=False)


@pytest.fixture
def only_latch(monkeypatch):
    subject = registry.subject("latch")
    monkeypatch.setattr(registry, "subjects", lambda: [subject])
    return subject


@pytest.mark.parametrize("name", ["cancel", "call", "tools"])
def test_a_central_model_holds(name):
    result = verify("--only", name)
    assert result.exit_code == 0, result.output
    assert result.stdout.split()[:2] == ["ok", name]


@pytest.mark.slow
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


def test_only_checks_the_named_models():
    models = json.loads(verify("--only", "latch", "--only", "plan", "--json").stdout)["models"]
    assert [model["name"] for model in models] == ["latch", "plan"]
    refused = verify("--only", "lach")
    assert refused.exit_code == 2
    assert "latch" in refused.stderr


def test_one_job_keeps_all_in_this_process():
    with applied(registry.subject("latch").variants[0]):
        assert verify("--only", "latch", "--only", "plan", "--jobs", "1").exit_code == 1
        assert verify("--only", "latch", "--only", "plan", "--jobs", "2").exit_code == 0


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


def test_a_variant_that_makes_the_search_endless_is_missed(only_latch, monkeypatch):
    def never_stops_counting(real, state, event):
        after, effects = real(state, event)
        return after._replace(calls=state.calls - 1), effects

    endless = Variant("endless", latch.step, never_stops_counting, explorer.DEADLOCK, "")
    monkeypatch.setattr(registry, "subjects", lambda: [replace(only_latch, variants=[endless])])
    monkeypatch.setattr(explorer, "MOST_STATES", 1000)
    result = verify("--mutants")
    assert result.exit_code == 1
    assert result.stdout.startswith("MISSED latch.endless\n       the search gave up at its bound")


def test_a_model_past_the_bound_fails_and_deep_has_a_bound_of_its_own(monkeypatch):
    monkeypatch.setattr(explorer, "MOST_STATES", 5)
    result = verify("--only", "plan")
    assert result.exit_code == 1
    assert "gave up at its bound of 5 states" in result.stdout
    assert verify("--only", "plan", "--deep").exit_code == 0


def test_it_needs_no_development_dependency():
    script = (
        "import sys, safepoint._cli.commands.verify, safepoint._cli.commands.audit\n"
        "from safepoint._verify import registry\n"
        "registry.subjects()\n"
        "print(*{'crosshair', 'coverage', 'hypothesis', 'pytest', 'trio', 'z3'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"
