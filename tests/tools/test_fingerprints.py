"""Which calls of a tool are the same call."""

import dataclasses
import datetime
import enum
import itertools
import json
import os
import subprocess
import sys
import uuid
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, NamedTuple, NotRequired

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st
from pydantic import AfterValidator, AnyUrl, BaseModel, Field, RootModel, SecretStr
from typing_extensions import TypedDict

import safepoint as sp
from safepoint._engine.commands import IN_DOUBT, ROUGH
from safepoint._tools.foreign import ForeignTool, with_validator
from safepoint._tools.tool import implementation_of

pytestmark = pytest.mark.rule("H10")


def prints(tool, arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return implementation_of(tool).fingerprints(text)


def compare(tool, first, second):
    return verdict_on(prints(tool, first), prints(tool, second))


def verdict_on(one, other):
    if IN_DOUBT in one + other:
        return "in doubt"
    if not (shared := {*one} & {*other}):
        return "different"
    return "alike" if all(each.startswith(ROUGH) for each in shared) else "same"


def taking(hint, default=...):
    def function(x=default): ...

    function.__annotations__ = {"x": hint}
    return sp.tool(function)


def with_schema(schema, **options):
    return sp.Tool("t", "", schema, None, **options)


class Currency(enum.Enum):
    EUR = "EUR"
    USD = "USD"


class Stamped(BaseModel):
    n: int = 1
    id: uuid.UUID = Field(default_factory=uuid.uuid4)
    tags: list[str] = Field(default_factory=lambda: ["a"])


@dataclasses.dataclass
class StampedClass:
    n: int = 1
    on: datetime.date = dataclasses.field(default_factory=datetime.date.today)


class StampedDict(TypedDict):
    n: Annotated[NotRequired[int], Field(default=1)]
    id: Annotated[NotRequired[uuid.UUID], Field(default_factory=uuid.uuid4)]


class StampedTuple(NamedTuple):
    n: int = 1
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


class Hidden(BaseModel, extra="allow"):
    pin: int = Field(0, exclude=True)


class Tree(BaseModel):
    n: int = 1
    below: "list[Tree]" = []


class Keyed(BaseModel):
    n: int = 1
    id: int


NO_X = object()
UUID = "6f1e0c1e-0000-4000-8000-00000000000a"


@pytest.mark.parametrize(
    ("hint", "default", "same", "other"),
    [
        (int, 7, [NO_X, 7, 7.0, "7"], 8),
        (float, 7, [NO_X, 7, 7.0, "7e0"], 7.000001),
        (Any, 0, [NO_X, 0, 0.0, -0.0], False),
        (int, ..., [10**40], 10**40 + 1),
        (str, "7", [NO_X, "7"], "07"),
        (str | None, None, [NO_X, None], "None"),
        (str, ..., ["\ud83d"], "\ud83e"),
        (Decimal, 1.5, [NO_X, "1.50", 1.5, "15e-1"], "1.5" + "0" * 40 + "1"),
        (Decimal, ..., ["1e999999", "10e999998"], "1e999998"),
        (Currency, Currency.EUR, [NO_X, "EUR"], "USD"),
        (datetime.date, "2030-01-02", [NO_X, "2030-01-02", "2030-01-02T00:00"], "2030-01-03"),
        (datetime.datetime, ..., ["2030-01-02T10:00Z", "2030-01-02T11:00+01:00"], "2030-01-02"),
        (datetime.timedelta, ..., [60, "PT1M"], 61),
        (uuid.UUID, ..., [UUID, UUID.upper()], str(uuid.UUID(int=0))),
        (Path, Path("a/b"), [NO_X, "a//b", "a/./b"], "a/c"),
        (AnyUrl, ..., ["http://SHOP.example", "http://shop.example/"], "http://shop.example/a"),
        (SecretStr, SecretStr("a"), [NO_X, "a"], "b"),
        (bytes, b"a", [NO_X, "a"], "b"),
        (set[str], ..., [["a", "b"], ["b", "a", "b"], '["b", "a"]'], ["a"]),
        (list[int], (1, 2), [NO_X, [1, 2.0]], [2, 1]),
        (Iterable[int], ..., [[1], [1.0]], [2]),
        (dict[int, float], ..., [{"1": 2, "3": 4}, {"3": 4.0, "1": 2}], {"1": 4, "3": 2}),
        (RootModel[set[int]], ..., [[1, 2], [2, 1]], [1]),
        (Hidden, Hidden(), [NO_X, {"pin": 0}], {"pin": 1}),
        (Hidden, ..., [{"more": 1}, {"more": 1.0}], {"more": 2}),
        (Tree, Tree(below=[Tree()]), [NO_X, {"below": [{}]}], {"below": [{"n": 2}]}),
        (Stamped, Field(default_factory=Stamped), [NO_X, {"n": 1}], {"tags": []}),
        (list[StampedClass], ..., [[{}], [{"n": 1}]], [{"n": 2}]),
        (dict[str, StampedDict], ..., [{"a": {}}, {"a": {"n": 1}}], {"a": {"n": 2}}),
        (StampedTuple, ..., [[], [1], {"n": 1}], [2]),
        (tuple[Stamped, Keyed], ..., [[{}, {"id": 1}], [{}, {"id": 1, "n": 1}]], [{}, {"id": 2}]),
        (list[int], Field(default_factory=list), [NO_X, []], [1]),
        (Any, object(), [NO_X], "default"),
        (Annotated[str, AfterValidator(str.lower)], ..., ["A", "a"], "b"),
    ],
)
def test_a_function_s_calls_are_compared_by_the_values_it_would_get(hint, default, same, other):
    tool = taking(hint, default)
    calls = [{} if value is NO_X else {"x": value} for value in same]
    assert {compare(tool, a, b) for a in calls for b in calls} == {"same"}
    assert {compare(tool, a, {"x": other}) for a in calls} == {"different"}


def test_an_argument_that_is_made_up_when_absent_counts_only_for_the_key():
    @sp.tool
    def pay(order: int, request: Annotated[uuid.UUID, Field(default_factory=uuid.uuid4)]): ...

    given = {"order": 7, "request": UUID}
    assert compare(pay, {"order": 7}, {"order": "7"}) == "same"
    assert compare(pay, given, {"order": "7", "request": UUID.upper()}) == "same"
    assert compare(pay, {"order": 7}, given) == "alike"
    assert compare(pay, given, given | {"request": str(uuid.UUID(int=0))}) == "alike"
    assert compare(pay, {"order": 7}, {"order": 8}) == "different"


@pytest.mark.parametrize(
    ("hint", "absent", "given"),
    [(Stamped, {}, {"id": UUID}), (list[StampedClass], [{}], [{"on": "2001-01-01"}])],
)
def test_so_does_such_a_field_at_any_depth(hint, absent, given):
    assert compare(taking(hint), {"x": absent}, {"x": given}) == "alike"


class Payment(BaseModel, populate_by_name=True):
    order: Annotated[str, AfterValidator(str.upper), Field(alias="orderId")]
    limit: int | None = 5


class StampedPayment(Payment):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)


