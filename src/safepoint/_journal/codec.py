"""The bytes of a journal entry or a letter: a CRC-32, then JSON.

The JSON is UTF-8 in which a lone surrogate is encoded like any other code point. Written as
escapes, a high one and a low one side by side would come back as a single character (K7).
"""

import json
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

import pydantic_core

from safepoint._errors import DamagedData

_STRINGS_AND_SCALARS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++', re.DOTALL)
_NOT_JSON = object()


def encode(value: Any, prefix: bytes = b"") -> bytes:
    try:
        body = pydantic_core.to_json(value)
    except ValueError:  # a lone surrogate
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        body = text.encode("utf-8", "surrogatepass")
    body = prefix + body
    return zlib.crc32(body).to_bytes(4) + body


def decode(data: bytes, what: str, prefix: bytes = b"") -> Any:
    body = data[4:]
    if zlib.crc32(body).to_bytes(4) != data[:4]:
        raise DamagedData(f"{what} is damaged (wrong checksum); restore the store from a backup")
    body = body.removeprefix(prefix)
    try:
        return pydantic_core.from_json(body)
    except ValueError:
        pass  # a lone surrogate, or deep nesting
    try:
        return json.loads(body.decode("utf-8", "surrogatepass"))
    except (ValueError, RecursionError) as error:
        raise DamagedData(
            f"{what} is damaged (not JSON); restore the store from a backup"
        ) from error


def records_in(entries: Iterable[bytes], run_id: str) -> Iterator[dict[str, Any]]:
    for position, entry in enumerate(entries):
        yield from decode(entry, f"entry {position} of run {run_id!r}")


def is_deeper_than(limit: int, text: str) -> bool:
    """Whether JSON text nests deeper than that, found without parsing it."""
    if text.count("[") + text.count("{") <= limit:
        return False
    brackets = _STRINGS_AND_SCALARS.sub("", text)
    return any(depth > limit for depth in accumulate(1 if b in "[{" else -1 for b in brackets))


def parse_object(text: str) -> dict[str, Any] | None:
    """The JSON object that `text` holds, or None if it holds anything else."""
    value = _parse(text)
    return value if isinstance(value, dict) else None


def is_json(text: str) -> bool:
    """Whether `text` holds exactly one JSON value."""
    return _parse(text) is not _NOT_JSON


def _parse(text: str) -> Any:
    try:
        return pydantic_core.from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError):
        try:  # pydantic refuses lone surrogates
            return json.loads(text, parse_constant=_refuse)
        except (ValueError, RecursionError):
            return _NOT_JSON


def _refuse(constant: str) -> None:
    raise ValueError(constant)
