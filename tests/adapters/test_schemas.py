"""A tool's schema is sent in a form that every provider accepts, and that forbids no valid call."""

import copy
from types import SimpleNamespace

import pytest
from jsonschema import Draft202012Validator

from tests.adapters.helpers import ask

pytestmark = pytest.mark.anyio

TEXT = {"type": "string"}


def variant(kind, field):
    return {"properties": {"kind": {"const": kind}, field: TEXT}, "required": ["kind", field]}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def send(server, model, protocol):
    async def send(schema):
        server.script("Hi")
        before = copy.deepcopy(schema)
        await ask(model, tools=[SimpleNamespace(name="t", description="", parameters=schema)])
        assert schema == before
        (tool,) = server.requests[-1].body["tools"]
        return tool.get("input_schema") or tool.get("function", tool)["parameters"]

    return send


async def test_alternatives_at_the_top_become_one_object_and_a_description(send):
    schema = {
        "oneOf": [{"$ref": "#/$defs/File"}, variant("link", "url")],
        "allOf": [{"properties": {"note": TEXT}, "required": ["note"]}],
        "$defs": {"File": variant("file", "path") | {"allOf": [{"$ref": "#/$defs/File"}]}},
    }
    sent = await send(schema)
    assert (sent["required"], set(sent["properties"])) == (
        ["note", "kind"],
        {"note", "kind", "path", "url"},
    )
    assert '"required":["kind","url"]' in sent["description"]
    valid = Draft202012Validator(sent).is_valid
    assert valid({"kind": "file", "path": "a", "note": ""})
    assert valid({"kind": "link", "url": "a", "note": ""})
    assert not valid({"kind": "other", "note": ""})


async def test_a_missing_type_properties_or_items_are_filled_in(send):
    assert await send({}) == {"type": "object", "properties": {}}
    pair = {"type": "array", "prefixItems": [TEXT, TEXT], "default": [{"type": "array"}]}
    sent = await send({"type": "object", "properties": {"items": {"anyOf": [pair, True]}}})
    assert sent["properties"] == {"items": {"anyOf": [pair | {"items": {}}, True]}}
