"""Each machine's own invariants catch its mutants, and the measure of that can fail."""

import pytest

from safepoint._verify import registry
from safepoint.machines import latch
from scripts.mutation_invariants import Verdict, explained, measure


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("subject", registry.machines(), ids=lambda found: found.name)
def test_the_invariants_alone_catch_all_but_the_explained_mutants(subject):
    verdicts = measure(subject)
    survivors = verdicts[Verdict.SURVIVED]
    assert set(survivors) == set(explained().get(subject.name, {}))
    assert len(verdicts[Verdict.CAUGHT]) >= 19 * max(len(survivors), 1)


@pytest.mark.parametrize(
    ("missing", "survivor"),
    [
        (latch.every_call_is_tallied, "tally: (Effect.TALLY,) -> ()"),
        (latch.only_the_latch_holds_a_call_back, "has_call_in_flight: 0 -> 1"),
        (latch.only_the_latch_holds_a_call_back, "latched -vote-> latched: removed"),
        (latch.reports_its_state, "observe: state.calls -> state.in_flight"),
    ],
)
def test_a_missing_invariant_leaves_a_survivor(monkeypatch, missing, survivor):
    subject = registry.subject("latch")
    assert survivor in measure(subject)[Verdict.CAUGHT]
    kept = tuple(found for found in latch.MACHINE.properties if found.holds is not missing)
    monkeypatch.setattr(latch.MACHINE, "properties", kept)
    if latch.MACHINE.legality not in kept:
        monkeypatch.setattr(latch.MACHINE, "legality", None)
    assert survivor in measure(subject)[Verdict.SURVIVED]
