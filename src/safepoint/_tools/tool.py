"""What a tool is to the runner."""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

from safepoint._checks import check_seconds
from safepoint._journal import codec
from safepoint._tools.context import ToolContext
from safepoint.machines import call

if TYPE_CHECKING:
    from safepoint._runtime.conversation import Call
    from safepoint._runtime.runner import Runner

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Tool:
    """A tool with a ready JSON Schema. Use `@tool` to make one from a function.

    `call(arguments, ctx)` is awaited with the decoded arguments, which it must check itself.
    The options are those of `tool`.
    """

    def __init__(
        self,
        name: str,
        description: str,
        parameters: Mapping[str, Any],
        call: Callable[[dict[str, Any], ToolContext], Awaitable[Any]],
        *,
        idempotent: bool = False,
        read_only: bool = False,
        needs_approval: bool = False,
        approval_timeout: float | None = None,
        shield: bool = False,
    ) -> None:
        if not _NAME.fullmatch(name):
            raise ValueError(
                f"providers refuse the tool name {name!r}; use 1 to 64 letters, digits, _ or -"
            )
        if approval_timeout is not None:
            check_seconds("approval_timeout", approval_timeout)
        self.name = name
        self.description = description
        self.parameters = parameters
        self.idempotent = idempotent
        self.read_only = read_only
        self.needs_approval = needs_approval
        self.approval_timeout = approval_timeout
        self.shield = shield
        self._call = call
        self._policy = _policy(idempotent or read_only, needs_approval)

    def _prepare(self, arguments: str) -> dict[str, Any]:
        """The arguments for `_call`, or a ValueError that tells the model what is wrong."""
        return codec.parse_object(arguments) or {}

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"


def _policy(repeatable: bool, needs_approval: bool) -> call.Policy:
    return call.Policy(repeatable=repeatable, needs_approval=needs_approval)


class OwnTool(Tool):
    """A tool that acts on the run itself. It is safe to repeat, and plan mode lets it through."""

    at_once = True  # it is applied as it is judged, in one write with its result

    def __init__(self, name: str, description: str, parameters: Mapping[str, Any]) -> None:
        super().__init__(name, description, parameters, self._never, read_only=True)

    async def _never(self, arguments: dict[str, Any], ctx: ToolContext) -> None:
        raise TypeError(f"{self.name} can be called only by the agent that has it")

    def apply(self, runner: "Runner", one: "Call", arguments: dict[str, Any]) -> None:
        """If `at_once`: settle the call, or ask about it."""
        raise NotImplementedError

    async def run(self, runner: "Runner", one: "Call", arguments: dict[str, Any]) -> None:
        """Otherwise: the body, which records the call's result or its abort."""
        raise NotImplementedError


def object_schema(required: list[str], **properties: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def text_argument(arguments: Mapping[str, Any], name: str) -> str:
    if not isinstance(value := arguments.get(name), str):
        raise ValueError(f"{name} must be a string")
    return value
