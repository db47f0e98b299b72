"""The runtime writes the journals that the first release wrote, but for the rules added since.

To look at a failure: python -m tests.golden diff 'nested crash@*', or show 'nested'.
"""

import pytest

from tests.golden import journals
from tests.golden.changes import CHANGED
from tests.golden.play import DISTURBANCES, play
from tests.golden.scenarios import SCENARIOS

RECORDED = journals.expected()


@pytest.mark.rule("K1", "H2", "H11", "H12", "H13")
@pytest.mark.parametrize("part", ["a quarter", pytest.param("the rest", marks=pytest.mark.slow)])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_journals_are_as_recorded(scenario, part):
    cases = [case for case in RECORDED if case.split()[0] == scenario]
    cases = [case for at, case in enumerate(cases) if (at % 4 == 0) == (part == "a quarter")]
    failures = {}
    for seed, case in enumerate(cases):
        if difference := journals.difference(RECORDED[case], play(case, seed)):
            failures[f"{case} (seed {seed})"] = difference
    shown = "\n\n".join(f"=== {case}\n{text}" for case, text in list(failures.items())[:3])
    if failures:
        summary = f"{len(failures)} of {len(cases)} differ: {', '.join(failures)}"
        pytest.fail(f"{summary}\n\n{shown}", pytrace=False)


def test_only_the_listed_cases_are_amended():
    assert {case for case, first in journals.load().items() if RECORDED[case] != first} == CHANGED


def test_every_scenario_and_disturbance_is_recorded():
    words = {word.partition("@")[0] for case in RECORDED for word in case.split()}
    assert words >= {*SCENARIOS, *DISTURBANCES}


def rewritten(played, kind, change):
    """As if the first write that holds a record of this kind had been `change(write)`."""
    kinds = [[record["k"] for record in write.records] for write in played.writes]
    at = next(at for at, held in enumerate(kinds) if kind in held)
    writes = played.writes
    return played._replace(writes=[*writes[:at], *change(writes[at]), *writes[at + 1 :]])


def split_off_the_last(write):
    return [write._replace(records=write.records[:-1]), write._replace(records=write.records[-1:])]


def with_another_salt(write):
    return [write._replace(records=[write.records[0] | {"salt": "other"}, *write.records[1:]])]


@pytest.mark.parametrize(
    ("case", "kind", "change", "shown"),
    [
        ("single", "start", split_off_the_last, "+| start i=0"),
        ("nested", "child_end", split_off_the_last, "-| reply"),
        ("single", "result", lambda write: [], "-| result"),
        ("single", "run", with_another_salt, "-write(Go/0.0) under SALT-<root>-0-0"),
        ("questions", "run", with_another_salt, '-+ ask i=0 id="q(SALT N 1 0 0)"'),
    ],
)
def test_a_changed_journal_is_noticed(case, kind, change, shown):
    assert shown in journals.difference(RECORDED[case], rewritten(play(case), kind, change))
