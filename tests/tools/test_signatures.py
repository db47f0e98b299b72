"""Functions as people write them."""

import dataclasses
import functools
import json
import math
from functools import partial
from typing import Annotated, Any

import pydantic
import pytest
from pydantic import AliasChoices, BaseModel, Field
from typing_extensions import Doc

import safepoint as sp
from safepoint._tools.tool import implementation_of
from tests.support.tools import told

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Connection:
    """No JSON can give one."""


async def invoices(db: Connection, month: str, tenant: str = "all", token: "Undefined" = ""):  # noqa: F821
    """List invoices.

    Args:
        month: Such as May.
        tenant: Whose they are.
    """
    return f"{month} of {tenant}"


def passed_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


BOUND = {"tenant": "mine", "token": "dummy-token"}


@pytest.mark.parametrize(
    "function",
    [
        partial(invoices, Connection(), **BOUND),
        partial(invoices, db=Connection(), **BOUND),
        partial(passed_on(partial(invoices, Connection(), token="dummy-token")), tenant="mine"),
        functools.update_wrapper(partial(invoices, Connection(), **BOUND), invoices),
        passed_on(functools.update_wrapper(partial(invoices, Connection(), **BOUND), invoices)),
        passed_on(partial(invoices, Connection(), **BOUND)),
    ],
)
async def test_what_a_partial_binds_is_neither_shown_nor_the_model_s_to_set(function):
    tool = sp.tool(function)
    assert tool.description == "List invoices."
    assert tool.parameters["properties"] == {
        "month": {"description": "Such as May.", "type": "string"}
    }
    assert (await told(tool, month="May")).text == "May of mine"
    refused = await told(tool, month="May", tenant="other")
    assert refused.outcome == "failed" and "tenant: Extra inputs" in refused.text


def test_a_partial_has_its_function_s_name():
    assert sp.tool(partial(invoices, Connection(), **BOUND)).name == "invoices"


class Bank:
    class Order(BaseModel):
        number: int

    def __init__(self, name):
        self.name = name

    def list(self): ...

    @sp.tool(needs_approval=False, identity=["orders"])
    def refund(self, orders: "list[Order]", ctx: sp.ToolContext):
        """Refund orders."""
        return f"{self.name} refunded {orders[0].number}"

    async def plain(self, orders: "list[Order]"):
        return f"{self.name} refunded {orders[0].number}"

    def any_verb(self, verb, orders: "list[Order]"):
        return f"{self.name} {verb} {orders[0].number}"

    partly = functools.partialmethod(any_verb, verb="refunded")
    __call__ = plain


@pytest.mark.parametrize("attribute", ["refund", "plain", "partly", None])
async def test_a_method_is_a_tool_of_its_instance(attribute):
    banks = [Bank("north"), Bank("south")]
    tools = [getattr(bank, attribute) if attribute else bank for bank in banks]
    assert [(await told(tool, orders=[{"number": 7}])).text for tool in tools] == [
        "north refunded 7",
        "south refunded 7",
    ]


def test_a_decorated_method_is_still_a_method_and_needs_its_instance():
    bank = Bank("north")
    assert bank.refund([Bank.Order(number=1)], None) == "north refunded 1"
    assert list(bank.refund.parameters["properties"]) == ["orders"]
    with pytest.raises(TypeError, match="from an instance"):
        implementation_of(Bank.refund)
    with pytest.raises(AttributeError, match="with_options"):
        bank.refund.needs_approval = True


async def test_hints_may_be_local_quoted_or_only_for_type_checkers():
    limit = 3

    @dataclasses.dataclass
    class Item:
        name: str

    @dataclasses.dataclass
    class Basket:
        items: "list[Item]"

    def make():
        @sp.tool
        def price(
            basket: "Basket",
            more: list["Item"],
            count: "Annotated[int, Field(le=limit)]",
            context: "absent.ToolContext | None" = None,  # noqa: F821
        ) -> "Undefined":  # noqa: F821
            return [basket.items[0].name, more[0].name, count, type(context).__name__]

        return price

    tool, item = make(), {"name": "tea"}
    assert list(tool.parameters["properties"]) == ["basket", "more", "count"]
    assert tool.parameters["properties"]["count"]["maximum"] == limit
    result = await told(tool, basket={"items": [item]}, more=[item], count=2)
    assert result.text == '["tea","tea",2,"ToolContext"]'


