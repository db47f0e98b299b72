import json
import re

import pytest
from hypothesis import given
from jsonschema import Draft202012Validator

from safepoint._conformance.cases import Input, Place, Recovery, Stop, parse
from safepoint._conformance.catalogue import catalogue, select
from safepoint._conformance.checks import CHOICES, SAFETY
from safepoint._conformance.protocol import COMMANDS, MESSAGES, Api, Feature, schemas
from safepoint._conformance.search import cases
from safepoint._errors import Refused
from tests.conformance.support import ROOT

SPEC = (ROOT / "spec" / "conformance.md").read_text()


def test_the_catalogue_uses_every_place_and_every_move():
    names = [case.name for case in catalogue()]
    assert len(set(names)) == len(names) >= 100
    steps = [step for case in catalogue() for step in case.steps]
    assert {step.gate.place for step in steps} == set(Place)
    assert {move for step in steps for move in step.action} == {None, *Input, *Stop, *Recovery} - {
        Input.HOLD
    }


@given(cases(list(Feature)))
def test_a_name_spells_out_its_case(case):
    assert parse(case.name) == case


@given(cases([Feature.CANCEL, Feature.RESUME]))
def test_generated_cases_need_only_the_declared_features(case):
    assert case.needs <= {Feature.CANCEL, Feature.RESUME}


def test_patterns_choose_from_the_catalogue_or_spell_out_a_case():
    chosen = select(["upsert/*/kill+*", "upsert/*/kill+prompt", "upsert+upsert"])
    assert [case.name for case in chosen] == [
        "upsert/1a.after-effect/kill+resume",
        "upsert/1a.after-effect/kill+prompt",
        "upsert+upsert",
    ]


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("nothing*", "No case matches 'nothing*'. "),
        ("refund", "'refund' is not charge, upsert, approve, deny or helper"),
        ("helper(charge", "is not charge, upsert, approve, deny or helper"),
        ("charge/1a.after-effect", "SCRIPT/GATE/ACTION"),
        ("charge/2a.after-effect/steer", "is not a gate of this script"),
        ("charge/1.in-text/kill", "is not an action"),
        ("charge/1a.after-effect/cut+resume", "cannot be done at 1a.after-effect"),
        ("charge/1.in-text/rate-limit+resume", "cannot be done at 1.in-text"),
        ("charge/1.in-text/resume", "cannot be done at 1.in-text"),
        ("deny/1a.after-effect/steer", "is not a gate of this script"),
        ("charge+approve/1a.after-effect/steer", "is not a gate of this script"),
        ("charge/2.in-text/steer/1.in-text/steer", "under a later reply"),
        (",".join(["charge"] * 9), "at most 8 rounds"),
        ("helper(" * 2000 + "charge" + ")" * 2000, "at most 8 deep"),
    ],
    ids=lambda text: text[:30],
)
def test_a_pattern_that_matches_nothing_says_why(pattern, cause):
    with pytest.raises(Refused, match=re.escape(cause)):
        select([pattern])


@pytest.mark.parametrize("name", schemas())
def test_the_schemas_are_those_of_the_code(name):
    schema = json.loads((ROOT / "spec" / "schemas" / name).read_text())
    Draft202012Validator.check_schema(schema)
    assert schema == schemas()[name]


@pytest.mark.parametrize(
    ("arrow", "name", "adapter"), [("→", "command", COMMANDS), ("←", "message", MESSAGES)]
)
def test_the_specs_example_lines_are_valid(arrow, name, adapter):
    lines = re.findall(rf"^{arrow} (.*)$", SPEC, re.MULTILINE)
    assert len(lines) >= 4
    for line in lines:
        adapter.validate_json(line)
        Draft202012Validator(schemas()[f"conformance-{name}.json"]).validate(json.loads(line))


def test_the_spec_names_every_check_feature_place_and_move():
    assert set(re.findall(r"`([A-Z]\d+\.[a-z-]+)`", SPEC)) == set(SAFETY | CHOICES)
    names = [*Feature, *Api, *Place, *Input, *Stop, *Recovery]
    assert [name for name in names if f"`{name}`" not in SPEC] == []
