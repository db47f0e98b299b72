"""Reads a tool's JSON Schema: which arguments it has, and which of their values mean the same."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

import pydantic_core

from safepoint._journal import codec
from safepoint._tools.fingerprints import Budget, InDoubt, canonical, number_text, only

Schema = Mapping[str, Any]

_NUMERAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,4})?", re.ASCII)


def argument_names(schema: Schema) -> list[str]:
    names: dict[str, None] = {}
    with suppress(InDoubt):
        for branch in _branches(schema, [schema]):
            names |= dict.fromkeys([*_properties(branch), *_listed(branch.get("required"))])
    return list(names)


def _branches(root: Schema, schemas: Iterable[Any]) -> Iterator[Schema]:
    """The schemas, and all that they bring in for the same value by reference or as a choice."""
    seen, pending = set(), list(schemas)
    while pending:
        schema = pending.pop()
        if not isinstance(schema, Mapping) or id(schema) in seen:
            continue
        seen.add(id(schema))
        yield schema
        for keyword in ("allOf", "anyOf", "oneOf", "then", "else"):
            pending += _listed(schema.get(keyword))
        if "$ref" in schema:
            pending.append(_resolve(root, schema["$ref"]))


def comparable(root: Schema, arguments: str, identity: Collection[str] | None) -> Any:
    """The values in a form that is equal for all calls which may mean the same.

    A default is taken out where it was given, which compares as filling it in would, and ends
    even if the schema refers to itself.
    """
    values = codec.parse_object(arguments)
    if values is None:
        raise InDoubt
    return _Normalizer(root, Budget(arguments)).normal(only(identity, values), [root], 0)


def decode_nested(root: Schema, values: dict[str, Any]) -> dict[str, Any]:
    """Decode, at every depth, the JSON text that stands where only an array or object can."""
    try:
        return dict(_decode_nested(root, values, [root]))
    except Exception:  # the schema may be a stranger's, and hold anything
        return values


def _decode_nested(root: Schema, value: Any, schemas: list[Any]) -> Any:
    if not schemas or not isinstance(value, str | dict | list):
        return value
    choices = list(_branches(root, schemas))
    value = _decoded(value, choices)
    if isinstance(value, dict):
        return {k: _decode_nested(root, v, _of_property(choices, k)) for k, v in value.items()}
    if isinstance(value, list):
        return [_decode_nested(root, v, _of_item(choices, n)) for n, v in enumerate(value)]
    return value


class _Normalizer:
    def __init__(self, root: Schema, budget: Budget) -> None:
        self._root = root
        self._budget = budget

    def normal(self, value: Any, schemas: list[Any], depth: int) -> Any:
        self._budget.spend(depth)
        choices = list(_branches(self._root, schemas))
        value = _decoded(value, choices)
        if isinstance(value, Mapping):
            return self._object(value, choices, depth + 1)
        if isinstance(value, list | tuple):
            items = [self.normal(v, _of_item(choices, n), depth + 1) for n, v in enumerate(value)]
            is_set = any(choice.get("uniqueItems") for choice in choices)
            return sorted(set(map(canonical, items))) if is_set else items
        return _scalar_text(value, is_text=_types(choices) - {"null"} == {"string"})

    def _object(self, value: Schema, choices: list[Schema], depth: int) -> dict[str, Any]:
        result = {}
        for name, item in value.items():
            schemas = _of_property(choices, name)
            item = self.normal(item, schemas, depth)
            defaults = [
                self.normal(branch["default"], schemas, depth)
                for branch in _branches(self._root, schemas)
                if branch.get("default") is not None
            ]
            # A schema does not show a default that is made anew for each call, as [] is.
            if item is not None and item not in (defaults or ([], {})):
                result[name] = item
        return result


def _scalar_text(value: Any, is_text: bool) -> str | None:
    if value is None:
        return None
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return number_text(value)
    if not isinstance(value, str):
        raise InDoubt
    if not is_text:  # a lenient server reads " 7.0" as 7, and "True" as true
        word = value.strip().lower()
        if word in ("true", "false"):
            return word
        if _NUMERAL.fullmatch(word):
            return number_text(Decimal(word))
    return value


def _decoded(value: Any, choices: list[Schema]) -> Any:
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    types = _types(choices)
    if "string" in types or not types & {"array", "object"}:
        return value
    try:
        return pydantic_core.from_json(value, allow_inf_nan=False)  # it limits the depth
    except (ValueError, TypeError):
        return value


def _types(choices: list[Schema]) -> set[str]:
    return {kind for choice in choices for kind in _listed(choice.get("type"))}


def _of_property(choices: list[Schema], name: str) -> list[Any]:
    found = []
    for choice in choices:
        if name in _properties(choice):
            found.append(choice["properties"][name])
        else:  # any pattern may match: a server's regular expressions are not run here
            found += choice.get("patternProperties", {}).values()
            found += _listed(choice.get("additionalProperties"))
    return found


def _of_item(choices: list[Schema], position: int) -> list[Any]:
    found = []
    for choice in choices:
        first, rest = choice.get("prefixItems", []), choice.get("items")
        if isinstance(rest, list):  # as drafts before 2020 wrote it
            first, rest = rest, choice.get("additionalItems")
        found += _listed(first[position] if position < len(first) else rest)
    return found


def _properties(schema: Schema) -> Schema:
    return schema.get("properties") or {}


def _listed(value: Any) -> list[Any]:
    if value is None or isinstance(value, bool):
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _resolve(root: Schema, reference: str) -> Any:
    """What a JSON Pointer names. Nothing outside the schema is fetched."""
    start, *steps = unquote(reference).split("/")
    if start != "#":
        raise InDoubt
    target: Any = root
    try:
        for step in steps:
            step = step.replace("~1", "/").replace("~0", "~")
            target = target[int(step) if isinstance(target, list) else step]
    except (LookupError, TypeError, ValueError):
        raise InDoubt from None
    return target
