"""What a stored record may hold as the text of a JSON value."""

import json

import pytest

from safepoint._journal import shapes
from safepoint._journal.limits import DATA_DEPTH, DATA_INTEGER_BITS


def check(text):
    shapes.check("journal-entry", [{"k": "signal", "t": 1, "id": "a", "name": "n", "value": text}])


@pytest.mark.parametrize("text", ['1, "x": 2', '1, "value": 2', "1}", "1 2", "NaN", "[NaN]", ""])
def test_text_that_is_not_one_json_value_is_refused(text):
    with pytest.raises(ValueError, match="JSON value"):
        check(text)


@pytest.mark.parametrize(
    "value", [None, False, 0, "", 1e308, 2**DATA_INTEGER_BITS - 1, "\ud800", {"\udc00": [None]}]
)
@pytest.mark.parametrize("depth", [0, DATA_DEPTH, 250])
@pytest.mark.parametrize("escaped", [False, True])
def test_whatever_the_runtime_writes_is_accepted(value, depth, escaped):
    check("[" * depth + json.dumps(value, ensure_ascii=escaped) + "]" * depth)
