"""What the core's vectors do not show: the state's revision, defaults, and the lowest bounds."""

import pytest

from safepoint.machines import loop
from safepoint.machines.loop import Answer, Complete, Resume, Round, Start, Stop, Update

START = Start(True, 0, 2, 4, 0, 5, 20)


def test_nothing_is_set_by_default():
    assert loop.initial == (loop.Phase.ABSENT, *[0] * 14)
    assert Update(True, 1, 2, 3) == (True, 1, 2, 3, False, False)
    assert (Round(), Answer()) == ((False, False), (False,))


@pytest.mark.rule("L4")
@pytest.mark.parametrize(
    "events",
    [
        [START, Round(), Round(), Answer(), Resume(2, 3), Round(), Answer(), Complete()],
        [START, Update(True, 1, 1, 3), Stop(True, 2), Stop(True, 3), Round(), Resume(5, 20)],
    ],
)
def test_the_states_revision_counts_its_changes(events):
    state = loop.initial
    for changes, event in enumerate(events, 1):
        state = loop.step(state, event)[0]
        assert state.revision == changes


@pytest.mark.rule("L4")
def test_a_start_cannot_set_a_negative_counter():
    start = START._replace(spent=-1)
    assert loop.step(loop.initial, start) == (loop.initial, (loop.Refusal.OVER_BUDGET,))


@pytest.mark.rule("L4", "L10")
def test_a_resume_leaves_at_least_one_iteration_and_its_round():
    state = loop.step(loop.step(loop.initial, START)[0], Resume(0, 0))[0]
    assert (state.max_iterations, state.max_rounds) == (1, 1)
