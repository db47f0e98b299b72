"""The turn's decisions, case by case. The compositions check that they add up to the rules."""

import pytest

from safepoint._verify.runner.state import World
from safepoint.machines import IllegalEvent, call, lifecycle, tree
from safepoint.machines import _old_turn as turn
from safepoint.machines._old_turn import Act, Cause, Point, State, Tail
from safepoint.machines.cancel import Request

INTERRUPTED = tree.step(tree.initial, Request())[0]
AFTER_MODEL = tree.step(tree.initial, Request(after_model=True))[0]
AFTER_TOOLS = tree.step(tree.initial, Request(after_tools=True))[0]
PAUSED = tree.step(tree.initial, Request(True, True, recursive=True))[0]
TORN_DOWN = tree.step(tree.initial, tree.TearDown())[0]

PROMPTED = State(Tail.INPUT)
ANSWERED = State(point=Point.BOUNDARY, rounds=1)
REPLIED = State(Tail.CALLS, 2, 2, 0, Point.AFTER_MODEL, 1)
MARKED = REPLIED._replace(waiting=0, marked=2)
ASKED = REPLIED._replace(waiting=0, point=Point.NONE)
RESULTS_IN = State(Tail.INPUT, point=Point.AFTER_TOOLS, rounds=1)

HOOKS = {"has_hooks": True}
SLOW_HOOKS = {"has_hooks": True, "hooks_may_wait": True}
CUT = {"steering": True, "cutting": True}
LOOP = {"counts_rounds": True, "loop_goes_on": True}
LIVE = {"children_open": True, "children_live": True}
DORMANT = {"children_open": True, "children_dormant": True}

