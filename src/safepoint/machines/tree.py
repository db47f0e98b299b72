"""Routes effects between one controller's machines and its children's (T1, T2, T4, T5).

A `Node` is one controller. A step touches that node alone and returns what must be passed down,
so a cancel costs time in proportion to the tree. What is passed down only ever strengthens a
child, and may therefore arrive late, twice, or in any order. Nothing is ever passed up.
"""

from enum import StrEnum
from typing import Any, NamedTuple

from safepoint.machines import cancel, interrupt

__all__: list[str] = []


class Node(NamedTuple):
    asked: cancel.State = cancel.initial
    signal: interrupt.State = interrupt.initial
    torn_down: bool = False  # its work is being cancelled from outside, with no interrupt
    grace_over: bool = False  # a grace period that it started has passed


class TearDown(NamedTuple):
    """The work that this node belongs to is cancelled: it gets no say and no grace."""


class GraceOver(NamedTuple):
    """The grace period that this node started has passed."""


class Effect(StrEnum):
    ABORT = "abort"  # close the streams and cancel the tools in flight
    CANCEL_BLOCK = "cancel_block"  # cancel whatever else runs under this node
    START_GRACE = "start_grace"


class PassDown(NamedTuple):
    """Effect: give `event` to each live child."""

    event: cancel.Inherit | TearDown


initial = Node()
_SENT = interrupt.Phase.SENT


def is_interrupted(node: Node) -> bool:
    return node.signal.phase is _SENT


def is_aborted(node: Node) -> bool:
    """Nothing may start or go on streaming (C11)."""
    return node.torn_down or node.signal.phase is _SENT


def is_needed(node: Node, has_children: bool) -> bool:
    """Whether the node stays in the tree, with its grace period running.

    One that has ended still passes events on, and a child that has yet to enter its block still
    needs that period to end.
    """
    return has_children or not cancel.is_final(node.asked)


def stops_at(node: Node, after_model: bool, after_tools: bool) -> bool:
    """Whether the node stops at a place that is one or both of the safe points (C9)."""
    asked = node.asked
    return (
        is_aborted(node)
        or (after_model and asked.after_model)
        or (after_tools and asked.after_tools)
    )


def inheritance(node: Node) -> cancel.Inherit | None:
    """What the node's children must have inherited. Without recursion, nothing (T1)."""
    if not node.asked.recursive:
        return None
    return cancel.Inherit(node.asked.after_model, node.asked.after_tools, is_interrupted(node))


def adopt(parent: Node) -> tuple[cancel.Inherit | TearDown, ...]:
    """The events that bring a child, made just now, level with its parent (T2)."""
    inherited = inheritance(parent)
    events = () if inherited is None else (inherited,)
    return (*events, TearDown()) if parent.torn_down or parent.grace_over else events


def step(node: Node, event: Any) -> tuple[Node, tuple[Any, ...]]:
    """Take an event of `cancel`, an `interrupt.Register`, a `TearDown` or a `GraceOver`.

    The effects are this module's, `interrupt.Fire`, and `cancel`'s timer and end.
    """
    if isinstance(event, interrupt.Register):
        signal, fired = interrupt.step(node.signal, event)
        return node._replace(signal=signal), fired
    if isinstance(event, GraceOver):
        return node._replace(grace_over=True), (PassDown(TearDown()),)
    if isinstance(event, TearDown):
        if node.torn_down:
            return node, ()
        return node._replace(torn_down=True), (Effect.ABORT, Effect.CANCEL_BLOCK, PassDown(event))
    if isinstance(event, cancel.Inherit) and cancel.is_final(node.asked):
        return node, (PassDown(event),)  # its children may outlive it
    return _step_cancel(node, event)


def _step_cancel(node: Node, event: Any) -> tuple[Node, tuple[Any, ...]]:
    asked, cancel_effects = cancel.step(node.asked, event)
    signal = node.signal
    effects: list[Any] = []
    for effect in cancel_effects:
        if effect is cancel.Effect.INTERRUPT:
            signal, fired = interrupt.step(signal, interrupt.Send())
            effects += (Effect.ABORT, *fired) if fired else ()
        else:
            effects.append(effect)
    after = Node(asked, signal, node.torn_down, node.grace_over)
    old, new = inheritance(node), inheritance(after)
    if new is not None and new != old:
        effects.append(PassDown(new))
        newly_interrupted = new.interrupted and not (old is not None and old.interrupted)
        # One grace period serves the whole tree: it belongs to the node where the interrupt began.
        if newly_interrupted and not (isinstance(event, cancel.Inherit) and event.interrupted):
            effects.append(Effect.START_GRACE)
    return after, tuple(effects)
