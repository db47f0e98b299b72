"""The loop's limits at their edges, its stored forms, and each fault that `validate` names."""

import hashlib
import json

import pytest

from safepoint.machines import loop_manager as manager
from safepoint.machines.loop import Refusal
from safepoint.machines.loop_events import (
    HOST,
    MODEL,
    Action,
    Activate,
    Answer,
    Command,
    Complete,
    Grant,
    HostStop,
    Request,
    Revoke,
    Round,
    decode_event,
    digest,
    encode_event,
    request_fault,
)
from safepoint.machines.loop_state import Objective, snapshot, status, stored_size, validate
from tests.support.loop_runs import GRANT, START, SUPERVISOR, Run, started, uuid


def test_a_new_run_has_nothing_set():
    assert manager.initial[1:] == (None, None, None, (), (0, 0), False, 0, False, None, False)
    assert not any(snapshot(manager.initial).values())


@pytest.mark.rule("L1")
def test_a_requests_numbers_run_from_zero_to_the_largest_signed_64_bit():
    stop = Request(Action.STOP, uuid(1), uuid(2))
    faults = [request_fault(stop._replace(expected_revision=n)) for n in (-1, 0, 2**63 - 1, 2**63)]
    assert [fault is None for fault in faults] == [False, True, True, False]


@pytest.mark.rule("L1")
@pytest.mark.parametrize(("iterations", "rounds"), [(1, 1), (100, 1000)])
def test_a_loop_can_have_the_least_and_the_greatest_bounds(iterations, rounds):
    run = Run(iterations, rounds)
    run.ask("start", objective="a", max_iterations=iterations, max_total_rounds=rounds)
    assert (run["max_iterations"], run["max_total_rounds"]) == (iterations, rounds)


@pytest.mark.rule("L3")
def test_the_digest_is_of_compact_utf8_json():
    text = f'{{"action":"update","operation_id":"{uuid(1)}","objective":"é"}}'
    request = Request(Action.UPDATE, uuid(1), objective="é")
    assert digest(request) == hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.rule("L3")
def test_an_update_to_no_iterations_is_well_formed_but_not_tighter():
    assert started().refusal("update", max_iterations=0) is Refusal.NOT_TIGHTER


@pytest.mark.rule("L3")
def test_only_a_refusal_with_a_detail_has_the_field():
    assert Run().ask("stop").document == {"error": "loop_absent", "applied": False}


@pytest.mark.rule("L8")
def test_the_stored_form_of_each_event():
    stop = Request(Action.STOP, uuid(1), uuid(2), expected_revision=1)
    fields = {
        "action": "stop",
        "operation_id": uuid(1),
        "generation": uuid(2),
        "expected_revision": 1,
    }
    for event, document in [
        (Activate(), {"op": "activate"}),
        (Activate(2, 3), {"op": "activate", "max_iterations": 2, "max_total_rounds": 3}),
        (Round(prompted=True), {"op": "round", "prompted": True}),
        (Round(again=True), {"op": "round", "again": True}),
        (Command(stop), {"op": "command", "command": fields}),
        (Command(stop, HOST), {"op": "command", "command": fields, "sender": "host"}),
    ]:
        assert encode_event(event) == document
        assert decode_event(document) == event


@pytest.mark.rule("L8")
def test_a_saved_start_needs_its_generation():
    document = encode_event(Run().command("start", **START))
    del document["new_generation"]
    with pytest.raises(ValueError, match="new_generation must be a UUID"):
        decode_event(document)


def test_a_start_needs_a_generation_other_than_the_last():
    run = started(1, 1)
    for event in (Round(), Answer(), Complete(), Activate(5, 20)):
        run.send(event)
    start = run.command("start", **START)._replace(new_generation=run["generation"])
    with pytest.raises(ValueError, match="fresh UUID"):
        run.send(start)


@pytest.mark.rule("L8", "L11")
def test_a_status_that_just_fits_keeps_its_objectives():
    run = started()
    whole = run.send(Command(Request(Action.STATUS)))
    assert status(run.state, output_limit=len(whole.text)) == whole.document
    short = status(run.state, output_limit=len(whole.text) - 1)
    assert whole.document["loop"].keys() - short["loop"].keys() == {
        "objective",
        "pending_objective",
    }


@pytest.mark.rule("L11")
def test_a_loop_can_start_while_a_round_is_left_and_the_host_has_not_stopped():
    run, seen = Run(1, 2), []
    for _ in range(4):
        reply = status(run.state)
        seen.append((reply["host_remaining_rounds"], reply["can_start"]))
        run.send(Round())
    assert seen == [(2, True), (1, True), (0, False), (0, False)]
    run = Run()
    run.send(HostStop())
    assert status(run.state)["can_start"] is False


@pytest.mark.rule("L6", "L11")
def test_every_admitted_round_is_spent_and_no_other():
    run = started(1, 2)
    for event in (Round(), Round(), Answer(), Round()):
        run.send(event)
    assert run.state.spent == 2
    run.send(Round(prompted=True))
    assert run.state.spent == 3


@pytest.mark.rule("L6")
def test_an_ended_loop_bars_rounds_until_the_activation_completes():
    run = started(1, 2)
    for event in (Round(), Answer(), Answer()):
        run.send(event)
    assert not manager.would_admit(run.state)
    run.send(Complete())
    assert manager.would_admit(run.state)


@pytest.mark.rule("L6")
def test_with_no_loop_an_answer_bars_nothing_and_no_work_follows():
    run = Run()
    run.send(Answer())
    assert manager.would_admit(run.state)
    assert not manager.work_follows(run.state)


@pytest.mark.rule("L6")
def test_completing_leaves_a_loop_that_would_admit_a_round():
    state = started().state
    assert manager.step(state, Complete())[0] is state


