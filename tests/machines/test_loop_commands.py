import json
import re

import jsonschema
import pytest

from safepoint._engine.loop_commands import parse
from safepoint._tools.builtins import LOOP_DESCRIPTION as DESCRIPTION
from safepoint._tools.builtins import LOOP_SCHEMA as SCHEMA
from safepoint.machines.loop_events import Request, digest, is_uuid

ID = "00000000-0000-4000-8000-000000000001"
START = {
    "action": "start",
    "operation_id": ID,
    "expected_generation": None,
    "expected_revision": 0,
    "objective": "a",
    "max_iterations": 1,
    "max_total_rounds": 3,
}
STOP = {"action": "stop", "operation_id": ID, "generation": ID, "expected_revision": 1}
UPDATE = STOP | {"action": "update", "max_iterations": 2}


@pytest.mark.parametrize("arguments", [{"action": "status"}, START, UPDATE, STOP])
def test_nulls_and_key_order_make_no_difference(arguments):
    padded = dict.fromkeys(reversed(SCHEMA["properties"])) | arguments
    jsonschema.validate(arguments, SCHEMA)
    jsonschema.validate(padded, SCHEMA)
    assert isinstance(parse(arguments), Request)
    assert digest(parse(padded)) == digest(parse(arguments))


@pytest.mark.parametrize("objective", ["é" * 8192, "\ud800\x00"])
def test_any_text_within_the_limit_is_an_objective(objective):
    request = parse(START | {"objective": objective})
    assert request.objective == objective
    assert digest(request) != digest(parse(START))


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ([], "object"),
        ({}, "action"),
        ({"action": "pause"}, "'status'"),
        ({"action": "\ud800"}, "action"),
        ({"action": "status", "\ud800": 1}, ""),
        ({"action": "status", "objective": "a"}, "does not take objective"),
        (START | {"colour": None}, "colour"),
        (START | {"x" * 9999: 1}, "xxx"),
        (START | {"generation": ID}, "does not take generation"),
        (START | {"objective": None}, "needs objective"),
        (START | {"objective": " \n"}, "blank"),
        (START | {"objective": "é" * 8192 + "a"}, "16384"),
        (START | {"operation_id": "1"}, "UUID"),
        (START | {"operation_id": ID + "\n"}, "UUID"),
        (START | {"max_iterations": 0}, "max_iterations"),
        (START | {"max_iterations": "2"}, "max_iterations"),
        (START | {"max_iterations": True}, "max_iterations"),
        (START | {"max_iterations": 1.5}, "max_iterations"),
        (START | {"max_total_rounds": 10**30}, "max_total_rounds"),
        (STOP | {"expected_revision": -1}, "expected_revision"),
        (STOP | {"action": "update"}, "at least one"),
    ],
)
@pytest.mark.rule("L1")
def test_a_malformed_command_is_a_short_refusal_that_names_the_fault(arguments, named):
    verdict = parse(arguments)
    reply = json.loads(verdict.text)
    assert (reply["error"], reply["applied"]) == ("invalid_command", False)
    assert named in reply["detail"]
    assert len(verdict.text) < 300


def test_the_schema_is_one_flat_object_with_every_field():
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    assert SCHEMA["type"] == "object"
    assert SCHEMA.keys().isdisjoint({"oneOf", "anyOf", "allOf", "not", "enum"})
    assert tuple(SCHEMA["properties"]) == Request._fields


def test_the_descriptions_example_ids_are_accepted():
    examples = re.findall(r"0{8}[-0-9]+", DESCRIPTION)
    assert len(examples) == 2
    assert all(map(is_uuid, examples))
