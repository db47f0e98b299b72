"""Writes a sequence of steps for a person: each event, its effects, and what it changed."""

from collections.abc import Iterable, Iterator
from enum import Enum
from typing import Any


def transcript(start: Any, steps: Iterable[tuple[Any, Any, Any]], usual_start: Any) -> list[str]:
    lines = []
    if unusual := ", ".join(_changes(usual_start, start, "")):
        lines.append(f"given {unusual}")
    before = start
    for number, (event, after, effects) in enumerate(steps, 1):
        line = f"{number}. {show(event)}"
        if effects:
            line += f" => {', '.join(map(show, effects))}"
        if type(after) is type(before) and (changed := ", ".join(_changes(before, after, ""))):
            line += f"  [{changed}]"
        lines.append(line)
        before = after
    return lines


def show(value: Any) -> str:
    """A value in short. A record leaves out the fields that have their defaults."""
    if isinstance(value, Enum):
        return str(value.value)
    if isinstance(value, str):
        return value if len(value) <= 120 else f"{value[:40]}... ({len(value)} characters)"
    if _is_record(value):
        if "__str__" in vars(type(value)):
            return str(value)
        fields = ", ".join(
            name if item is True else f"{name}={show(item)}"
            for name, item in value._asdict().items()
            if name not in value._field_defaults or item != value._field_defaults[name]
        )
        return f"{type(value).__name__}({fields})" if fields else type(value).__name__
    if isinstance(value, frozenset):
        return f"{{{', '.join(sorted(map(show, value)))}}}"
    if isinstance(value, tuple):
        return f"({', '.join(map(show, value))})"
    return repr(value)


def _is_record(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def _changes(before: Any, after: Any, path: str) -> Iterator[str]:
    if before == after:
        return
    if _is_record(before) and type(before) is type(after):
        for name, old, new in zip(before._fields, before, after, strict=True):
            yield from _changes(old, new, f"{path}.{name}" if path else name)
    elif type(before) is type(after) is tuple and len(before) == len(after):
        for position, (old, new) in enumerate(zip(before, after, strict=True)):
            yield from _changes(old, new, f"{path}[{position}]")
    else:
        yield f"{path or 'state'}={show(after)}"
