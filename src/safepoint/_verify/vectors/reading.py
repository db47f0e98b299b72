"""Reads a vector file into cases, or names the line that keeps it from being one."""

import codecs
import json
import re
from typing import Any, NamedTuple

from safepoint._errors import Refused

MAX_LINES = 1_000_000


class BadVectors(Refused):
    """The file is not a vector file."""

    def __init__(self, file: str, line: int, why: str) -> None:
        super().__init__(f"{file}, line {line}: {why}")


class Case(NamedTuple):
    file: str
    line: int
    machine: str
    settings: dict[str, Any]  # every key but machine and steps
    steps: list[dict[str, Any]]  # each has an event and an expect, which are objects


def read_cases(file: str, data: bytes) -> list[Case]:
    # Not `splitlines`: a JSON string may hold U+2028 as it is.
    lines = re.split(r"\r{0,2}\n|\r", _decode(file, data), maxsplit=MAX_LINES)
    if len(lines) > MAX_LINES and lines[-1]:
        raise Refused(f"{file} is longer than the limit of {MAX_LINES:,} lines; split it")
    cases = [
        _read_case(file, number, text)
        for number, line in enumerate(lines, 1)
        # Files that were joined with `cat` bring a byte order mark each.
        if (text := line.lstrip("\ufeff").strip())
    ]
    if not cases:
        raise BadVectors(file, 1, "there are no cases; a vector file has one JSON object a line")
    return cases


def _decode(file: str, data: bytes) -> str:
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "utf-16" if is_utf16 else "utf-8"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise BadVectors(file, line, "this is not UTF-8 text; save the file as UTF-8") from None


def _read_case(file: str, line: int, text: str) -> Case:
    def bad(why: str) -> BadVectors:
        return BadVectors(file, line, why)

    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise bad(
            f"this is not JSON ({error.msg}, column {error.colno}); write each case on one line"
        ) from None
    except (ValueError, RecursionError):
        raise bad("this JSON is nested too deeply, or has a number that is too long") from None
    if not isinstance(document, dict) or not isinstance(document.get("machine"), str):
        raise bad('a case is one object a line, with a "machine" that is a name, and "steps"')
    machine, steps = document.pop("machine"), document.pop("steps", None)
    if not isinstance(steps, list) or not steps:
        raise bad('"steps" must be a list of at least one step')
    for number, step in enumerate(steps, 1):
        if not (
            isinstance(step, dict)
            and isinstance(step.get("event"), dict)
            and isinstance(step.get("expect"), dict)
        ):
            raise bad(f'step {number} must be an object with the objects "event" and "expect"')
    return Case(file, line, machine, document, steps)
