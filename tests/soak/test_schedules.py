from itertools import chain

import pytest

from safepoint._verify.simulator import search
from safepoint._verify.simulator.scenarios import SCENARIOS
from safepoint._verify.simulator.simulation import LOOPS
from tests.soak.crew import SCALE
from tests.support.scenarios import LONG

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600), pytest.mark.parametrize("loop", LOOPS)]

FIRST_SEED = 1000  # past those of tests/simulator
SHARE = SCALE if SCALE >= 1 else SCALE / 2 / len(LOOPS)
SWEPT, SWEPT_OF_LONG = (SHARE, SHARE) if SCALE >= 1 else (SHARE / 3, SHARE / 5)


def play(schedules, counts):
    tally = search.play(schedules)
    counts.update({"schedules": tally.schedules, "faults struck": tally.struck.total()})
    assert not tally.failures, str(tally)
    return tally


def test_seeded_schedules_of_several_faults(counts, loop):
    seeds = range(FIRST_SEED, FIRST_SEED + max(1, round(10_000 * SHARE)))
    tally = play((search.seeded(seed, loop) for seed in seeds), counts)
    assert tally.struck.total() > tally.schedules


def test_each_fault_at_every_place(counts, loop):
    shares = {name: SWEPT_OF_LONG if name in LONG else SWEPT for name in SCENARIOS}
    sweeps = (search.sweep(name, loop, share=share) for name, share in shares.items())
    tally = play(chain.from_iterable(sweeps), counts)
    assert tally.struck.total() > tally.schedules / 2