@pytest.mark.parametrize(
    ("model", "identity", "first", "second", "verdict"),
    [
        (Payment, None, {"orderId": "a"}, {"order": "A", "limit": 5}, "same"),
        (Payment, None, {"orderId": "a"}, {"orderId": "a", "limit": None}, "alike"),
        (Payment, None, {"orderId": "a"}, {"orderId": "b"}, "different"),
        (Payment, None, {"orderId": 7}, {"orderId": "b"}, "in doubt"),
        (Payment, ["orderId"], {"order": "a"}, {"order": "b"}, "in doubt"),
        (StampedPayment, None, {"orderId": "a"}, {"orderId": "a", "limit": 5}, "same"),
        (StampedPayment, None, {"orderId": "a"}, {"orderId": "A"}, "alike"),
        (StampedPayment, None, {"orderId": "a"}, {"orderId": "a", "limit": None}, "alike"),
        (StampedPayment, None, {"orderId": "a"}, {"orderId": "b"}, "different"),
    ],
)
def test_a_loop_s_own_validation_has_the_last_word(model, identity, first, second, verdict):
    tool = ForeignTool("pay", model.model_json_schema(), {"identity": identity})
    found = with_validator(tool, lambda given: dict(model.model_validate(given))).fingerprints
    one, other = found(json.dumps(first)), found(json.dumps(second))
    assert verdict_on(one, other) == verdict
    assert verdict == "same" or not {each for each in one if each.isalnum()} & {*other}


