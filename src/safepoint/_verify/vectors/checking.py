"""Replays a case, and finds the first place where the machines differ from it."""

import json
from typing import Any, NamedTuple

from pydantic import ValidationError

from safepoint._verify.vectors.engine_player import in_order_of, without_wording
from safepoint._verify.vectors.players import player_for
from safepoint._verify.vectors.reading import BadVectors, Case

_ABSENT: Any = object()


class Difference(NamedTuple):
    """`expected` and `got` are JSON text, or `nothing` for a field that is absent."""

    file: str
    line: int
    step: int  # counted from 1
    event: dict[str, Any]
    field: str
    expected: str
    got: str


def check_case(case: Case) -> Difference | None:
    """The case's first difference, if it has one. Raises `BadVectors` if it is malformed."""
    where = ""
    try:
        player = player_for(case)
        for number, step in enumerate(case.steps, 1):
            where = f"step {number}: "
            expected, got = step["expect"], player.play(step["event"])
            if case.machine == "engine":
                if case.settings.get("own_wording") is True:
                    expected, got = without_wording(expected), without_wording(got)
                got["commands"] = in_order_of(expected.get("commands"), got["commands"])
            if found := _compare(expected, got, ()):
                return Difference(case.file, case.line, number, step["event"], *found)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "event"
        raise BadVectors(case.file, case.line, f"{where}{field:.40}: {first['msg']}") from None
    except ValueError as error:
        raise BadVectors(case.file, case.line, f"{where}{error}") from None
    except RecursionError:
        raise BadVectors(case.file, case.line, f"{where}this JSON is nested too deeply") from None
    return None


def _compare(expected: Any, got: Any, path: tuple[str, ...]) -> tuple[str, str, str] | None:
    if isinstance(expected, dict) and isinstance(got, dict):
        pairs = [(key, expected.get(key, _ABSENT), got.get(key, _ABSENT)) for key in got | expected]
    elif isinstance(expected, list) and isinstance(got, list) and len(expected) == len(got):
        pairs = [(str(index), expected[index], item) for index, item in enumerate(got)]
    elif expected == got and isinstance(expected, bool) == isinstance(got, bool):
        return None
    else:
        return ".".join(path), _show(expected), _show(got)
    for key, expected_part, got_part in pairs:
        if found := _compare(expected_part, got_part, (*path, key)):
            return found
    return None


def _show(value: Any) -> str:
    return "nothing" if value is _ABSENT else json.dumps(value)
