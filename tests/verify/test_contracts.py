"""CrossHair shows each machine's invariants inductive, and its word can be trusted."""

from dataclasses import replace
from enum import IntFlag

import pytest

from safepoint._verify import contracts, registry
from safepoint._verify.subject import Contracts
from safepoint.machines import latch

each_machine = pytest.mark.parametrize("subject", registry.machines(), ids=lambda found: found.name)


@pytest.mark.slow
@pytest.mark.timeout(900)
@each_machine
def test_each_contract_is_confirmed_over_all_paths(subject):
    verdicts = contracts.prove(subject)
    assert len(verdicts) >= len(subject.machine.events)
    assert [verdict for verdict in verdicts if not verdict.confirmed] == []


@pytest.mark.slow
@pytest.mark.timeout(900)
@each_machine
def test_no_contract_is_vacuous(subject):
    assert [verdict for verdict in contracts.witness(subject) if not verdict.refuted] == []


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("machine", "fault", "event"),
    [
        ("cancel", "latest_deadline_holds", "Request"),
        ("cancel", "later_request_replaces_the_mode", "Request"),
        ("cancel", "later_request_ends_recursion", "Request"),
        ("interrupt", "late_callback_reruns_the_others", "Register"),
        ("ownership", "old_token_still_writes", "Save"),
    ],
)
def test_a_bad_variant_is_refuted(machine, fault, event):
    subject = registry.subject(machine)
    (variant,) = (variant for variant in subject.variants if variant.name == fault)
    assert [verdict.refuted for verdict in contracts.prove(subject, variant, event)] == [True]


def test_only_the_word_confirmed_counts():
    output = (
        "/x/machine_contracts.py:3: info: Confirmed over all paths.\n"
        "/x/machine_contracts.py:13: info: Not confirmed.\n"
        "/x/machine_contracts.py:23: error: false when calling contract_3(0)\n"
    )
    spans = [(latch.Vote, range(start, start + 10)) for start in (0, 10, 20, 30)]
    verdicts = contracts.read_verdicts(output, "", spans)
    assert [verdict.confirmed for verdict in verdicts] == [True, False, False, False]
    assert [verdict.refuted for verdict in verdicts] == [False, False, True, False]


def test_a_flag_never_reaches_crosshair():
    class Bits(IntFlag):
        ONE = 1

    def flagged(bits: Bits):
        return latch.Vote()

    with pytest.raises(TypeError, match="bits must be an int, a bool or a plain Enum"):
        contracts.prove(replace(registry.subject("latch"), contracts=Contracts(events=[flagged])))