CASES = [
    (PROMPTED, World(), Act.CALL_MODEL),
    (PROMPTED, World(saved=False), Act.SAVE),
    (PROMPTED, World(PAUSED), Act.CALL_MODEL),
    (PROMPTED, World(INTERRUPTED), Act.STOP),
    (PROMPTED, World(failed=True, commands=True), Act.STOP),
    (PROMPTED, World(latched=True), Act.STOP),
    (PROMPTED, World(held=True), Act.STOP),
    (PROMPTED, World(**HOOKS), Act.POLL_HOOKS),
    (PROMPTED._replace(polled=True), World(**HOOKS), Act.CALL_MODEL),
    (PROMPTED, World(**DORMANT), Act.START_CHILDREN),
    (PROMPTED, World(commands=True), Act.APPLY_COMMANDS),
    (PROMPTED, World(INTERRUPTED, commands=True), Act.STOP),
    (PROMPTED._replace(charged=True), World(commands=True, **LOOP), Act.CALL_MODEL),
    (PROMPTED, World(counts_rounds=True), Act.CHARGE_ROUND),
    (PROMPTED, World(**LOOP, **HOOKS), Act.POLL_HOOKS),
    (PROMPTED, World(steering=True, steers_singly=True), Act.DELIVER_STEERING),
    (PROMPTED._replace(steered=True), World(steering=True), Act.DELIVER_STEERING),
    (PROMPTED._replace(steered=True), World(steering=True, steers_singly=True), Act.CALL_MODEL),
    (PROMPTED._replace(steered=True), World(steers_singly=True, **CUT), Act.DELIVER_STEERING),
    (PROMPTED, World(AFTER_TOOLS, **CUT), Act.CALL_MODEL),
    (PROMPTED, World(follow_ups=True), Act.CALL_MODEL),
    (State(Tail.PARTIAL), World(), Act.NUDGE),
    (RESULTS_IN, World(AFTER_MODEL), Act.CALL_MODEL),
    (RESULTS_IN, World(AFTER_TOOLS), Act.STOP),
    (RESULTS_IN, World(max_rounds=1), Act.STOP),
    (RESULTS_IN._replace(rounds=2), World(max_rounds=1), Act.STOP),
    (RESULTS_IN, World(AFTER_TOOLS, **LIVE), Act.HURRY_CHILDREN),
    (RESULTS_IN, World(PAUSED, **LIVE), Act.STOP_CHILDREN),
    (RESULTS_IN, World(latched=True, **LIVE), Act.STOP_CHILDREN),
    (RESULTS_IN, World(PAUSED, saved=False, **LIVE), Act.SAVE),
    (RESULTS_IN, World(failed=True, saved=False, **LIVE), Act.STOP_CHILDREN),
    (ANSWERED, World(), Act.COMPLETE),
    (ANSWERED, World(INTERRUPTED, latched=True), Act.COMPLETE),
    (ANSWERED, World(asking=True), Act.STOP),
    (ANSWERED, World(steering=True, follow_ups=True), Act.DELIVER_STEERING),
    (ANSWERED, World(follow_ups=True, counts_rounds=True), Act.DELIVER_FOLLOW_UPS),
    (ANSWERED, World(AFTER_MODEL, follow_ups=True), Act.STOP),
    (ANSWERED, World(AFTER_TOOLS, follow_ups=True), Act.STOP),
    (ANSWERED, World(follow_ups=True, **LOOP), Act.CHARGE_ROUND),
    (ANSWERED, World(**LOOP), Act.CHARGE_ROUND),
    (ANSWERED, World(**LIVE), Act.HURRY_CHILDREN),
    (ANSWERED, World(saved=False, **LIVE), Act.SAVE),
    (ANSWERED, World(**DORMANT), Act.COMPLETE),
    (ANSWERED._replace(poll_owed=True), World(), Act.COMPLETE),
    (ANSWERED._replace(poll_owed=True), World(saved=False, **HOOKS), Act.POLL_HOOKS),
    (ANSWERED._replace(poll_owed=True), World(saved=False, **SLOW_HOOKS), Act.SAVE),
    (ANSWERED._replace(poll_owed=True), World(**SLOW_HOOKS), Act.POLL_HOOKS),
    (turn.initial, World(), Act.COMPLETE),
    (turn.initial, World(AFTER_TOOLS, **CUT), Act.DELIVER_STEERING),
    (turn.initial, World(**DORMANT), Act.START_CHILDREN),
    (turn.initial, World(**LIVE), Act.JOIN_CHILDREN),
    (turn.initial, World(children_open=True), Act.STOP),
    (turn.initial, World(INTERRUPTED, **DORMANT), Act.STOP),
    (REPLIED, World(), Act.JUDGE),
    (REPLIED, World(AFTER_TOOLS, latched=True), Act.JUDGE),
    (REPLIED, World(AFTER_MODEL), Act.STOP),
    (REPLIED, World(failed=True), Act.STOP),
    (REPLIED, World(**HOOKS), Act.JUDGE),
    (REPLIED._replace(poll_owed=True), World(**HOOKS), Act.POLL_HOOKS),
    (REPLIED, World(**CUT), Act.CLOSE),
    (REPLIED, World(AFTER_TOOLS, **CUT), Act.JUDGE),
    (REPLIED._replace(cut=True), World(), Act.CLOSE),
    (REPLIED._replace(cut=True), World(AFTER_TOOLS, **CUT), Act.STOP),
    (REPLIED._replace(stalled=True), World(), Act.STOP),
    (MARKED, World(), Act.RUN),
    (MARKED, World(saved=False), Act.SAVE),
    (MARKED, World(**DORMANT), Act.START_CHILDREN),
    (MARKED, World(AFTER_MODEL), Act.WITHDRAW),
    (MARKED, World(**CUT), Act.WITHDRAW),
    (MARKED._replace(stalled=True), World(), Act.WITHDRAW),
    (ASKED, World(asking=True), Act.STOP),
]


def test_the_next_act():
    assert [case for case in CASES if turn.advance(*case[:2])[1] is not case[2]] == []


def test_what_an_act_leaves_behind():
    busy = State(Tail.INPUT, rounds=1, cut=True, steered=True, charged=True)
    assert turn.advance(busy, World())[0] == State(Tail.INPUT, point=Point.NONE, rounds=2)
    polled = turn.advance(REPLIED._replace(poll_owed=True), World(**HOOKS))[0]
    assert polled == REPLIED._replace(polled=True)
    assert turn.advance(polled, World(**HOOKS))[0] == REPLIED
    unseen = REPLIED._replace(poll_owed=True)
    assert turn.advance(unseen, World(saved=False, **SLOW_HOOKS))[0] == unseen


def test_a_new_agent_has_nothing_set():
    assert turn.initial == (Tail.ANSWER, 0, 0, 0, Point.START, 0, *[False] * 6)


def test_what_may_start_and_what_is_cut():
    for world in (World(failed=True), World(INTERRUPTED), World(TORN_DOWN)):
        assert type(turn.launch(MARKED, world)) is call.Withdraw
    assert type(turn.launch(turn.was_cut(MARKED), World())) is call.Withdraw
    assert type(turn.launch(MARKED, World(PAUSED))) is call.Begin
    assert [turn.cuts(w) for w in (World(**CUT), World(), World(PAUSED, **CUT))] == [
        True,
        False,
        False,
    ]
    assert [turn.tears_down_children(World(node)) for node in (PAUSED, INTERRUPTED)] == [
        False,
        True,
    ]


