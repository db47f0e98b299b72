"""Runs a sync tool in a thread that can be abandoned (H8).

anyio's own threads will not do: an abandoned one keeps the process from exiting.
"""

import contextvars
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from types import SimpleNamespace
from typing import Any

import anyio
import anyio.from_thread
import anyio.lowlevel

from safepoint._eventloop import current_loop
from safepoint._tools.context import ToolContext, abandon


async def run_in_thread(body: Callable[[], Any], ctx: ToolContext, name: str) -> Any:
    loop, token = current_loop(), anyio.lowlevel.current_token()
    outcome: list[tuple[Any, BaseException | None]] = []
    done = anyio.Event()

    def work() -> None:
        try:
            _act_as_worker_thread(token, ctx)
            value = body()
            stop_if_interrupted(ctx)  # it may have given up half way
            outcome.append((value, None))
        except BaseException as error:
            outcome.append((None, error))
        loop.call_soon(done.set)

    run = contextvars.copy_context().run
    thread = threading.Thread(target=run, args=(work,), name=name, daemon=True)
    thread.start()
    try:
        await done.wait()
    except anyio.get_cancelled_exc_class():
        if not outcome:
            abandon(ctx, thread)
        if not outcome or outcome[0][1] is not None:
            raise
    value, error = outcome[0]
    if error is not None:
        raise error
    return value


class CallThreads(Executor):
    """Such threads, for a framework to run one call's functions in. Leaving it abandons them."""

    def __init__(self, ctx: ToolContext) -> None:
        self._ctx, self._token = ctx, anyio.lowlevel.current_token()
        self._threads: dict[Future[Any], threading.Thread] = {}

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        def work() -> None:
            try:
                _act_as_worker_thread(self._token, self._ctx)
                future.set_result(function(*args, **kwargs))
            except StopIteration:  # which an asyncio future cannot hold
                future.set_exception(RuntimeError("the function raised StopIteration"))
            except BaseException as error:
                future.set_exception(error)

        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        self._threads[future] = threading.Thread(target=work, daemon=True)
        self._threads[future].start()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for future, thread in self._threads.items():
            if not future.done():
                abandon(self._ctx, thread)


def stop_if_interrupted(ctx: ToolContext) -> None:
    if ctx.interrupted:
        raise InterruptedError


def _act_as_worker_thread(token: anyio.lowlevel.EventLoopToken, ctx: ToolContext) -> None:
    """Let the tool start an event loop of its own, and reach ours by `anyio.from_thread`."""
    if (sniffio := sys.modules.get("sniffio")) is not None:
        sniffio.current_async_library_cvar.set(None)  # the copied context says that a loop runs
    # anyio has no public way to adopt a thread. Should this one change, only a call to
    # `from_thread` without a token fails, as it does in any thread that is not anyio's.
    run, run_sync, ours = anyio.from_thread.run, anyio.from_thread.run_sync, token
    backend = SimpleNamespace(
        run_async_from_thread=lambda function, args, token: run(function, *args, token=ours),
        run_sync_from_thread=lambda function, args, token: run_sync(function, *args, token=ours),
        check_cancelled=lambda: stop_if_interrupted(ctx),
    )
    state = getattr(anyio.from_thread, "threadlocals", SimpleNamespace())
    state.current_token = SimpleNamespace(backend_class=backend, native_token=token.native_token)
