"""Every runtime of the zoo gets its right verdict. `make soak` does it all ten times over."""

import os

import pytest

from safepoint._conformance.catalogue import catalogue
from safepoint._conformance.checks import CHOICES, SAFETY
from safepoint._conformance.report import transcript
from tests.conformance.support import play, zoo
from tests.conformance.zoo import SOUND, WRONG

SHARES = 10
pytestmark = pytest.mark.parametrize(
    "round", range(SHARES if os.environ.get("SAFEPOINT_SOAK") else 1)
)


def outcomes(name, cases=None):
    runtime = (SOUND | WRONG)[name]
    patience = 0.5 if runtime.stalls else 10
    return play(zoo(name), *(cases or runtime.shown_by.split()), patience=patience)


def assert_none_fails(outcomes):
    assert any(outcome.verdict == "pass" for outcome in outcomes)
    bad = [outcome for outcome in outcomes if outcome.verdict not in ("pass", "unsupported")]
    assert not bad, "\n\n".join(f"{outcome.reason}\n{transcript(outcome)}" for outcome in bad[:3])


def test_every_check_has_a_runtime_that_breaks_it(round):
    assert {runtime.breaks for runtime in WRONG.values()} == set(SAFETY | CHOICES)


@pytest.mark.slow
@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_runtime_fails_by_the_check_that_it_breaks(name, round):
    for outcome in outcomes(name):
        assert WRONG[name].breaks in [f.check for f in outcome.failures], transcript(outcome)


@pytest.mark.slow
@pytest.mark.parametrize("name", SOUND)
def test_a_sound_runtime_passes_where_its_design_shows(name, round):
    played = outcomes(name)
    assert_none_fails(played)
    assert {outcome.verdict for outcome in played} == {"pass"}


@pytest.mark.slow
def test_the_careful_runtime_passes_where_the_wrong_ones_fail(round):
    cases = {case for runtime in WRONG.values() for case in runtime.shown_by.split()}
    assert_none_fails(outcomes("Careful", sorted(cases)))


@pytest.mark.slow
@pytest.mark.parametrize("name", SOUND)
def test_a_sound_runtime_passes_the_catalogue(name, round):
    """A tenth of what it supports in each round, and another tenth for each runtime."""
    supported = [case for case in catalogue() if case.needs <= set(SOUND[name].features.split())]
    share = supported[(round + list(SOUND).index(name)) % SHARES :: SHARES]
    assert_none_fails(outcomes(name, [case.name for case in share]))
