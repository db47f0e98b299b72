"""Saves a step's exception as JSON, and makes it again when the tool is run again (D1).

Nothing is imported or unpickled: only an exception class that is loaded already can be made, and
its constructor is not called.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from safepoint._journal.data import copy_json
from safepoint._tools.results import describe


def save(error: Exception) -> str:
    """With those of its attributes that are JSON."""
    kinds = [_name(kind) for kind in type(error).__mro__ if issubclass(kind, Exception)]
    message = describe(error).partition(": ")[2]
    arguments = _as_json({"args": error.args}).get("args", [message])
    fields = {
        "types": kinds,
        "message": message,
        "args": arguments,
        "attributes": _as_json(vars(error)),
    }
    return json.dumps(fields, ensure_ascii=False)


def load(saved: str) -> Exception:
    """Of its own class, or else of the nearest base class that can be made."""
    fields = json.loads(saved)
    loaded = {_name(kind): kind for kind in _subclasses(Exception)}
    for name in fields.get("types", ()):
        with suppress(Exception):  # a class may need what was not saved
            error = loaded[name].__new__(loaded[name], *fields["args"])
            error.args = tuple(fields["args"])
            vars(error).update(fields["attributes"])
            if describe(error).partition(": ")[2] != fields["message"]:
                error = loaded[name].__new__(loaded[name], fields["message"])
                error.args = (fields["message"],)
                vars(error).update(fields["attributes"])
            return error
    return Exception(fields.get("message"))


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _subclasses(kind: type[Exception]) -> Iterator[type[Exception]]:
    yield kind
    subclass: type[Exception]
    for subclass in type.__subclasses__(kind):
        yield from _subclasses(subclass)


def _as_json(values: dict[str, Any]) -> dict[str, Any]:
    kept = {}
    for name, value in values.items():
        with suppress(ValueError):
            kept[name] = copy_json(value, name)
    return kept
