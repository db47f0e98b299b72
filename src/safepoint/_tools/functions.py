"""`@tool`: makes a tool of an async function, a sync one or a generator (H8)."""

import copy
import inspect
from collections.abc import Callable, Iterable
from functools import partial
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack, overload

from safepoint._tools import callables
from safepoint._tools.context import ToolContext, pin_data
from safepoint._tools.generators import collect, collect_sync
from safepoint._tools.threads import run_in_thread
from safepoint._tools.tool import Implementation, Options, Tool

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
Owner = TypeVar("Owner")


class FunctionTool(Tool, Generic[P, R]):
    """A tool that can still be called as the function it was made from."""

    def __init__(
        self,
        function: Callable[P, R],
        name: str | None,
        description: str | None,
        options: Options,
    ) -> None:
        # It loads pydantic's models, which a program that has no such tool need not wait for.
        from safepoint._tools.signatures import Signature

        for layer in callables.layers(function):
            if isinstance(layer, Tool):  # a new tool would lack its options, such as an approval
                raise TypeError(
                    f"{layer.name} is a tool already; use its with_options(...), "
                    "or make the new tool of the plain function"
                )
        name = name or callables.name_of(function)
        self._function: Callable[..., Any] = function
        self._needs_self = callables.is_unbound_method(function)
        self._is_async = is_async(function)
        self._signature = signature = Signature(function, name, skip_self=self._needs_self)
        description = description or signature.description
        super().__init__(name, description, signature.schema, self._run, **options)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._function(*args, **kwargs)
        return result

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "FunctionTool[Concatenate[Owner, Q], R]", instance: Owner, owner: type | None = None
    ) -> "FunctionTool[Q, R]": ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Self: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """Of a method, the tool that calls it on `instance`."""
        if instance is None or not self._needs_self:
            return self
        bound = copy.copy(self)
        # Each access makes a new tool, so an option that was assigned to one would be lost.
        function = MethodType(self._function, instance)
        vars(bound).update(_function=function, _needs_self=False, _is_fixed=True)
        return bound

    def _given_body(self) -> Callable[..., Any]:
        return self._function

    def _implementation(self) -> Implementation:
        if self._needs_self:
            raise TypeError(f"tool {self.name} is a method; take it from an instance of its class")
        return super()._implementation()._replace(call=self._run)  # a copy runs its own function

    def _check_together(self, **new: Any) -> None:
        super()._check_together(**new)
        if new.get("resumable") and not any(map(is_async, callables.layers(self._function))):
            raise TypeError(f"the resumable tool {self.name} must be async, to await its steps")

    def _prepare(self, arguments: str) -> dict[str, Any]:
        return self._signature.validate(arguments)

    def _fingerprints(self, arguments: str) -> Iterable[str]:
        return self._signature.fingerprints(arguments, self.identity)

    def _argument_name(self, name: str) -> str:
        return self._signature.key_of(name)

    async def _run(self, values: dict[str, Any], ctx: ToolContext) -> Any:
        args, keywords = self._signature.bind(values, ctx)
        if self._is_async:
            value = self._function(*args, **keywords)
        else:
            if self._signature.contexts:
                pin_data(ctx)  # here, for the loop may change the original at any moment
            body = partial(_call_sync, partial(self._function, *args, **keywords), ctx)
            value = await run_in_thread(body, ctx, f"tool {self.name}")
        # A wrapper, sync or async, may hand back an async function's work before it has begun.
        if inspect.isawaitable(value):
            value = await value
        while inspect.iscoroutine(value):
            value = await value
        return await collect(value, ctx) if inspect.isasyncgen(value) else value


def function_of(tool: FunctionTool[..., Any]) -> Callable[..., Any]:
    return tool._function  # noqa: SLF001


def is_async(function: Any) -> bool:
    while isinstance(function, partial):
        function = function.func
    target = function if inspect.isroutine(function) else type(function).__call__
    return inspect.iscoroutinefunction(target) or inspect.isasyncgenfunction(target)


def _call_sync(function: Callable[[], Any], ctx: ToolContext) -> Any:
    value = function()
    return collect_sync(value, ctx) if inspect.isgenerator(value) else value


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[Options],
) -> FunctionTool[P, R]: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, **options: Unpack[Options]
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    idempotent: bool = False,
    read_only: bool = False,
    needs_approval: bool = False,
    approval_timeout: float | None = None,
    shield: bool = False,
    identity: Iterable[str] | None = None,
    timeout: float | None = None,
    sequential: bool = False,
    resumable: bool = False,
) -> Any:
    """Make a tool of a function. Its schema comes from the type hints and the docstring.

    A sync function runs in a thread. A generator's pieces are streamed, and joined as its result.

    Args:
        idempotent: A call that was cut off may run again, with the same idempotency key.
        read_only: The same, and the tool also runs in plan mode.
        needs_approval: The run suspends until a person approves each call.
        approval_timeout: Seconds after which a call that has not started is denied.
        shield: The interrupt waits for the call instead of cancelling it.
        identity: The arguments that identify an effect. A call that agrees in these with one
            whose outcome is unknown counts as its repeat. By default all arguments count.
        timeout: Seconds after which a call is cut. Its outcome is then unknown.
        sequential: A call runs alone: after the earlier ones of its reply, and before the later.
        resumable: Its effects are all in `ctx.step`s, so it runs again from its top after a stop.
    """
    options = Options(
        idempotent=idempotent,
        read_only=read_only,
        needs_approval=needs_approval,
        approval_timeout=approval_timeout,
        shield=shield,
        identity=identity,
        timeout=timeout,
        sequential=sequential,
        resumable=resumable,
    )

    def decorate(function: Callable[P, R]) -> FunctionTool[P, R]:
        if not callable(function):
            raise TypeError(f"@tool needs a function, not {function!r}; options go by keyword")
        return FunctionTool(function, name, description, options)

    return decorate if function is None else decorate(function)
