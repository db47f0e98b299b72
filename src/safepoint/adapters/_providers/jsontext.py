"""JSON as the providers accept it: UTF-8, with no NaN, infinity or lone surrogate."""

import json
import math
import re
from typing import Any

Json = dict[str, Any]

_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode
_loads = json.JSONDecoder(
    parse_constant=str,
    parse_float=lambda text: number if math.isfinite(number := float(text)) else text,
).decode
_MAYBE_NOT_STRICT = re.compile(r"\\u[dD]|NaN|Infinity|\d[eE]\+?\d{3}")


def encode(value: object) -> bytes:
    """UTF-8 JSON, with U+FFFD for each lone surrogate."""
    text = _dumps(value)
    try:
        return text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def parse(text: str) -> Any:
    """The value of JSON text. Numbers that strict JSON can't hold become strings."""
    return _loads(text)


def strict(text: str) -> str:
    """The JSON text, rewritten only if it holds something that a provider would refuse."""
    return encode(parse(text)).decode() if _MAYBE_NOT_STRICT.search(text) else text
