"""Puts the validated arguments of a function in a form in which they can be compared (H10)."""

import dataclasses
import datetime
import enum
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from decimal import Decimal
from types import CodeType, FunctionType
from typing import Any

import pydantic_core

from safepoint._tools.fingerprints import Budget, canonical, number_text

_EMPTY = (list, dict, set, frozenset, tuple, str, bytes, int, float, bool, Decimal)


class Defaults:
    """What a pydantic core schema says of its defaults, at every depth."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._constants: dict[int, Any] = {}
        # For each kind of record: its class, its fields, and those whose default may vary.
        self._records: list[tuple[type, set[str], set[str]]] = []
        self._read(schema, dict)

    @property
    def may_vary(self) -> bool:
        return bool(self._records)

    def is_constant(self, value: Any) -> bool:
        return id(value) in self._constants

    def varying(self, record: Any, names: Set[Any]) -> set[str]:
        """The record's fields whose default may be another for each call, as a new id is."""
        return {
            name
            for kind, fields, varying in self._records
            # A TypedDict's value is a plain dict, so only its keys tell what it is.
            if isinstance(record, kind) and (kind is not dict or names <= fields)
            for name in varying
        }

    def _read(self, node: Any, owner: type) -> None:
        if isinstance(node, list | tuple):
            for item in node:
                self._read(item, owner)
        if not isinstance(node, dict):
            return
        kind = node.get("type")
        if isinstance(kind, str):  # a schema, and not a mapping of names to fields
            owner = {"typed-dict": dict, "call": tuple}.get(kind) or node.get("cls", owner)
            fields = node.get("fields", node.get("arguments_schema"))
            if kind in ("dataclass", "call"):  # their fields are in the schema inside
                fields = None
            elif isinstance(fields, list):
                fields = {field["name"]: field for field in fields}
            if fields:
                varying = {name for name, field in fields.items() if _varies(field["schema"])}
                if varying:
                    self._records.append((owner, set(fields), varying))
            if "default" in node:
                self._constants[id(node["default"])] = node["default"]
            node = {k: v for k, v in node.items() if k not in ("default", "metadata", "expected")}
        self._read(list(node.values()), owner)


def _varies(schema: Mapping[str, Any]) -> bool:
    while "default_factory" not in schema:
        if not schema["type"].startswith(("function-", "default")) or "schema" not in schema:
            return False
        schema = schema["schema"]
    factory = schema["default_factory"]
    if isinstance(factory, FunctionType):  # `lambda: ["a"]` reads nothing that could change
        code = factory.__code__
        has_inner_code = any(isinstance(constant, CodeType) for constant in code.co_consts)
        return bool(code.co_names or code.co_freevars or code.co_argcount or has_inner_code)
    is_record = dataclasses.is_dataclass(factory) or hasattr(factory, "__pydantic_fields__")
    return not (factory in _EMPTY or (is_record and isinstance(factory, type)))


class Normalizer:
    """Gives equal JSON for equal values.

    Scalars become text, because pydantic does not validate a default: `day: date = "2030-01-02"`
    must equal the date that the same text gives as an argument.
    """

    def __init__(self, defaults: Defaults, budget: Budget, *, with_varying: bool = False) -> None:
        self._with_varying = with_varying
        self._defaults = defaults
        self._budget = budget

    def of_fields(self, fields: Mapping[Any, Any], varying: Set[Any], depth: int = 0) -> Any:
        found = {}
        for name, item in fields.items():
            if name not in varying:
                found[canonical(self.normal(name, depth))] = self.normal(item, depth)
            elif self._with_varying:
                with suppress(ValueError):  # a made-up value that no JSON can give
                    found[canonical(name)] = self.normal(item, depth)
        return found

    def normal(self, value: Any, depth: int = 0) -> Any:
        self._budget.spend(depth)
        depth += 1
        if isinstance(value, enum.Enum):
            return self.normal(value.value, depth)
        if value is None or isinstance(value, str | bool):
            return value
        if isinstance(value, int | float | Decimal):
            return number_text(value)
        if isinstance(value, bytes | bytearray):
            return value.decode(errors="surrogateescape")
        if hasattr(type(value), "get_secret_value"):  # written out, all secrets are asterisks
            return self.normal(value.get_secret_value(), depth)
        if isinstance(value, datetime.datetime) and value.utcoffset() is not None:
            return pydantic_core.to_jsonable_python(value.astimezone(datetime.UTC))
        if (fields := _fields(value)) is not None:
            return self.of_fields(fields, self._defaults.varying(value, fields.keys()), depth)
        if isinstance(value, Set):
            return sorted((self.normal(item, depth) for item in value), key=canonical)
        if isinstance(value, Sequence | Iterator):
            if isinstance(value, Iterator) and self._defaults.is_constant(value):
                return ["default"]  # reading it would use it up
            return [self.normal(item, depth) for item in value]
        try:
            return pydantic_core.to_jsonable_python(value)  # dates, paths, URLs and the like
        except ValueError:
            if self._defaults.is_constant(value):  # a sentinel, which no JSON can give
                return ["default"]
            raise


def _fields(value: Any) -> Mapping[Any, Any] | None:
    """A record's fields as they are: its serializers may hide or round what the tool gets."""
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if hasattr(type(value), "__pydantic_fields__"):
        declared = {name: getattr(value, name) for name in type(value).__pydantic_fields__}
        return declared | (value.__pydantic_extra__ or {}) | (value.__pydantic_private__ or {})
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    return None
