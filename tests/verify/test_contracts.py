"""CrossHair shows each machine's invariants inductive, and its word can be trusted."""

import json
import sys
from enum import IntFlag
from types import SimpleNamespace
from typing import NamedTuple

import pytest
from click.testing import CliRunner

from safepoint._cli import cli
from safepoint._errors import MissingExtra
from safepoint._verify import proving, registry
from scripts import contracts

LATCH = proving.FOLDER / "latch.py"
FAULT = """
from safepoint._verify import registry, variants

(variant,) = (found for found in registry.subject("latch").variants if found.name == {!r})
fault = variants.applied(variant)
fault.__enter__()
"""


def verify(*arguments):
    return CliRunner().invoke(cli, ["verify", "--contracts", *arguments], catch_exceptions=False)


def test_the_committed_contracts_are_not_stale():
    committed = {path: path.read_text("utf-8") for path in proving.FOLDER.glob("[a-z]*.py")}
    assert committed == contracts.files(), "run: python scripts/contracts.py"


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_each_contract_is_confirmed_over_all_paths():
    result = verify("--json")
    rows = json.loads(result.stdout)["contracts"]
    assert [row for row in rows if not row["confirmed"]] == []
    assert result.exit_code == 0
    assert {row["name"] for row in rows} >= {
        f"{found.name}.on_{op}" for found in registry.machines() for op in found.machine.events
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "contract", "said"),
    [
        ("counting_stops_at_the_latch", "on_count", "false when calling"),
        ("call_is_not_reserved", "on_reserve", "false when calling"),
        ("late_end_is_an_error", "on_count", "IllegalEvent"),
    ],
)
def test_a_bad_variant_is_refuted(tmp_path, fault, contract, said):
    path = tmp_path / "faulty.py"
    path.write_text(LATCH.read_text("utf-8") + FAULT.format(fault))
    (verdict,) = (verdict for verdict in proving.prove(path) if not verdict.confirmed)
    assert verdict.contract == contract
    assert said in verdict.message


@pytest.mark.slow
def test_a_vacuous_contract_is_not_confirmed(tmp_path):
    path = tmp_path / "vacuous.py"
    path.write_text(LATCH.read_text("utf-8").replace("is_sound(before)", "before.calls is None"))
    assert {verdict.confirmed for verdict in proving.prove(path)} == {False}


@pytest.mark.slow
def test_a_field_that_may_be_none_is_tried_both_ways(tmp_path):
    faults = ["event.expected is None", "event.expected is schedule.Phase.SENT"]
    faults += ["before.wake is None", "before.wake == 12345"]
    head = "def fault_{}(before: schedule.State, event: schedule.Resume) -> bool:"
    functions = [
        f'{head.format(number)}\n    """post: not __return__"""\n    return {fault}\n'
        for number, fault in enumerate(faults)
    ]
    path = tmp_path / "optional.py"
    path.write_text("\n".join(["from safepoint.machines import schedule", *functions]))
    verdicts = proving.prove(path)
    assert ["false when calling" in verdict.message for verdict in verdicts] == [True] * 4


def test_only_the_word_confirmed_counts():
    first, second, third, _ = (lines[2] for lines in proving.contracts_in(LATCH).values())
    output = (
        f"{LATCH}:{first}: info: Confirmed over all paths.\n"
        f"{LATCH}:{second}: info: Not confirmed.\n"
        f"{LATCH}:{third}: error: false when calling on_vote(0)\n"
    )
    confirmed = [verdict.confirmed for verdict in proving.read_verdicts(LATCH, output)]
    assert confirmed == [True, False, False, False]


def test_the_command_fails_on_a_contract_that_is_not_confirmed(monkeypatch):
    verdicts = [
        proving.Verdict("on_count", True, "Confirmed over all paths."),
        proving.Verdict("on_vote", False, "Not confirmed."),
    ]
    monkeypatch.setattr(registry, "subjects", lambda: [registry.subject("latch")])
    monkeypatch.setattr(proving, "prove", lambda path: verdicts)
    result = verify()
    assert result.exit_code == 1
    assert result.stdout.splitlines() == [
        "FAILED latch      1 of 2 contracts confirmed",
        "       on_vote: Not confirmed.",
        "1 of 2 contracts confirmed.",
    ]


def test_without_crosshair_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "crosshair", None)
    with pytest.raises(MissingExtra, match=r"safepoint\[contracts\]"):
        next(proving.prove_all(["latch"]))


@pytest.mark.parametrize("other", ["--deep", "--mutants", "--all"])
def test_contracts_are_checked_by_themselves(other):
    assert verify(other).exit_code == 2


def test_a_flag_never_reaches_crosshair():
    class Bits(IntFlag):
        ONE = 1

    class State(NamedTuple):
        bits: Bits = Bits.ONE

    with pytest.raises(TypeError, match="bits must be an int, a bool or a plain Enum"):
        contracts.source(SimpleNamespace(initial=State(), events={}))
