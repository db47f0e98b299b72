"""JSON that means the same after any editor or JSON tool has saved it again (K7).

Tools join surrogates, respell `1.0` as `1` and round long integers. So those values travel inside
strings, behind an escape character, and all that is left is what every tool keeps.
"""

import codecs
import hashlib
import json
import math
import re
from typing import Any

MAX_BYTES = 128 * 1024 * 1024
MAX_DEPTH = 100

_ESCAPE = "\u241b"
_NUMBER = f"{_ESCAPE}="
_LARGEST_EXACT = 2**53 - 1
_FRAGILE = re.compile(f"[{_ESCAPE}\ud800-\udfff]")
_ESCAPED = re.compile(f"{_ESCAPE}([0-9a-f]{{4}})")
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"


def escape(value: Any) -> Any:
    if isinstance(value, str):
        if value.isascii():
            return value
        return _FRAGILE.sub(lambda match: f"{_ESCAPE}{ord(match[0]):04x}", value)
    if isinstance(value, dict):
        return {escape(key): escape(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escape(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return f"{_NUMBER}{value!r}"
    if isinstance(value, int) and abs(value) > _LARGEST_EXACT:
        return f"{_NUMBER}{value}"
    return value


def unescape(value: Any, depth: int = 0) -> Any:
    """The inverse of `escape`. A ValueError says what is wrong with the value."""
    if isinstance(value, str):
        return _number(value[len(_NUMBER) :]) if value.startswith(_NUMBER) else _text(value)
    if not isinstance(value, dict | list):
        return value
    if depth >= MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    if isinstance(value, list):
        return [unescape(item, depth + 1) for item in value]
    return {_text(key): unescape(item, depth + 1) for key, item in value.items()}


def _text(text: str) -> str:
    return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), text) if _ESCAPE in text else text


def _number(text: str) -> int | float:
    try:
        number = int(text) if text.lstrip("-").isdecimal() else float(text)
    except ValueError:
        number = math.nan
    if isinstance(number, float) and not math.isfinite(number):
        raise ValueError(f"it holds {text[:20]!r} in the place of a number")
    return number


def digest(escaped: Any) -> str:
    canonical = json.dumps(escaped, sort_keys=True, separators=(",", ":"))
    return f"sha256:{hashlib.sha256(canonical.encode()).hexdigest()}"


def dumps(escaped: dict[str, Any]) -> str:
    """ASCII, which no code page alters, with each item of a list on a line of its own."""
    members = []
    for name, value in escaped.items():
        if isinstance(value, list) and value:
            text = "[\n" + ",\n".join(f"  {json.dumps(item)}" for item in value) + "\n ]"
        else:
            text = json.dumps(value)
        members.append(f" {json.dumps(name)}: {text}")
    return "{\n" + ",\n".join(members) + "\n}\n"


def loads(document: str | bytes) -> Any:
    """The escaped value, however it is encoded and spelled. A ValueError says what is wrong."""
    if len(document) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
    text = (document if isinstance(document, str) else _decode(document)).lstrip("\ufeff")
    if not text or text.isspace():
        raise ValueError("it is empty")
    try:
        return json.loads(text, parse_float=_plain_number, parse_constant=_plain_number)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        if error.msg.startswith("Unterminated") or not text[error.pos :].strip():
            raise ValueError("it is cut short") from None
        place = f"line {error.lineno}, column {error.colno}"
        raise ValueError(f"it is not valid JSON at {place}, or is cut short") from None
    except ValueError:
        raise ValueError("it holds a number that is not finite, or is too long") from None


def _decode(document: bytes) -> str:
    try:
        return codecs.decode(document, json.detect_encoding(document))
    except UnicodeDecodeError:
        raise ValueError("it is not text in UTF-8 or UTF-16, or is cut short") from None


def _plain_number(text: str) -> int | float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(text)
    return int(number) if number.is_integer() else number
