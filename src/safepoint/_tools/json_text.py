"""Writes any Python value as JSON, in bounded time and memory.

pydantic writes what it can. It would expand shared references and drain iterators without end,
so a value is measured first. What is too long, is lazy or is refused by pydantic is taken apart
here, and written piece by piece until the limit.
"""

import dataclasses
import datetime
import io
import json
from collections.abc import Iterable, Iterator, Mapping, MappingView, Sequence, Set
from decimal import Decimal
from itertools import chain
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import pydantic_core

_MAX_DRAWN = 250_000  # short items would take many seconds to reach the limit on characters
_TEXTS = (str, bytes, bytearray)
_SCALARS = (float, Decimal, UUID, PurePath, datetime.date, datetime.time)


class CircularReference(ValueError):
    pass


class _TooLong(BaseException):
    """Stops the writing. pydantic would take an `Exception` for a fault of the value."""


def decoded(data: bytes | bytearray) -> str:
    return data.decode(errors="backslashreplace")


class JsonText:
    """Writes one value, of at most `limit` characters."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._stop_at = limit
        self._head = 0
        self._converted = 0  # the characters that `_convert` has given pydantic in one pass
        self._drawn = 0  # the items that iterators have given
        self._text = io.StringIO()
        self._open: set[int] = set()  # the ids of the values that are being taken apart

    def is_too_long(self, value: Any) -> bool:
        return _Sizes(self._limit).measure(value)[0] > self._limit

    def write(self, value: Any, head: int) -> tuple[str, bool]:
        """The JSON and True, or about `head` characters of it and False if it is too long."""
        self._head = head
        try:
            self._write(value, _Sizes(self._limit))
        except _TooLong:
            self._stop_at = head
        return self._text.getvalue(), self._stop_at == self._limit

    def _add(self, text: str) -> None:
        self._text.write(text[: self._stop_at + 1])
        if self._text.tell() > self._stop_at:
            raise _TooLong

    def _write(self, value: Any, sizes: "_Sizes") -> None:
        size, is_lazy = sizes.measure(value)
        if size > self._limit:
            self._stop_at = self._head
        elif not is_lazy and size <= self._stop_at:
            self._converted = 0
            try:
                text = pydantic_core.to_json(value, fallback=self._convert).decode()
            except ValueError:  # a lone surrogate, bytes that are not UTF-8, a cycle, depth
                if self._converted > self._limit:
                    self._stop_at = self._head
            else:
                self._add(text)
                return
        if id(value) in self._open:
            raise CircularReference("the value contains itself")
        self._open.add(id(value))
        self._take_apart(value, sizes, is_too_long=size > self._stop_at)
        self._open.remove(id(value))

    def _take_apart(self, value: Any, sizes: "_Sizes", is_too_long: bool) -> None:
        if isinstance(value, bytes | bytearray):
            value = decoded(value[: 4 * self._stop_at + 4])
        if isinstance(value, str):
            self._add(json.dumps(value[: self._stop_at + 1], ensure_ascii=False))
        elif _is_mapping(value):
            self._add("{")
            for position, (key, item) in enumerate(value.items()):
                self._add("," * bool(position))
                is_ready = isinstance(key, _TEXTS) or sizes.measure(key)[0] > self._limit
                self._write(key if is_ready else _key_text(key), sizes)
                self._add(":")
                self._write(item, sizes)
            self._add("}")
        elif isinstance(value, Iterator) or _is_collection(value):
            self._add("[")
            is_lazy = isinstance(value, Iterator)
            for position, item in enumerate(value):
                self._drawn += is_lazy
                if self._drawn > _MAX_DRAWN:
                    raise OverflowError(f"an iterator gives more than {_MAX_DRAWN:,} items")
                self._add("," * bool(position))
                self._write(item, _Sizes(self._limit) if is_lazy else sizes)
            self._add("]")
        elif is_too_long:
            raise _TooLong
        elif hasattr(type(value), "__pydantic_serializer__"):
            self._write(value.__pydantic_serializer__.to_python(value, by_alias=True), sizes)
        else:
            self._write(_fields(value) or _plain(value), sizes)

    def _convert(self, value: Any) -> Any:
        """For pydantic: what stands for a value of a type that it does not know."""
        plain = _plain(value)
        size, is_lazy = _Sizes(self._limit).measure(plain)
        self._converted += size
        if is_lazy or self._converted > self._limit:
            raise ValueError("it must be written piece by piece")
        return plain


class _Sizes:
    """Estimates the length of values' JSON from below. A shared value is visited once."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._known: dict[int, tuple[int, bool]] = {}
        self._kept: list[Any] = []  # so that no id in `_known` is used again

    def measure(self, value: Any) -> tuple[int, bool]:
        """The length, and whether the value holds an iterator, whose length nobody knows."""
        if isinstance(value, _TEXTS):
            return len(value) + 2, False
        if value is None or isinstance(value, int):
            return (value or 0).bit_length() * 3 // 10 or 1, False
        if isinstance(value, _SCALARS):
            return len(str(value)), False
        if id(value) in self._known:
            return self._known[id(value)]
        self._kept.append(value)
        self._known[id(value)] = (0, False)  # a cycle is for the writer to find
        size, is_lazy = 1 + _least_length(value), isinstance(value, Iterator)
        if size <= self._limit:
            for part in _parts(value):
                part_size, part_is_lazy = self.measure(part)
                size += part_size
                is_lazy |= part_is_lazy
                if size > self._limit:
                    break
        self._known[id(value)] = size, is_lazy
        return size, is_lazy