async def test_annotated_gives_descriptions_aliases_and_defaults():
    @sp.tool(identity=["from_", "cc"])
    def send(
        to: Annotated[str, "Who gets it."],
        from_: Annotated[str, Field(alias="from"), Doc("Who sends it.")],
        copies: Annotated[int, Field(default=1, description="How many.")],
        tags: Annotated[list[str], Field(default_factory=list)],
        ctx: Annotated[sp.ToolContext | None, "Not shown."],
        copy: str = Field("", validation_alias=AliasChoices("cc", "CC")),
    ):
        return [to, from_, copies, tags, copy, ctx is not None]

    properties = send.parameters["properties"]
    assert {name: one.get("description") for name, one in properties.items()} == {
        "to": "Who gets it.",
        "from": "Who sends it.",
        "copies": "How many.",
        "tags": None,
        "cc": None,
    }
    assert (send.parameters["required"], properties["copies"]["default"]) == (["to", "from"], 1)
    assert send.identity == ("from", "cc")
    result = await told(send, **{"to": "a", "from": "b", "CC": "c"})
    assert result.text == '["a","b",1,[],"c",true]'


class Range(BaseModel):
    ends: list[float] = [0, math.inf]


@pytest.mark.filterwarnings("error")
async def test_defaults_that_json_cannot_hold_are_used_and_not_shown():
    missing = object()

    @sp.tool
    def search(
        query: str,
        /,
        most: float = math.inf,
        within: Range | None = None,
        marker: Any = missing,
        limit: int = None,  # noqa: RUF013
        key: pydantic.SecretStr = pydantic.SecretStr("dummy-key"),  # noqa: B008
    ):
        return [query, most == math.inf, marker is missing, limit]

    assert "dummy-key" not in json.dumps(search.parameters, allow_nan=False)
    assert search.parameters["required"] == ["query"]
    assert (await told(search, query="q", limit=None)).text == '["q",true,true,null]'
    assert (await told(search, query=None)).outcome == "failed"


class Line(BaseModel):
    sizes: list[int]
    note: str = ""


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"lines": '[{"sizes": [1]}]'}, '[[{"sizes":[1],"note":""}],null]'),
        ({"lines": ['{"sizes": "[1]", "note": "[2]"}']}, '[[{"sizes":[1],"note":"[2]"}],null]'),
        ({"lines": "[]", "either": "[1]"}, '[[],"[1]"]'),
        ({"lines": "[1"}, "lines: Input should be a valid array"),
        ({"lines": '[], "either": "x"'}, "lines: Input should be a valid array"),
        ({"lines": '[{"sizes": ["x"]}]'}, "lines.0.sizes.0: Input should be a valid integer"),
        ({"lines": "[" * 5000 + "]" * 5000}, "lines: Input should be a valid array"),
        ({"lines": [], "field 0": 1}, "field 0: Extra inputs are not permitted"),
    ],
)
async def test_json_text_is_decoded_only_where_text_cannot_stand(arguments, expected):
    async def order(lines: list[Line], either: list[int] | str | None = None):
        return [lines, either]

    assert expected in (await told(order, **arguments)).text


@pytest.mark.parametrize(
    ("docstring", "description", "note"),
    [
        ("Pay.\n\nArgs:\n    to: Whom.\n\nNever twice.", "Pay.\n\nNever twice.", "Whom."),
        ("Pay.\nArgs:\n\n  to (str): Whom.\nNote:\n  Slow.", "Pay.\nNote:\n  Slow.", "Whom."),
        ("Args:\n    to: Whom.", "", "Whom."),
        ("Pay.\n\nArgs:\n    to - Whom.", "Pay.\n\nArgs:\n    to - Whom.", None),
        (
            "Pay.\n\nParameters\n----------\nby, to : str\n    Whom.\n\nNotes\n-----\nSlow.",
            "Pay.\n\nNotes\n-----\nSlow.",
            "Whom.",
        ),
        (
            "Pay.\n\n:param to: Whom.\n:type to: str\n:returns: Id.",
            "Pay.\n\n:returns: Id.",
            "Whom.",
        ),
        ("Pay.\n\n@all: take care.\n:) Thanks.", "Pay.\n\n@all: take care.\n:) Thanks.", None),
    ],
)
def test_all_of_a_docstring_reaches_the_model(docstring, description, note):
    def pay(by: str, to: str): ...

    pay.__doc__ = docstring
    tool = sp.tool(pay)
    assert tool.description == description
    assert tool.parameters["properties"]["to"].get("description") == note


def unresolved(item: "Undefined"): ...  # noqa: F821


def clash(a: Annotated[int, Field(alias="b")], b: int): ...


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (clash, "name of another parameter"),
        (unresolved, "item: name 'Undefined' is not defined"),
        (partial(invoices, token=""), "Connection.*functools.partial"),
        (partial(Bank("north").refund), "refund is a tool already"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused_with_the_way_out(function, words):
    with pytest.raises(TypeError, match=words):
        sp.tool(function)


async def pays(order: int):
    return f"paid {order}"


async def pays_in_pieces(order: int):
    yield "paid "
    yield str(order)


@pytest.mark.parametrize("function", [pays, pays_in_pieces])
async def test_an_async_decorator_that_hands_back_the_work_does_not_skip_it(function):
    @functools.wraps(function)
    async def wrapper(**arguments):
        return function(**arguments)

    assert (await told(wrapper, order=7)).text == "paid 7"
