"""Saves a step's exception as JSON, and makes the one that the tool gets from that (D1).

Nothing is imported or unpickled: only an exception class that is loaded already can be made, and
its constructor is not called.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from safepoint._journal.data import copy_json
from safepoint._tools.results import describe

_OF_OS_ERRORS = ("errno", "strerror", "filename", "filename2")  # these are not in `vars`
_DEEPEST_GROUP = 8


def save(error: Exception) -> str:
    return json.dumps(_fields(error, _DEEPEST_GROUP), ensure_ascii=False)


def load(saved: str) -> Exception:
    """Of its own class, or else of the nearest base class that can be made."""
    return _rebuilt(json.loads(saved), {_name(kind): kind for kind in _subclasses(Exception)})


def _fields(error: Exception, depth: int) -> dict[str, Any]:
    """With those of its arguments and attributes that are JSON."""
    attributes = dict(vars(error))
    if isinstance(error, OSError):
        known = {name: getattr(error, name) for name in _OF_OS_ERRORS}
        attributes |= {name: value for name, value in known.items() if value is not None}
    fields = {
        "types": [_name(kind) for kind in type(error).__mro__ if issubclass(kind, Exception)],
        "message": _message(error),
        "args": _as_json({"args": error.args}).get("args", [_message(error)]),
        "attributes": _as_json(attributes),
    }
    if isinstance(error, ExceptionGroup) and depth:
        fields["args"] = [error.message]
        fields["exceptions"] = [_fields(each, depth - 1) for each in error.exceptions]
    return fields


def _rebuilt(fields: Mapping[str, Any], loaded: Mapping[str, type[Exception]]) -> Exception:
    message, arguments = fields.get("message", ""), fields.get("args", [])
    if "exceptions" in fields:
        arguments = [*arguments, [_rebuilt(each, loaded) for each in fields["exceptions"]]]
    for name in fields.get("types", ()):
        with suppress(Exception):  # a class may need what was not saved
            for given in (arguments, [message]):
                error = loaded[name].__new__(loaded[name], *given)
                error.args = tuple(given)
                for attribute, value in fields["attributes"].items():
                    if isinstance(error, OSError) and attribute in _OF_OS_ERRORS:
                        setattr(error, attribute, value)
                    else:
                        vars(error)[attribute] = value
                if _message(error) == message:
                    return error
            error.add_note(message)  # it makes its text of what could not be saved
            return error
    return Exception(message)


def _message(error: Exception) -> str:
    return str(error) if isinstance(error, ExceptionGroup) else describe(error).partition(": ")[2]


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