@pytest.mark.rule("L6")
def test_a_start_lifts_the_last_loops_bar():
    run = started()
    for event in (HostStop(), Round(), Activate(5, 20)):
        run.send(event)
    assert run.state.halted
    run.ask("start", **START)
    assert not run.state.halted


@pytest.mark.rule("L9")
def test_a_grant_expires_with_its_activation_and_a_revoke_leaves_no_trace():
    run = Run()
    before = run.state
    assert not before.grant_expired
    for event in (GRANT, Activate(5, 20), Revoke()):
        run.send(event)
    assert run.state == before


@pytest.mark.rule("L9")
@pytest.mark.parametrize(
    ("ceilings", "refusal"),
    [((3, 10), None), ((2, 10), Refusal.OVER_GRANT), ((3, 9), Refusal.OVER_GRANT)],
)
def test_a_supervisor_may_go_up_to_each_ceiling_of_its_grant(ceilings, refusal):
    run = started(3, 10)
    run.send(Grant(GRANT.grant_id, GRANT.actions, *ceilings))
    assert run.ask("update", objective="b", origin=SUPERVISOR).refusal is refusal


def padded(state, total):
    """The state, with its objective lengthened until it takes so many bytes."""
    escapes, letters = divmod(total - stored_size(state), len(r"\u0001"))
    text = state.objective.text + "\x01" * escapes + "x" * letters
    return state._replace(objective=state.objective._replace(text=text))


def crowded():
    """A run with a waiting objective that takes 96 KiB."""
    run = started()
    run.ask("update", objective="\x02" * 16_384)
    return run


@pytest.mark.rule("L1")
def test_a_generation_takes_at_most_128_kib():
    state = crowded().state
    validate(padded(state, 131_072))
    with pytest.raises(ValueError, match="too large"):
        validate(padded(state, 131_073))


@pytest.mark.rule("L3")
def test_a_command_may_fill_127_kib():
    run = crowded()
    update = run.command("update", max_iterations=3)
    growth = stored_size(manager.step(run.state, update)[0]) - stored_size(run.state)
    refusals = [
        manager.step(padded(run.state, total - growth), update)[1].refusal
        for total in (130_048, 130_049)
    ]
    assert refusals == [None, Refusal.STATE_TOO_LARGE]


@pytest.mark.rule("L3")
def test_only_the_first_stop_may_use_the_last_kib():
    run = started(objective="\x01" * 16_384)
    # A stop discards the waiting objective, so only receipts could fill the state: pad one.
    (first,) = run.state.operations
    padding = "x" * (130_048 - stored_size(run.state) + len("null") - len('""'))
    run.state = run.folded = run.state._replace(operations=(first._replace(granted=padding),))
    assert stored_size(run.state) == 130_048
    assert run.ask("stop").refusal is None
    assert run.refusal("stop") is Refusal.STATE_TOO_LARGE


def test_the_stored_size_counts_the_origin_of_each_objective():
    state = crowded().state
    longer = len(json.dumps(SUPERVISOR)) - len(json.dumps(MODEL))
    changed = state._replace(waiting=state.waiting._replace(origin=SUPERVISOR))
    assert stored_size(changed) - stored_size(state) == longer


def _damages():
    run = started(3, 10)
    run.send(GRANT)
    run.ask("update", objective="b", origin=SUPERVISOR)
    good = run.state
    first, second = good.operations

    def core(**fields):
        return good._replace(core=good.core._replace(**fields))

    def last(**fields):
        return good._replace(operations=(first, second._replace(**fields)))

    def receipt(**fields):
        return last(receipt=second.receipt._replace(**fields))

    nameless = SUPERVISOR._replace(grant_id="mine")
    return [
        (core(applied=9), "revisions_in_order"),
        (core(max_rounds=1001), "past the limits"),
        (core(max_iterations=101, max_rounds=101), "past the limits"),
        (good._replace(ceilings=Activate(2, 10)), "host's ceilings"),
        (good._replace(ceilings=Activate(3, 9)), "host's ceilings"),
        (manager.initial._replace(generation=uuid(5)), "never started"),
        (manager.initial._replace(objective=good.objective), "never started"),
        (manager.initial._replace(waiting=good.waiting), "never started"),
        (good._replace(generation="x"), "not a UUID"),
        (good._replace(objective=None), "objective is missing"),
        (good._replace(waiting=None), "objective is missing"),
        (good._replace(objective=Objective(" ", HOST)), "blank"),
        (good._replace(objective=Objective("a", MODEL)), "sent no command"),
        (good._replace(operations=(first, second, second)), "missing or repeated"),
        (core(receipts=3), "missing or repeated"),
        (last(receipt=first.receipt), "missing or repeated"),
        (last(digest="abc"), "malformed"),
        (receipt(operation_id="x"), "malformed"),
        (receipt(generation=uuid(5)), "malformed"),
        (receipt(accepted_revision=0), "malformed"),
        (receipt(accepted_revision=3), "malformed"),
        (receipt(applied_revision_at_acceptance=-1), "malformed"),
        (receipt(applied_revision_at_acceptance=3), "malformed"),
        (last(granted=None), "grant of a supervisor"),
        (last(granted=(2, 10)), "grant of a supervisor"),
        (last(granted=(3, 9)), "grant of a supervisor"),
        (last(origin=nameless)._replace(waiting=Objective("b", HOST)), "grant of a supervisor"),
    ]


@pytest.mark.rule("L4")
def test_validate_names_the_damage():
    for state, fault in _damages():
        with pytest.raises(ValueError, match=f"invalid loop state: .*{fault}"):
            validate(state)
