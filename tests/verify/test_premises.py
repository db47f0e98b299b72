"""A composition fails if its bounds never put one of its properties to the test."""

from safepoint._verify import registry
from safepoint._verify.explorer import explore, name_of


def untested(model):
    violations = explore(model).violations
    assert {violation.name for violation in violations} == {"coverage"}
    return {found.trace[0].removesuffix(" is never put to the test") for found in violations}


def test_a_tree_that_nobody_cancels_tests_nothing():
    model = registry.subject("tree").model(False)
    model.starts = [model.starts[0]._replace(requests=0)]
    assert untested(model) == set(map(name_of, model.properties))


def test_a_race_without_a_crash_leaves_the_claims_about_crashes_untested():
    model = registry.subject("loop_race").model(False)
    model.faults, model.starts = 0, model.starts[2:]
    assert untested(model) == {"supervisor_needs_a_live_grant", "a_crash_costs_no_round"}
