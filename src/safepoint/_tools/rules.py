"""A tool's options, as the engine sees them."""

from collections.abc import Hashable
from functools import partial
from types import MethodType

from safepoint._engine.rules import ToolKind, ToolRules
from safepoint._tools import builtins
from safepoint._tools.tool import Tool, scheduling_of, source_of


class RulesOf(ToolRules):
    """Reads the tool each time, for users may assign its options after an agent has it."""

    _tool: Tool
    _is_built_in: bool

    def __init__(self, tool: Tool) -> None:
        kind = tool.kind if isinstance(tool, builtins.BuiltIn) else ToolKind.FUNCTION
        agent = tool.definition.as_child.rules if isinstance(tool, builtins.SubAgent) else None
        vars(self).update(
            _tool=tool, _is_built_in=kind is not ToolKind.FUNCTION, kind=kind, agent=agent
        )

    @property
    def repeatable(self) -> bool:
        return self.read_only or self._tool.idempotent

    @property
    def read_only(self) -> bool:
        return self._tool.read_only or self._is_built_in

    @property
    def needs_approval(self) -> bool:
        return self._tool.needs_approval

    @property
    def approval_timeout(self) -> float | None:
        return self._tool.approval_timeout

    @property
    def shield(self) -> bool:
        return self._tool.shield

    @property
    def sequential(self) -> bool:
        return scheduling_of(self._tool).sequential

    @property
    def timeout(self) -> float | None:
        return scheduling_of(self._tool).timeout

    @property
    def resumable(self) -> bool:
        return scheduling_of(self._tool).resumable

    @property
    def source(self) -> Hashable:
        return _mark_of(source_of(self._tool))


def _mark_of(value: object) -> Hashable:
    """Equal for one function with the same values bound to it. It runs no user's `__eq__`."""
    if isinstance(value, partial):
        keywords = frozenset((name, _mark_of(each)) for name, each in value.keywords.items())
        return _mark_of(value.func), tuple(map(_mark_of, value.args)), keywords
    if isinstance(value, MethodType):
        return _mark_of(value.__func__), id(value.__self__)
    if type(value) in (str, int, float):
        return repr(value)
    return None if value is None else id(value)
