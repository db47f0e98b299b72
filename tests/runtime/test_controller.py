import contextlib
import itertools
import math
import signal
import threading

import anyio
import pytest

import safepoint as sp
from safepoint._engine.requests import mode_named
from tests.support.runs import SAFE_POINTS, rule

pytestmark = pytest.mark.anyio

MODEL, TOOLS = sp.Mode.AFTER_MODEL, sp.Mode.AFTER_TOOLS


class Source:
    def __init__(self, chunks=(), stall=False):
        self.chunks, self.stall, self.reads, self.closed = iter(chunks), stall, 0, False

    def __aiter__(self):
        return self

    async def __anext__(self):
        self.reads += 1
        for chunk in self.chunks:
            return chunk
        if self.stall:
            await anyio.sleep_forever()
        raise StopAsyncIteration

    async def aclose(self):
        await anyio.lowlevel.checkpoint()
        self.closed = True


async def drain(control, source):
    async with control.stream(source) as chunks:
        return [chunk async for chunk in chunks]


@rule("C2")
def test_modes_join_and_bad_ones_are_refused():
    assert sp.Mode.IMMEDIATE | MODEL is sp.Mode.IMMEDIATE
    assert mode_named(["after_tools", "after_tools"]) is TOOLS
    assert SAFE_POINTS != sp.Mode.IMMEDIATE
    with pytest.raises(ValueError, match="mode must be"):
        sp.Controller().cancel(MODEL & TOOLS)
    with pytest.raises(TypeError):
        sp.Controller().cancel("after_model")
    with pytest.raises(ValueError, match="NaN"):
        sp.Controller().cancel(MODEL, timeout=math.nan)


@rule("C1", "C8", "C9")
async def test_a_safe_point_request_stops_only_there():
    async with sp.Controller() as control:
        assert not control.stop_at(TOOLS)
        first = control.cancel(TOOLS)
        assert not control.stop_at(MODEL)
        assert control.stop_at(TOOLS)
    late = control.cancel()
    assert (first.contributed, late.contributed) == (True, False)
    assert await first.wait() == await late.wait() == "cancelled"


@rule("C1", "C8")
async def test_reaching_the_end_is_already_ended_even_after_the_interrupt():
    async with sp.Controller() as control:
        handle = control.cancel()
    assert await handle.wait() == "already_ended"


@rule("C4", "C8")
def test_the_earliest_deadline_interrupts(on_virtual_clock):
    async def main():
        with pytest.raises(sp.StreamCancelled):
            async with sp.Controller() as control:
                handles = [control.cancel(MODEL, timeout=t) for t in (9, 3, math.inf, 5)]
                await drain(control, Source(stall=True))
        handles.append(control.cancel())
        return anyio.current_time(), {await handle.wait() for handle in handles}

    assert on_virtual_clock(main) == (3, {"timed_out"})


@rule("C4")
@pytest.mark.parametrize("timeout", [0, -1, -math.inf, 0.001])
async def test_a_timeout_that_is_up_interrupts(timeout):
    async with sp.Controller() as control:
        handle = control.cancel(TOOLS, timeout=timeout)
        with pytest.raises(sp.StreamCancelled), control.interruptible():
            await anyio.sleep_forever()
    assert await handle.wait() == "timed_out"


@rule("C5", "C6")
async def test_each_callback_runs_once_whatever_the_others_do():
    ran = []
    async with sp.Controller() as control:
        control.on_interrupt(lambda: 1 / 0)
        control.on_interrupt(lambda: (ran.append("early"), control.cancel()))
        control.cancel(MODEL)
        assert control.stop_at(MODEL) and not ran
        control.cancel()
        control.cancel()
        control.on_interrupt(lambda: ran.append("late"))
        assert ran == ["early", "late"]
    control.on_interrupt(lambda: ran.append("after the end"))
    assert ran == ["early", "late", "after the end"]


@rule("C3")
@pytest.mark.parametrize("sender", ["thread", "signal"])
async def test_a_request_from_outside_wakes_an_idle_loop(sender):
    handles = []
    async with sp.Controller() as control:

        def cancel(*_):
            handles.append(control.cancel())

        if sender == "signal" and threading.current_thread() is not threading.main_thread():
            pytest.skip("signal handlers need the main thread")
        old = signal.signal(signal.SIGUSR1, cancel) if sender == "signal" else None
        main = threading.main_thread().ident
        send = cancel if sender == "thread" else lambda: signal.pthread_kill(main, signal.SIGUSR1)
        thread = threading.Thread(target=send)
        with pytest.raises(sp.StreamCancelled), control.interruptible():
            thread.start()
            await anyio.sleep_forever()
    thread.join()
    if old is not None:
        signal.signal(signal.SIGUSR1, old)
    assert handles[0].contributed and await handles[0].wait() == "cancelled"


@rule("C3")
async def test_contributed_is_exact_when_a_thread_races_the_end():
    for _ in range(200):
        fired, handles = [], []
        async with sp.Controller() as control:
            control.on_interrupt(lambda fired=fired: fired.append(1))
            thread = threading.Thread(target=lambda c=control, h=handles: h.append(c.cancel()))
            thread.start()
        thread.join()
        await anyio.lowlevel.checkpoint()
        assert handles[0].contributed == bool(fired)


