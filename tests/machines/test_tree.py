"""The tree's routing, case by case. The compositions check that the cases add up to the rules."""

import pytest

from safepoint.machines import cancel, interrupt, tree
from safepoint.machines.cancel import Inherit, Request
from safepoint.machines.interrupt import Fire
from safepoint.machines.tree import Effect, GraceOver, PassDown, TearDown

INTERRUPTED = Inherit(True, True, True)
AFTER_MODEL = Inherit(True, False, False)
ABORTS = (Effect.ABORT, Fire(0, 0))


def after(*events):
    node, effects = tree.initial, ()
    for event in events:
        node, effects = tree.step(node, event)
    return node, effects


@pytest.mark.parametrize(
    ("events", "effects"),
    [
        ([Request()], ABORTS),
        ([Request(), Request()], ()),
        ([Request(), interrupt.Register()], (Fire(0, 1),)),
        ([Request(after_model=True, timeout=1)], (cancel.Effect.SET_TIMER,)),
        ([Request(after_model=True, recursive=True)], (PassDown(AFTER_MODEL),)),
        ([Request(after_model=True, recursive=True)] * 2, ()),
        ([Request(recursive=True)], (*ABORTS, PassDown(INTERRUPTED), Effect.START_GRACE)),
        ([AFTER_MODEL, Request()], (*ABORTS, PassDown(INTERRUPTED), Effect.START_GRACE)),
        ([Request(), AFTER_MODEL], (PassDown(INTERRUPTED), Effect.START_GRACE)),
        ([Request(True, False, True, 1), cancel.Tick(1), Request()], (PassDown(INTERRUPTED),)),
        ([INTERRUPTED], (*ABORTS, PassDown(INTERRUPTED))),
        ([cancel.Finished(), AFTER_MODEL], (PassDown(AFTER_MODEL),)),
        ([cancel.Finished(), Request(recursive=True)], ()),
        ([GraceOver()], (PassDown(TearDown()),)),
        ([TearDown()], (Effect.ABORT, Effect.CANCEL_BLOCK, PassDown(TearDown()))),
        ([TearDown(), TearDown()], ()),
    ],
)
def test_the_last_events_effects(events, effects):
    assert after(*events)[1] == effects


@pytest.mark.parametrize(
    ("events", "adopted"),
    [
        ([], ()),
        ([Request()], ()),
        ([AFTER_MODEL], (AFTER_MODEL,)),
        ([TearDown()], (TearDown(),)),
        ([Request(recursive=True), GraceOver()], (INTERRUPTED, TearDown())),
    ],
)
def test_a_late_child_is_brought_level(events, adopted):
    assert tree.adopt(after(*events)[0]) == adopted


@pytest.mark.parametrize(
    ("event", "stops"),
    [
        (interrupt.Register(), (False, False, False)),
        (Request(after_model=True), (False, True, False)),
        (Request(after_tools=True), (False, False, True)),
        (Request(), (True, True, True)),
        (TearDown(), (True, True, True)),
    ],
)
def test_where_a_node_stops(event, stops):
    places = [(False, False), (True, False), (False, True)]
    assert tuple(tree.stops_at(after(event)[0], *place) for place in places) == stops
