"""`@tool`: makes a tool of an async function, a sync one or a generator (H8)."""

import contextvars
import inspect
import io
import threading
from collections.abc import Callable, Collection, Iterable
from contextlib import aclosing, closing
from typing import Any, Generic, ParamSpec, TypeVar, Unpack, overload

import anyio
import anyio.lowlevel

from safepoint._errors import OutcomeUnknown
from safepoint._eventloop import current_loop
from safepoint._tools.context import ToolContext
from safepoint._tools.results import MAX_RESULT, TOO_LONG, as_text
from safepoint._tools.signatures import Signature
from safepoint._tools.tool import Options, Tool

P = ParamSpec("P")
R = TypeVar("R")

_PIECES_BETWEEN_YIELDS = 2048  # a generator that is always ready would never let a canceller run


class FunctionTool(Tool, Generic[P, R]):
    """A tool that can still be called as the function it was made from."""

    def __init__(
        self,
        function: Callable[P, R],
        name: str | None,
        description: str | None,
        options: Options,
    ) -> None:
        name = name or getattr(function, "__name__", "")
        self._function: Callable[..., Any] = function
        self._signature = signature = Signature(function, name)
        target = function if inspect.isroutine(function) else getattr(function, "func", None)
        target = target or type(function).__call__
        if inspect.iscoroutinefunction(target):
            body = self._call_async
        elif inspect.isasyncgenfunction(target):
            body = self._call_generator
        else:
            body = self._call_in_thread
        super().__init__(
            name, description or signature.description, signature.schema, body, **options
        )

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._function(*args, **kwargs)
        return result

    def _prepare(self, arguments: str) -> dict[str, Any]:
        return self._signature.bind(arguments)

    def _comparable(self, arguments: str, identity: Collection[str] | None) -> Any:
        return self._signature.comparable(arguments, identity)

    def _call_async(self, arguments: dict[str, Any], ctx: ToolContext) -> Any:
        if self._signature.context is not None:
            arguments = arguments | {self._signature.context: ctx}
        return self._function(**arguments)

    async def _call_generator(self, arguments: dict[str, Any], ctx: ToolContext) -> str:
        return await _collect(self._call_async(arguments, ctx), ctx)

    async def _call_in_thread(self, arguments: dict[str, Any], ctx: ToolContext) -> Any:
        if self._signature.context is not None:
            _ = ctx.data  # copied here, for the loop may change the original at any moment
        loop = current_loop()
        outcome: list[tuple[Any, BaseException | None]] = []
        done = anyio.Event()

        def work() -> None:
            try:
                value = self._call_async(arguments, ctx)
                value = _drain(value, ctx) if inspect.isgenerator(value) else value
                if ctx.interrupted:  # it may have given up half way
                    raise InterruptedError
                outcome.append((value, None))
            except BaseException as error:
                outcome.append((None, error))
            loop.call_soon(done.set)

        # Not one of anyio's threads: an abandoned one of those keeps the process from exiting.
        run = contextvars.copy_context().run
        threading.Thread(target=run, args=(work,), name=f"tool {self.name}", daemon=True).start()
        try:
            await done.wait()
        except anyio.get_cancelled_exc_class():
            if not outcome or outcome[0][1] is not None:
                raise
        value, error = outcome[0]
        if error is not None:
            raise error
        # A sync wrapper may hand back an async function's work.
        if inspect.isasyncgen(value):
            return await _collect(value, ctx)
        return await value if inspect.isawaitable(value) else value


class _Output:
    """Reports a generator's pieces, and joins them."""

    def __init__(self, ctx: ToolContext) -> None:
        self._ctx = ctx
        self._text = io.StringIO()
        self.pieces = 0

    def add(self, piece: Any) -> None:
        text = piece if type(piece) is str else as_text(piece)
        if self._text.tell() + len(text) > MAX_RESULT:
            raise OutcomeUnknown(f"It was stopped half way, because its output {TOO_LONG}.")
        self._text.write(text)
        self.pieces += 1
        self._ctx.report(text)

    def joined(self) -> str:
        return self._text.getvalue()


async def _collect(pieces: Any, ctx: ToolContext) -> str:
    output = _Output(ctx)
    async with aclosing(pieces):
        async for piece in pieces:
            output.add(piece)
            if ctx.interrupted or not output.pieces % _PIECES_BETWEEN_YIELDS:
                await anyio.lowlevel.checkpoint()
            if ctx.interrupted:  # the generator holds a shield across its yield
                raise InterruptedError
    return output.joined()


def _drain(pieces: Any, ctx: ToolContext) -> str:
    output = _Output(ctx)
    with closing(pieces):
        for piece in pieces:
            if ctx.interrupted:
                raise InterruptedError
            output.add(piece)
    return output.joined()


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
    """
    options = Options(
        idempotent=idempotent,
        read_only=read_only,
        needs_approval=needs_approval,
        approval_timeout=approval_timeout,
        shield=shield,
        identity=identity,
    )

    def decorate(function: Callable[P, R]) -> FunctionTool[P, R]:
        if not callable(function):
            raise TypeError(f"@tool needs a function, not {function!r}; options go by keyword")
        return FunctionTool(function, name, description, options)

    return decorate if function is None else decorate(function)