def test_how_many_messages_are_due():
    assert turn.due([False, True, False], singly=False) == 3
    assert turn.due([False, False], singly=True) == 1
    assert turn.due([True, False, True, False], singly=True) == 3
    assert turn.due([False, False, False, True], singly=True) == 4


def test_causes_have_their_order():
    world = World(PAUSED, failed=True, cancel_asked=True, asking=True, latched=True, max_rounds=1)
    for cause, field, without in [
        (Cause.ERROR, "failed", False),
        (Cause.CANCEL, "cancel_asked", False),
        (Cause.PAUSE, "control", tree.initial),
        (Cause.QUESTION, "asking", False),
        (Cause.HOOK, "latched", False),
        (Cause.MAX_ROUNDS, "max_rounds", 2),
    ]:
        assert turn.cause(RESULTS_IN, world, is_root=True) is cause
        setattr(world, field, without)
    assert turn.cause(RESULTS_IN, world, is_root=False) is Cause.ANCESTOR
    assert turn.cause(RESULTS_IN, World(TORN_DOWN, latched=True), is_root=False) is Cause.ANCESTOR
    assert turn.cause(REPLIED, World(max_rounds=1), is_root=False) is Cause.ANCESTOR
    assert set(filter(turn.gives_result, Cause)) == {Cause.CANCEL, Cause.HOOK, Cause.MAX_ROUNDS}


def test_what_messages_and_replies_do():
    asked = State(Tail.INPUT, point=Point.NONE, rounds=1)
    assert turn.received(turn.initial) == PROMPTED
    assert turn.received(turn.received(turn.initial, steering=True)).steered
    assert turn.replied(asked, 2) == REPLIED._replace(poll_owed=True)
    assert turn.replied(asked, 0) == ANSWERED._replace(poll_owed=True)
    assert turn.cut_off(asked, kept_text=True) == ANSWERED._replace(tail=Tail.PARTIAL)
    assert turn.cut_off(asked, kept_text=False) == ANSWERED._replace(tail=Tail.INPUT)
    assert turn.unstalled(REPLIED._replace(stalled=True)) == REPLIED
    assert turn.charged(RESULTS_IN, admitted=True) == RESULTS_IN._replace(charged=True)
    assert turn.charged(RESULTS_IN, admitted=False) == ANSWERED


def test_a_batch_is_counted_down():
    state, first = turn.stepped(REPLIED, call.initial, call.Mark())
    assert state == REPLIED._replace(waiting=1, marked=1)
    assert turn.stepped(state, first, call.Withdraw())[0] == REPLIED
    assert turn.recovered(state, first) == (REPLIED, call.State(doubt=True))
    assert turn.recovered(state, call.initial) == (state, call.initial)
    running = turn.stepped(state, first, call.Begin())
    assert running[0] == ASKED._replace(waiting=1)
    assert turn.recovered(*running)[0] == ASKED._replace(waiting=2, stalled=True)
    assert turn.stepped(*running, call.Ask(call.QuestionKind.ASK))[0] == running[0]
    assert turn.replayed(state, first, call.Withdraw())[0] == REPLIED
    state = turn.replayed(state, first, call.Finish())[0]
    assert state == ASKED._replace(open=1, waiting=1)
    assert turn.replayed(state, call.initial, call.close(call.initial))[0] == RESULTS_IN


@pytest.mark.parametrize(
    "happen",
    [
        lambda: turn.received(REPLIED),
        lambda: turn.replied(ANSWERED, 0),
        lambda: turn.cut_off(REPLIED, kept_text=True),
        lambda: turn.charged(REPLIED, admitted=True),
    ],
)
def test_an_impossible_history_is_refused(happen):
    with pytest.raises(IllegalEvent, match="turn: "):
        happen()


@pytest.mark.parametrize("freed", [True, False])
def test_a_root_tries_again_only_if_nothing_else_stopped_it(freed):
    assert [cause for cause in (None, *Cause) if turn.tries_again(cause, freed)] == [
        Cause.ANCESTOR
    ] * freed


def test_only_a_pause_that_hands_over_leaves_the_run_due():
    flags = [(False, False), (False, True), (True, False), (True, True)]
    listed = [lifecycle.as_listed(lifecycle.Status.SUSPENDED, *pair) for pair in flags]
    assert listed == ["suspended"] * 3 + ["idle"]
