"""The loop's rules that the recorded vectors leave out."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safepoint.machines import loop_manager as manager
from safepoint.machines.loop import Refusal
from safepoint.machines.loop_events import (
    HOST,
    Action,
    Activate,
    Answer,
    Command,
    Complete,
    Grant,
    HostStop,
    Origin,
    Request,
    Revoke,
    Round,
    Sender,
    decode_event,
    encode_event,
)
from safepoint.machines.loop_state import (
    MAX_STATE_BYTES,
    stored_size,
)
from tests.support.loop_runs import GRANT, START, SUPERVISOR, Run, started, uuid


@pytest.mark.rule("L6")
def test_the_host_can_use_every_round():
    run = started(3, 3)
    for more in (True, True, False):
        assert run.send(Round()) == (True, "a")
        run.send(Answer())
        assert manager.work_follows(run.state) is more
    assert run["status"] == "finalizing"
    run.send(Complete())
    assert (run["status"], run["iterations_completed"]) == ("completed", 3)


def test_work_follows_an_answer_that_comes_before_the_first_iteration():
    run = Run()
    assert run.send(Round()) == (True, None)
    run.ask("start", **START)
    run.send(Answer())
    assert manager.work_follows(run.state)
    assert run["iterations_completed"] == 0


def test_completing_settles_a_loop_that_has_no_round_left():
    run = started(2, 2)
    for event in (Round(), Round(), Answer()):
        run.send(event)
    assert not manager.work_follows(run.state)
    run.send(Complete())
    assert run["status"] == "budget_exhausted"


def test_completing_without_a_loop_changes_nothing():
    state = Run().state
    assert manager.step(state, Complete())[0] is state


@pytest.mark.rule("L10")
def test_a_crash_in_the_last_round_does_not_cost_the_last_iteration():
    run = started(1, 1)
    run.send(Round())
    for _ in range(2):
        run.send(Activate(5, 20))
        assert run.send(Round(again=True)) == (True, None)
    run.send(Answer())
    assert (run["status"], run["rounds_started"]) == ("finalizing", 1)


def test_only_an_activations_first_round_takes_over_a_charge():
    run = started(1, 2)
    admitted = [run.send(Round(again=True)).admitted for _ in range(3)]
    assert admitted == [True, True, False]


def test_an_ended_loop_admits_no_round_until_a_message_comes_even_across_a_crash():
    run = started()
    run.send(Round())
    run.ask("stop")
    assert not run.send(Round()).admitted
    run.send(Activate(5, 20))
    assert not manager.would_admit(run.state)
    assert run.send(Round(prompted=True)) == (True, None)
    assert run.send(Round()).admitted
    assert (run["status"], run["rounds_started"]) == ("stopped", 1)


@pytest.mark.rule("L2", "L5")
def test_the_hosts_stop_outlives_a_crash_but_not_its_loop():
    run = started()
    run.send(HostStop())
    run.send(Activate(5, 20))
    assert run.refusal("update", max_iterations=2) is Refusal.HOST_STOPPED
    assert not run.send(Round()).admitted
    run.send(Activate(5, 20))
    assert run.ask("start", **START).refusal is None
    assert run.send(Round()) == (True, "a")


def test_tightening_to_the_iterations_done_opens_no_more():
    run = started()
    run.send(Round())
    run.send(Answer())
    assert run.ask("update", max_iterations=1).refusal is None
    assert not run.send(Round()).admitted
    assert (run["status"], run["iterations_started"]) == ("finalizing", 1)


@pytest.mark.rule("L2", "L5", "L10")
def test_a_resume_adopts_the_generation_with_its_receipts():
    run = started()
    run.send(Round())
    update = run.command("update", objective="b")
    receipt = run.send(update)
    run.send(Activate(5, 20))
    assert run.send(update) == receipt
    assert run.refusal("start", **START) is Refusal.ALREADY_STARTED
    run.send(Answer())
    assert run.send(Round()) == (True, "b")


def test_a_retired_generation_takes_no_command_and_gives_no_receipt():
    run = started()
    stop = run.command("stop")
    run.send(stop)
    run.send(Round())
    run.send(Activate(5, 20))
    assert run.send(stop).refusal is Refusal.NOT_CURRENT
    assert run.refusal("update", max_iterations=1) is Refusal.NOT_CURRENT
    assert run.ask("start", **START).document["accepted_revision"] == 1


@pytest.mark.parametrize(
    ("ceilings", "bounds"), [((), (3, 10)), ((9, 99), (3, 10)), ((2, 5), (2, 5)), ((1, 1), (2, 3))]
)
def test_a_resume_tightens_to_lower_ceilings_but_not_below_what_is_spent(ceilings, bounds):
    run = started()
    for event in (Round(), Answer(), Round(), Round(), Activate(*ceilings)):
        run.send(event)
    assert (run["max_iterations"], run["max_total_rounds"]) == bounds


@pytest.mark.rule("L7")
def test_the_65th_receipt_is_the_first_stops():
    run = started()
    for _ in range(63):
        assert run.ask("update", max_iterations=3).refusal is None
    assert run.refusal("update", max_iterations=3) is Refusal.RECEIPTS_FULL
    stop = run.command("stop")
    receipt = run.send(stop)
    assert receipt.document["accepted_revision"] == 65
    assert run.refusal("stop") is Refusal.RECEIPTS_FULL
    assert run.send(stop) == receipt


def test_a_second_stop_has_a_receipt_and_leaves_the_revision():
    run = started()
    first, second = run.ask("stop").document, run.ask("stop").document
    assert first["accepted_revision"] == second["accepted_revision"] == 2
    assert first["operation_id"] != second["operation_id"]


@pytest.mark.rule("L1")
def test_the_state_bound_counts_escapes_and_never_blocks_a_stop():
    run = started(objective="\x01" * 16_384)
    assert run.refusal("update", objective="\x02" * 16_384) is Refusal.STATE_TOO_LARGE
    assert run.ask("update", objective="x" * 16_384).refusal is None
    while not (refusal := run.ask("update", max_iterations=3).refusal):
        pass
    assert refusal is Refusal.STATE_TOO_LARGE
    assert run.ask("stop").refusal is None
    assert stored_size(run.state) <= MAX_STATE_BYTES


@pytest.mark.rule("L3")
def test_the_order_of_judgement():
    run = started()
    known = run.command("update", max_iterations=2)
    receipt = run.send(known)
    run.send(HostStop())
    facts = {"plan_mode": True, "replayed_approval": True, "work_open": True}
    assert run.send(Command(Request(Action.STATUS), **facts)).refusal is None
    assert run.send(known._replace(**facts)).refusal is Refusal.PLAN_MODE
    assert run.send(known._replace(replayed_approval=True)).refusal is Refusal.REPLAYED_APPROVAL
    assert run.send(known) == receipt
    assert run.send(known._replace(origin=HOST)).refusal is Refusal.CONFLICT
    assert run.refusal("start", work_open=True, **START) is Refusal.HOST_STOPPED
    assert run.ask("stop", work_open=True).refusal is None
    assert Run().refusal("start", work_open=True, **START) is Refusal.WORK_OPEN


@pytest.mark.rule("L8")
def test_a_receipt_must_fit_the_output_limit_whole():
    length = len(Run().ask("start", **START).text)
    assert Run().refusal("start", output_limit=length - 1, **START) is Refusal.OUTPUT_TOO_LARGE
    assert Run().ask("start", output_limit=length, **START).refusal is None


@pytest.mark.rule("L8", "L11")
def test_status():
    run = Run(4, 9)
    run.send(Round())
    ask = Command(Request(Action.STATUS))
    assert run.send(ask).document["can_start"] is True
    assert run.send(ask._replace(work_open=True)).document["can_start"] is False
    generation = run.ask("start", **START).document["generation"]
    run.send(Round())
    run.ask("update", objective="b" * 999)
    assert run.send(ask).document == {
        "loop": {
            "generation": generation,
            "state_revision": 3,
            "control_revision": 2,
            "applied_revision": 1,
            "objective_revision": 1,
            "admitted_objective_revision": 1,
            "objective": "a",
            "pending_objective": "b" * 999,
            "status": "running",
            "stop_requested": False,
            "iterations_started": 1,
            "iterations_completed": 0,
            "rounds_started": 2,
            "max_iterations": 2,
            "max_total_rounds": 8,
            "remaining_iterations": 1,
            "remaining_rounds": 6,
        },
        "host_max_iterations": 4,
        "host_max_total_rounds": 9,
        "activation_rounds_spent": 2,
        "host_remaining_rounds": 7,
        "can_start": False,
    }
    short = run.send(ask._replace(output_limit=999))
    assert short.document["objectives_omitted"] is True
    assert len(short.text) <= 999


@pytest.mark.rule("L9")
def test_a_supervisor_acts_only_under_this_activations_grant():
    run = started()
    update = {"max_iterations": 2, "origin": SUPERVISOR}
    assert run.refusal("update", **update) is Refusal.NOT_GRANTED
    run.send(GRANT._replace(actions=(Action.STOP,)))
    assert run.refusal("update", **update) is Refusal.NOT_GRANTED
    run.send(GRANT._replace(grant_id=uuid(901)))
    assert run.refusal("update", **update) is Refusal.NOT_GRANTED
    run.send(GRANT._replace(max_iterations=1))
    assert run.refusal("update", **update) is Refusal.OVER_GRANT
    run.send(GRANT)
    assert run.ask("update", **update).refusal is None
    assert (run.state.operations[-1].origin, run["rounds_started"]) == (SUPERVISOR, 0)
    run.send(Activate(5, 20))
    assert run.refusal("update", **update) is Refusal.GRANT_EXPIRED
    run.send(GRANT)
    run.send(Revoke())
    assert run.refusal("stop", origin=SUPERVISOR) is Refusal.NOT_GRANTED


@pytest.mark.parametrize(
    "event",
    [
        Activate(0, 5),
        Activate(101, 1000),
        Activate(3, 2),
        Activate(1, 1001),
        Activate(True, 5),
        GRANT._replace(max_iterations=6),
        GRANT._replace(max_total_rounds=21),
        GRANT._replace(grant_id="mine"),
        Run().command("start", **START)._replace(new_generation=None),
    ],
)
def test_a_hosts_mistake_is_a_value_error(event):
    with pytest.raises(ValueError, match=r"must be|needs"):
        Run().send(event)


STOP = {"action": "stop", "operation_id": uuid(1), "generation": uuid(2), "expected_revision": 1}


@pytest.mark.parametrize(
    "document",
    [
        None,
        [],
        {},
        {"op": []},
        {"op": "dance"},
        {"op": "round", "again": 1},
        {"op": "round", "colour": True},
        {"op": "activate", "max_iterations": "3"},
        {"op": "grant"},
        encode_event(GRANT) | {"actions": ["dance"]},
        encode_event(GRANT) | {"actions": "stop"},
        {"op": "command"},
        {"op": "command", "command": []},
        {"op": "command", "command": STOP | {"expected_revision": True}},
        {"op": "command", "command": STOP | {"colour": 1}},
        {"op": "command", "command": STOP, "sender": "supervisor"},
        {"op": "command", "command": STOP, "grant_id": uuid(3)},
        {"op": "command", "command": STOP, "new_generation": 3},
    ],
)
def test_a_malformed_saved_event_is_a_value_error(document):
    with pytest.raises(ValueError, match="malformed loop event"):
        decode_event(document)


def test_a_saved_command_that_does_not_apply_is_a_value_error():
    run = started()
    stop = run.command("stop")
    with pytest.raises(ValueError, match="loop_absent"):
        manager.replay(Run().state, encode_event(stop))
    run.send(stop)
    with pytest.raises(ValueError, match="changes nothing"):
        manager.replay(run.state, encode_event(stop))


def test_a_round_is_saved_in_few_bytes():
    assert encode_event(Round()) == {"op": "round"}


_origins = st.sampled_from([Origin(Sender.MODEL), HOST, SUPERVISOR])
_bounds = {"max_iterations": st.integers(1, 4), "max_total_rounds": st.integers(1, 9)}
_texts = {"objective": st.sampled_from(["a", "b", "\ud800\x00"])}
_moves = st.one_of(
    st.builds(Round, st.booleans(), st.booleans()),
    st.sampled_from([Answer(), Answer(), Complete(), Activate(), Activate(5, 20), Activate(1, 2)]),
    st.sampled_from([HostStop(), Revoke(), GRANT]),
    st.fixed_dictionaries({"action": st.just("start"), "origin": _origins, **_bounds, **_texts}),
    st.fixed_dictionaries(
        {"action": st.just("update"), "origin": _origins}, optional=_bounds | _texts
    ),
    st.fixed_dictionaries({"action": st.just("stop"), "origin": _origins}),
)


@settings(max_examples=60)
@given(st.lists(_moves, min_size=10, max_size=30))
def test_any_history_folds_to_a_valid_state_and_its_loop_comes_to_an_end(moves):
    run = started()
    for move in moves:
        if isinstance(move, dict):
            run.ask(**move)
        elif not isinstance(move, Grant) or run.state.ceilings == (5, 20):
            run.send(move)
    for _ in range(4):
        if run.send(Round()).admitted:
            run.send(Answer())
    run.send(Complete())
    assert run["status"] in ("completed", "stopped", "budget_exhausted")
