"""Pure state machines: `step(state, event) -> (state, effects)`, with no I/O or clock."""

from safepoint.machines._chart import IllegalEvent

__all__ = ["IllegalEvent"]
