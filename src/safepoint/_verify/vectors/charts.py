"""One machine's events, effects and observations as JSON, for vectors at the level `chart`."""

import functools
import importlib
import json
import pkgutil
from enum import Enum
from types import ModuleType
from typing import Any

from pydantic import TypeAdapter

import safepoint.machines
from safepoint.machines._chart import IllegalEvent, Machine, event_name


@functools.cache
def modules() -> dict[str, ModuleType]:
    """Each module that declares a machine, by the machine's name."""
    found = (
        importlib.import_module(f"safepoint.machines.{info.name}")
        for info in pkgutil.iter_modules(safepoint.machines.__path__)
    )
    return {module.MACHINE.name: module for module in found if hasattr(module, "MACHINE")}


def encode(value: Any) -> Any:
    """An event or an effect: an enum is its value, and a named tuple is an object with an `op`."""
    if isinstance(value, Enum):
        return value.value
    if hasattr(value, "_fields"):
        fields = {name: encode(field) for name, field in value._asdict().items()}
        return {"op": event_name(type(value)), **fields}
    return value


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def decode(kinds: dict[str, Any], event: dict[str, Any]) -> Any:
    """The event as the named tuple that its `op` names. Raises a ValueError if it is none."""
    fields = dict(event)
    op = fields.pop("op", None)
    if not isinstance(op, str) or op not in kinds:
        raise ValueError(f"unknown op {json.dumps(op):.40}; the ops are {', '.join(kinds)}")
    return _adapter(kinds[op]).validate_json(json.dumps(fields), strict=True)


class ChartPlayer:
    def __init__(self, module: ModuleType) -> None:
        self.machine: Machine[Any] = module.MACHINE
        self.observe = module.observe
        self.state = self.machine.initial

    def play(self, event: dict[str, Any]) -> dict[str, Any]:
        effects: list[Any] | None = None
        try:
            self.state, done = self.machine.step(self.state, decode(self.machine.events, event))
            effects = [encode(effect) for effect in done]
        except IllegalEvent:
            pass
        return {"state": self.observe(self.state), "effects": effects}