def test_a_validation_that_changes_nothing_leaves_it_to_the_schema():
    found = with_validator(ForeignTool("pay", Payment.model_json_schema(), {}), dict).fingerprints
    assert verdict_on(found('{"orderId": "a"}'), found('{"orderId": "a", "limit": 5}')) == "same"


def test_an_identity_that_nothing_knows_of_makes_no_two_calls_the_same():
    tool = ForeignTool("pay", {}, {"identity": ["ordr"]})
    one, other = prints(tool, {"order": 7}), prints(tool, {"order": 8})
    assert {*one} & {*other} == {IN_DOUBT}


def cyclic(_):
    value = []
    value.append(value)
    return value


def doubled(value):
    for _ in range(60):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    "validator",
    [
        lambda _: object(),
        lambda _: uuid.uuid4(),
        lambda _: 1 / 0,
        lambda _: sys.exit(),
        cyclic,
        doubled,
        lambda _: itertools.repeat(None),
    ],
)
def test_values_that_cannot_be_compared_are_in_doubt(validator):
    assert prints(taking(Annotated[int, AfterValidator(validator)]), {"x": 1})[1:] == (IN_DOUBT,)


@pytest.mark.parametrize("arguments", ["", "[]", "{", f'{{"x":{"[" * 5000}{"]" * 5000}}}'], ids=len)
def test_arguments_that_cannot_be_read_are_in_doubt(arguments):
    assert prints(taking(Any), arguments)[-1] == prints(with_schema({}), arguments)[-1] == IN_DOUBT


ORDER = {
    "$ref": "#/$defs/an~1order",
    "$defs": {
        "an/order": {
            "type": "object",
            "properties": {
                "n": {"type": "integer", "default": 1},
                "code": {"type": "string"},
                "rush": {"type": "boolean"},
                "tags": {"type": "array", "uniqueItems": True},
                "pair": {"type": "array", "prefixItems": [{"$ref": "#"}]},
                "by": {"type": "object", "additionalProperties": {"$ref": "#"}},
                "next": {"anyOf": [{"$ref": "#"}, {"type": "null"}], "default": {}},
                "gift": {"allOf": [{"$ref": "#"}], "default": {"n": 5}},
            },
        }
    },
}


@pytest.mark.parametrize(
    ("same", "other"),
    [
        ([{}, {"n": 1}, {"n": "1.0"}, {"n": None}, {"tags": []}, {"next": {"n": 1}}], {"n": 2}),
        ([{"code": "7"}, {"code": 7}, {"code": 7.0}], {"code": "007"}),
        ([{"rush": True}, {"rush": "true"}, {"rush": "True"}], {"rush": False}),
        ([{"tags": ["a", 1]}, {"tags": ["1", "a"]}, {"tags": '["a", 1]'}], {"tags": ["a"]}),
        ([{"pair": [{}, 2]}, {"pair": [{"n": 1}, "2"]}], {"pair": [2, {}]}),
        ([{"by": {"a": {"code": "x"}}}, {"by": {"a": {"code": "x", "n": 1}}}], {"by": {"b": {}}}),
        ([{}, {"gift": {"n": 5}}], {"gift": {}}),
    ],
)
def test_a_schema_s_calls_are_compared_with_its_defaults_and_as_text(same, other):
    tool = with_schema(ORDER)
    assert {compare(tool, a, b) for a in same for b in same} == {"same"}
    assert {compare(tool, a, other) for a in same} == {"different"}


@pytest.mark.parametrize(
    "schema",
    [{"$ref": "other.json"}, {"$ref": "#/none"}, {"$ref": 7}, {"$ref": "#", "default": {"x": {}}}],
)
def test_a_schema_that_cannot_be_followed_leaves_calls_in_doubt(schema):
    assert prints(with_schema({"properties": {"x": schema}}), {"x": {}})[1:] == (IN_DOUBT,)


