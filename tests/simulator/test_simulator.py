import os
import shlex
import subprocess
import sys

import pytest
from click.testing import CliRunner

from safepoint._verify.simulator import search
from safepoint._verify.simulator.__main__ import main
from safepoint._verify.simulator.planted import PLANTED
from safepoint._verify.simulator.scenarios import SCENARIOS
from safepoint._verify.simulator.simulation import LOOPS, Fault, Schedule, simulate
from tests.support.scenarios import LONG

RULES = ("C11", "C12", "H1", "H2", "H3", "H4", "H5", "H9", "Q1", "Q4", "K1", "O2", "T6")
RULES += ("H10", "H11", "H12", "H13", "K8")
FOUND_LATE = ("retries_after_a_cancel", "forgets_a_cut_step", "lets_steering_go")  # in their sweeps

# For the longer tests: `make test` runs them on trio alone.
asyncio_only_in_ci = pytest.mark.parametrize(
    "loop", ["trio", pytest.param("asyncio", marks=pytest.mark.slow)]
)


@pytest.fixture(params=LOOPS)
def loop(request):
    return request.param


@pytest.mark.rule(*RULES)
@asyncio_only_in_ci
def test_every_fault_at_every_place_of_a_run_with_one_call(loop):
    tally = search.play(search.sweep("single", loop))
    assert not tally.failures, str(tally)
    assert set(tally.struck) == set(search.kinds_for("single", loop)) - {"withdraw"}


@pytest.mark.rule(*RULES)
@pytest.mark.rule("E1", "E2", "E3", "E4", "D1", "D2", "D3", "M1", "M2", "M3")
@pytest.mark.parametrize("scenario", [name for name in SCENARIOS if name != "single"])
def test_a_sample_of_the_sweep(scenario):
    """tests/soak takes a larger one, on both loops."""
    tally = search.play(search.sweep(scenario, "trio", share=0.002 if scenario in LONG else 0.006))
    assert tally.struck
    assert not tally.failures, str(tally)


@pytest.mark.rule(*RULES)
@pytest.mark.slow
def test_several_faults_together(loop):
    unstruck = {kind for name in SCENARIOS for kind in search.kinds_for(name, loop)}
    for seed in range(600):
        report = simulate(search.seeded(seed, loop))
        assert not report.violations, report.failure()
        unstruck -= set(+report.struck)
        if seed >= 100 and not unstruck:
            break
    assert not unstruck


@pytest.mark.parametrize(
    ("scenario", "first", "second"),
    [
        pytest.param("single", "steer-heard-late", "set-state", id="the end is declined"),
        pytest.param("model-loop", "steer-heard-late", "stop-loop", id="a stop as it is declined"),
        pytest.param("single", "set-state", "write-fails", id="the host's save fails"),
    ],
)
@asyncio_only_in_ci
def test_two_faults_close_together(scenario, first, second, loop):
    tally = search.play(search.pairs(scenario, loop, first, second))
    assert set(tally.struck) == {first, second}
    assert not tally.failures, str(tally)


def test_asyncio_cancels_the_host_at_every_step():
    tally = search.play(search.sweep("single", "asyncio", ["cancel-task-natively"]))
    assert tally.struck["cancel-task-natively"] > 20
    assert not tally.failures, str(tally)


@pytest.mark.rule("K8")
def test_a_dropped_change_to_data_is_reported_even_after_another_error(loop):
    tally = search.play(search.sweep("counter", loop, ["write-fails", "write-unconfirmed"]))
    assert not tally.failures, str(tally)


@pytest.mark.rule("T3")
def test_a_cancel_after_steering_has_cut_a_child():
    cut = Fault("steer-interrupt", 24)
    tally = search.play(Schedule("nested", 0, (cut, Fault("cancel", n))) for n in range(25, 50))
    assert not tally.failures, str(tally)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name in FOUND_LATE)) for name in PLANTED],
)
@asyncio_only_in_ci
def test_a_planted_fault_is_caught(name, loop):
    report = PLANTED[name].find(loop)
    assert report is not None
    assert not simulate(report.schedule).violations


def test_a_failure_prints_the_command_that_replays_it(loop):
    planted = PLANTED["starts_a_tool_before_saving"]
    report = planted.find(loop)
    command = shlex.split(report.failure().partition("run: ")[2])
    assert command[:3] == ["python", "-m", "safepoint._verify.simulator"]
    with planted.applied():
        replayed = CliRunner().invoke(main, command[3:])
    assert replayed.exit_code == 1
    assert replayed.output == f"{report.transcript()}\n{report.failure()}\n"


def test_a_seed_decides_every_step_and_every_byte(loop):
    reports = [simulate(search.seeded(seed, loop)) for seed in range(20)]
    assert reports == [simulate(report.schedule) for report in reports]
    reseeded = [simulate(report.schedule._replace(seed=99)) for report in reports[:5]]
    assert all(first.notes != other.notes for first, other in zip(reports, reseeded, strict=False))


def test_another_process_replays_the_same_steps(loop):
    schedules = (search.seeded(seed, loop) for seed in range(999))
    schedule = next(found for found in schedules if found.scenario == "background")
    done = subprocess.run(
        [sys.executable, "-m", "safepoint._verify.simulator", "replay", *str(schedule).split()],
        env=os.environ | {"PYTHONHASHSEED": "7"},
        capture_output=True,
        text=True,
    )
    assert done.stdout == f"{simulate(schedule).transcript()}\nEvery check holds.\n"


def test_a_misspelt_fault_is_refused():
    result = CliRunner().invoke(main, ["replay", "single", "0", "crush@3"])
    assert result.exit_code == 2
    assert "KIND@PLACE" in result.output