def _key_text(key: Any) -> str:
    return str(next(iter(pydantic_core.to_jsonable_python({key: None}, fallback=str))))


def _is_mapping(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, Mapping) and _has_no_text(value))


def _is_collection(value: Any) -> bool:
    return isinstance(value, list | tuple | set | frozenset) or (
        isinstance(value, Sequence | Set | MappingView) and _has_no_text(value)
    )


def _has_no_text(value: Any) -> bool:
    """Whether its class has no `__str__`, which would say how it wants to be read."""
    kind: Any = type(value)
    return kind.__str__ is object.__str__ or kind.__module__ == "builtins"


def _is_array(value: Any) -> bool:
    """Whether it is an array, a table or a number of NumPy, pandas and their like."""
    return hasattr(type(value), "__array__")


def _least_length(value: Any) -> int:
    """The characters that a container takes, apart from those of its `_parts`."""
    if _is_mapping(value):
        return 2 * len(value)
    if _is_collection(value):
        return len(value)
    count = getattr(value, "size", None) if _is_array(value) else None
    return 2 * count if isinstance(count, int) else 0


def _parts(value: Any) -> Iterable[Any]:
    if _is_mapping(value):
        return chain(value.keys(), value.values())
    if _is_collection(value):
        return value  # type: ignore[no-any-return]
    if isinstance(value, SimpleNamespace):
        return vars(value).values()
    return value.args if isinstance(value, BaseException) else _fields(value).values()


def _fields(value: Any) -> dict[str, Any]:
    """The fields that pydantic would write of a model or a dataclass."""
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
        fields = {name: getattr(value, name, None) for name in names}
    elif hasattr(kind, "__pydantic_fields__"):
        fields = vars(value) | (value.__pydantic_extra__ or {})
    else:
        return {}
    declared = getattr(kind, "__pydantic_fields__", {})
    return {k: v for k, v in fields.items() if k not in declared or not declared[k].exclude}


def _plain(value: Any) -> Any:
    """A value of a type that pydantic does not know, in types that it does."""
    if _is_mapping(value):
        return dict(value)
    if _is_collection(value):
        # A database's row is a sequence that knows its columns.
        return dict(value) if hasattr(type(value), "keys") else list(value)
    if _is_array(value):  # its `str` leaves out the middle
        if hasattr(type(value), "iloc"):  # pandas: a plain `to_dict` drops rows that share a label
            table = value.to_frame() if value.ndim == 1 else value
            return table.to_dict(orient="split")
        for method in ("to_dict", "tolist", "to_list"):
            if hasattr(type(value), method):
                plain = getattr(value, method)()
                return str(value) if type(plain) is type(value) else plain
    return str(value)