def pay(order: int, currency: str = "EUR", note: str = ""): ...


@pytest.mark.parametrize("tool", [sp.tool(pay), with_schema(sp.tool(pay).parameters)])
def test_with_an_identity_only_its_arguments_count(tool):
    by_order = tool.with_options(identity=("order", "currency"))
    first, reworded = {"order": 7, "note": "a"}, {"order": "7", "currency": "EUR", "note": "b"}
    assert compare(tool, first, reworded) == "different"
    assert compare(by_order, first, reworded) == "same"
    assert compare(by_order, first, first | {"currency": "USD"}) == "different"
    assert compare(tool.with_options(identity=()), first, {"order": 8}) == "same"


class Line(BaseModel):
    count: int = 1
    currency: Currency = Currency.EUR
    sizes: set[int] = set()
    note: str | None = None
    parts: "list[Line]" = []


def order(line: Line): ...


ORDER_TOOLS = [sp.tool(order), with_schema(sp.tool(order).parameters)]
LINES = st.recursive(
    st.builds(Line),
    lambda inner: st.builds(
        Line,
        count=st.integers(0, 2),
        currency=st.sampled_from(Currency),
        sizes=st.sets(st.integers(0, 2)),
        note=st.sampled_from([None, "", "1", "1.0"]),
        parts=st.lists(inner, max_size=2),
    ),
    max_leaves=4,
)


def spelled(line, random):
    """One of the many ways in which a model may write the line."""
    number = lambda n: random.choice([n, float(n), str(n)])  # noqa: E731
    fields = {
        "count": number(line.count),
        "currency": line.currency.value,
        "sizes": [number(size) for size in random.sample(sorted(line.sizes), len(line.sizes))],
        "note": line.note,
        "parts": [spelled(part, random) for part in line.parts],
    }
    names = [n for n in fields if getattr(line, n) != getattr(Line(), n) or random.random() < 0.5]
    written = {name: fields[name] for name in random.sample(names, len(names))}
    return json.dumps(written) if random.random() < 0.2 else written


@seed(1)
@given(LINES, LINES, st.randoms(use_true_random=False))
def test_calls_are_the_same_exactly_if_their_values_are(line, other, random):
    first, again, second = ({"line": spelled(one, random)} for one in (line, line, other))
    for tool in ORDER_TOOLS:
        assert compare(tool, first, again) == "same"
        assert compare(tool, first, second) == ("same" if line == other else "different")


WORDS = st.sampled_from(
    ["x", "$ref", "#", "properties", "items", "default", "anyOf", "type", "prefixItems"]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@seed(1)
@given(st.dictionaries(WORDS, JSON), st.dictionaries(WORDS, JSON))
def test_under_any_schema_a_call_is_the_same_as_itself(schema, arguments):
    reordered = json.dumps(dict(reversed(arguments.items())), indent=1)
    assert compare(with_schema(schema), arguments, reordered) != "different"


def test_fingerprints_are_short_and_the_same_in_another_process():
    arguments = json.dumps({"x": list("abcdefgh")})
    script = (
        "import safepoint as sp; from safepoint._tools.tool import implementation_of\n"
        "def function(x: set[str]): ...\n"
        f"print(*implementation_of(sp.tool(function)).fingerprints({arguments!r}))"
    )
    env = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=env, text=True).split()
    assert tuple(printed) == prints(taking(set[str]), arguments)
    assert [len(digest) for digest in printed] == [24, 24]


class Split(BaseModel):
    ref: str
    _account: str = ""

    def model_post_init(self, context):
        self._account, _, self.ref = self.ref.partition("/")


def test_what_a_model_keeps_in_private_attributes_counts():
    assert compare(taking(Split), {"x": {"ref": "a/1"}}, {"x": {"ref": "b/1"}}) == "different"


def test_a_loop_s_validator_may_return_the_model_itself():
    tool = ForeignTool("t", Split.model_json_schema(), {})
    found = with_validator(tool, Split.model_validate).fingerprints
    assert verdict_on(found('{"ref": "a/1"}'), found('{"ref": "a/2"}')) == "different"