@rule("C11")
@pytest.mark.parametrize("chunks", [(), itertools.repeat("x")], ids=["stalled", "always ready"])
async def test_the_interrupt_aborts_and_closes_a_stream(chunks):
    source = Source(chunks, stall=True)

    async def cancel():
        control.cancel()

    async with sp.Controller() as control, anyio.create_task_group() as tasks:
        tasks.start_soon(cancel)
        with pytest.raises(sp.StreamCancelled):
            await drain(control, source)
    assert source.closed


@rule("C11")
async def test_no_buffered_chunk_follows_the_interrupt_and_a_later_stream_is_not_read():
    seen, later = [], Source("abc")
    async with sp.Controller() as control:
        with pytest.raises(sp.StreamCancelled):
            async with control.stream(Source("abc")) as chunks:
                async for chunk in chunks:
                    seen.append(chunk)
                    handle = control.cancel()
        with pytest.raises(sp.StreamCancelled):
            await drain(control, later)
        with pytest.raises(sp.StreamCancelled), control.interruptible():
            seen.append("a region began")
    assert (seen, later.reads, later.closed) == (["a"], 0, True)
    assert await handle.wait() == "cancelled"


@rule("C11")
@pytest.mark.parametrize("cancel", [True, False])
async def test_a_source_may_hold_a_scope_across_its_yield(cancel):
    closed = []

    async def source():
        try:
            with anyio.CancelScope():
                yield 1
                yield 2
        finally:
            closed.append(True)

    async with sp.Controller() as control, control.stream(source()) as chunks:
        assert await anext(chunks) == 1
        if cancel:
            control.cancel()
            with pytest.raises(sp.StreamCancelled):
                await anext(chunks)
    assert closed


@rule("T1", "T2", "C7")
async def test_recursion_reaches_children_late_or_early():
    async with sp.Controller() as root, root.child() as child, child.child() as grandchild:
        root.cancel(MODEL)
        assert not child.stop_at(SAFE_POINTS)
        root.cancel(MODEL, recursive=True)
        assert grandchild.stop_at(MODEL) and not grandchild.stop_at(TOOLS)
        root.cancel(TOOLS)
        assert grandchild.stop_at(TOOLS)
        root.cancel()
        fired = []
        async with grandchild.child() as late:
            late.on_interrupt(lambda: fired.append(1))
        assert fired == [1]


@rule("T5")
async def test_cancelling_flows_down_only():
    async with sp.Controller() as root, root.child() as one, root.child() as other:
        one.cancel(recursive=True)
        assert one.stop_at(MODEL)
        assert not root.stop_at(SAFE_POINTS) and not other.stop_at(SAFE_POINTS)


@rule("T4")
@pytest.mark.parametrize(("obeys", "delay"), [(True, 0), (False, 2.5)])
def test_descendants_share_one_grace_period(on_virtual_clock, obeys, delay):
    fired_at = []

    async def descend(parent, depth):
        async with parent.child() as control, anyio.create_task_group() as tasks:
            stop = anyio.Event()
            control.on_interrupt(lambda: fired_at.append(anyio.current_time()))
            control.on_interrupt(stop.set)
            if depth:
                tasks.start_soon(descend, control, depth - 1)
            await (stop.wait() if obeys else anyio.sleep_forever())

    async def main():
        async with anyio.create_task_group() as outside:
            async with sp.Controller(grace=2.5) as root:
                outside.start_soon(descend, root, 2)
                await anyio.sleep(1)
                root.cancel(recursive=True)
            return anyio.current_time() - 1

    assert on_virtual_clock(main) == delay
    assert fired_at == [1, 1, 1]


@rule("C12", "C13")
async def test_an_exception_or_a_cancelled_task_interrupts_and_propagates():
    fired = []
    with pytest.raises(KeyError):
        async with sp.Controller() as failing:
            failing.child().on_interrupt(lambda: fired.append("child"))
            raise KeyError
    with anyio.CancelScope() as scope:
        async with sp.Controller() as cancelled:
            cancelled.on_interrupt(lambda: fired.append("own"))
            scope.cancel()
            await anyio.sleep_forever()
    assert fired == ["child", "own"] and scope.cancelled_caught
    assert await failing.cancel().wait() == "already_ended"
    assert await cancelled.cancel().wait() == "cancelled"


async def test_a_request_before_the_block_counts_and_misuse_is_refused():
    control = sp.Controller()
    control.cancel(MODEL)
    async with control:
        assert control.stop_at(MODEL)
        with pytest.raises(TypeError, match="async"):
            control.on_interrupt(anyio.sleep_forever)
    with pytest.raises(sp.Refused):
        await control.__aenter__()
    with pytest.raises(sp.Refused):
        control.child()


@rule("C11")
async def test_a_source_that_swallows_its_cancellation_does_not_look_whole():
    async def source():
        control.cancel()
        with contextlib.suppress(anyio.get_cancelled_exc_class()):
            await anyio.sleep_forever()
        return
        yield

    async with sp.Controller() as control:
        with pytest.raises(sp.StreamCancelled):
            await drain(control, source())


@rule("T4")
def test_a_child_that_enters_after_its_parent_left_has_the_same_grace(on_virtual_clock):
    async def work(child):
        async with child:
            await anyio.sleep_forever()

    async def main():
        async with anyio.create_task_group() as tasks, sp.Controller() as control:
            tasks.start_soon(work, control.child())
            control.cancel(recursive=True)
        return anyio.current_time()

    assert on_virtual_clock(main) == 1
