"""Runs a sync tool in a thread that can be abandoned (H8).

anyio's own threads will not do: an abandoned one keeps the process from exiting.
"""

import contextvars
import sys
import threading
from collections.abc import Callable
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
