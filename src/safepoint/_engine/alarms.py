"""When a parked call can go on, and with it when a run at rest is due (D3). These only look."""

from collections.abc import Iterator

from safepoint._engine.state import Call, Conversation, State, ToolWait
from safepoint.machines.schedule import AT_ONCE as AT_ONCE


def signal_for(state: State, wait: ToolWait) -> str | None:
    """The id of the signal that the wait takes. One that came too late is kept for the next."""
    ids = state.unclaimed.get(wait.signal or "")
    if ids and (wait.until is None or state.signals[ids[0]].t < wait.until):
        return ids[0]
    return None


def time_of(state: State, wait: ToolWait) -> int | None:
    """From when the wait is over. None if only a signal can end it."""
    return AT_ONCE if wait.is_over or signal_for(state, wait) else wait.until


def _times_of(state: State, call: Call) -> Iterator[int]:
    times = (time_of(state, state.tool_waits[call.key, name]) for name in call.awaits)
    return (time for time in times if time is not None)


def is_ready(state: State, call: Call, now: int) -> bool:
    return any(time <= now for time in _times_of(state, call))


def parked_calls(state: State) -> Iterator[tuple[Conversation, Call]]:
    for number, index in state.parked:
        conversation = state.conversations[number]
        yield conversation, conversation.calls[index]


def ready_calls(state: State, now: int) -> Iterator[tuple[Conversation, Call]]:
    return (each for each in parked_calls(state) if is_ready(state, each[1], now))


def wake_time(state: State) -> int | None:
    """From when a suspended run is due. None if a person stopped it, or no time would wake it."""
    return next_time(state) if state.is_waiting else None


def next_time(state: State) -> int | None:
    """When the first wait is over, or the first approval expires."""
    times = [time for _, call in parked_calls(state) for time in _times_of(state, call)]
    expiries = (state.open_question(each)[2].expires for each in state.questions)
    return min([*times, *filter(None, expiries)], default=None)
