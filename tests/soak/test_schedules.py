import pytest

from safepoint._verify.simulator import search
from safepoint._verify.simulator.scenarios import SCENARIOS
from tests.soak.crew import SCALE, scaled

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

FIRST_SEED = 1000  # past those of tests/simulator


def play(schedules, counts):
    tally = search.play(schedules)
    counts.update({"schedules": tally.schedules, "faults struck": tally.struck.total()})
    assert not tally.failures, str(tally)
    return tally


def test_seeded_schedules_of_several_faults(counts):
    tally = play(map(search.seeded, range(FIRST_SEED, FIRST_SEED + scaled(10_000))), counts)
    assert tally.struck.total() > tally.schedules


def test_each_fault_at_every_place(counts):
    tally = play((one for name in SCENARIOS for one in search.sweep(name, share=SCALE)), counts)
    assert tally.struck.total() > tally.schedules / 2
