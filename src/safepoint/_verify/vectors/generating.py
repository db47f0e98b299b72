"""Finds, for each transition of a machine, a shortest case that takes it."""

import json
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from safepoint._errors import SafepointError
from safepoint._verify.vectors import charts
from safepoint.machines._chart import Edge, Machine

Path = tuple[Any, ...]


def edge_taken(machine: Machine[Any], state: Any, event: Any) -> Edge | None:
    for edge in machine.edges:
        if (edge.source is state[0] and edge.event is type(event)) and all(
            guard(state, event) == wanted for guard, wanted in edge.guards
        ):
            return edge
    return None
