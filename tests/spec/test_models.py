"""Spin checks each model in models/, and its edges must be the shipped machine's."""

from functools import cache

import pytest

from safepoint._verify import registry
from safepoint._verify.explorer import name_of, walk
from safepoint._verify.variants import applied
from safepoint.machines._chart import Observation
from scripts.spec_sources import MODELS, claims
from tests.support.spin import Verifier, edge_text, printed_edges, require_spin, source_of

pytestmark = [pytest.mark.service, pytest.mark.slow]

MACHINES = [subject.name for subject in registry.machines()]
ALL_MODELS = sorted(path.stem for path in MODELS.glob("*.pml"))
LIVENESS = [(name, claim.name) for name in ALL_MODELS for claim in claims(name) if claim.formula]

# For each liveness claim, a text of its model and a fault to put in its place.
BREAKS = {
    "a_deadline_is_kept": ("time >= deadline", "time > deadline"),
    "no_callback_is_left_waiting": ("WHEN(sent, fire(registered - 1))", "skip"),
    "every_call_gets_its_result": ("FINISH, 0, phase = DONE", "FINISH, 0, phase = WAITING"),
    "every_activation_ends": ("0, status = FINALIZING", "0, skip"),
    "an_answered_plan_stops_waiting": ("phase = DESIGNING; ", ""),
    "the_parent_wakes": ("time >= lease", "time > lease"),
    "the_tally_catches_up": ("tallied++", "WHEN(!latched, tallied++)"),
    "a_letter_stops_waiting": ("leave(DELIVERED); deliveries++", "deliveries = 1"),
    "a_control_letter_goes_with_its_owner": ("WHEN(control, leave(WITHDRAWN))", "skip"),
    "a_dead_owner_loses_its_lock": ("WHEN(phase == LOCKED, disown())", "skip"),
    "a_lease_runs_out": ("time >= expires", "time > expires"),
    "a_sent_run_is_opened": ("WHEN(phase != UNSERVED || serves, go(DUE))", "skip"),
    "a_running_loop_ends": (":: IS_OPEN -> rounds++;", ":: IS_OPEN ->"),
    "every_batch_closes": ("false; unsettled--;", "false;"),
    "a_recorded_end_is_reached": ("has_end -> phase = ENDED", "has_end -> skip"),
    "a_wanted_write_is_offered": ("awaited -> offer()", "awaited -> phase = DUE"),
    "a_deadline_ends_the_root": ("grace_over[n] = true; pass_down(TEAR_DOWN)", "skip"),
    "recursion_reaches_every_child": ("life[n] == ENDED -> pass_down(m)", "life[n] == ENDED"),
}

# Variants whose fault is in a field that `observe` hides. The explorer's invariants catch them.
UNOBSERVABLE = {
    "next_lock_inherits_the_expiry",
    "cut_attempt_has_an_outcome",
    "charge_keeps_the_revision",
}


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    require_spin()

    @cache
    def build(source, for_safety):
        return Verifier(source, tmp_path_factory.mktemp("spin"), for_safety=for_safety)

    return build


@pytest.fixture(scope="module")
def search(build):
    @cache
    def search(name):
        output, violation = build(source_of(name), True).search()
        return printed_edges(output), violation

    return search


def broken(name, text, fault):
    source = source_of(name)
    assert source.count(text) == 1, f"{name}.pml must hold {text!r} once"
    return source.replace(text, fault)


@pytest.mark.parametrize("name", ALL_MODELS)
def test_safety_claims_hold_and_nothing_deadlocks(search, name):
    assert search(name)[1] is None


@pytest.mark.parametrize(("name", "claim"), LIVENESS)
def test_liveness_claim_holds(build, name, claim):
    assert build(source_of(name), False).violation_of(claim) is None


@pytest.mark.parametrize("name", MACHINES)
def test_spin_and_the_explorer_find_the_same_edges(search, name):
    of_spin = search(name)[0]
    of_code = {edge_text(*edge) for edge in registry.edges(name)}
    assert of_code
    only = {"in the model": sorted(of_spin - of_code), "in the code": sorted(of_code - of_spin)}
    assert not {side: edges[:10] for side, edges in only.items() if edges}


@pytest.mark.parametrize("name", MACHINES)
def test_known_bad_variants_have_other_edges(search, name):
    subject, of_spin = registry.subject(name), search(name)[0]

    def agrees(variant):
        seen = set()
        with applied(variant):
            for before, event, after, effects in walk(subject.model(False)):
                edge = edge_text(subject.observe(before), event, effects, subject.observe(after))
                if edge not in of_spin:
                    return False
                seen.add(edge)
        return seen == of_spin

    of_observers = {name_of(p) for p in subject.machine.properties if isinstance(p, Observation)}
    variants = [
        variant
        for variant in subject.variants
        if variant.name not in UNOBSERVABLE and variant.breaks not in of_observers
    ]
    assert variants
    assert [variant.name for variant in variants if agrees(variant)] == []


@pytest.mark.parametrize(("name", "claim"), LIVENESS)
def test_a_broken_model_violates_its_liveness_claim(build, name, claim):
    violation = build(broken(name, *BREAKS[claim]), False).violation_of(claim)
    assert violation is not None and "acceptance cycle" in violation


def test_a_broken_model_violates_a_safety_claim(build):
    source = broken("call", ":: !doubt || cleared -> a = false", ":: a = false")
    assert "assertion violated" in build(source, True).search()[1]
