import copy
import json
from pathlib import Path
from typing import get_args

import pytest

from safepoint._engine import commands, fold, inputs
from safepoint._verify import registry
from safepoint._verify.variants import applied
from safepoint._verify.vectors.checking import check_case
from safepoint._verify.vectors.reading import BadVectors, read_cases
from safepoint.machines._chart import event_name

FOLDER = Path(__file__).parents[2] / "spec" / "vectors"
ENGINE, FOLD = (
    read_cases(name, (FOLDER / name).read_bytes()) for name in ("engine.jsonl", "fold.jsonl")
)
STEPS = [step for case in ENGINE for step in case.steps]
COMMANDS = [command for step in STEPS for command in step["expect"]["commands"]]


def names(union):
    return set(map(event_name, get_args(union)))


def test_every_kind_of_input_command_and_record_occurs():
    events = [step["event"] for step in STEPS]
    of_letters = {"signalled", "answered"}
    assert {event["op"] for event in events} == names(inputs.Input) - of_letters | {"begin"}
    letters = [letter for e in events for letter in e.get("inbox", {}).get("letters", ())]
    assert {"signal", "answer"} <= {(letter["body"] or {}).get("op") for letter in letters}
    assert {e["change"]["op"] for e in events if "change" in e} == names(inputs.HostChange)
    assert {command["op"] for command in COMMANDS} == names(commands.Command)
    begun = {
        (s["event"]["offer"]["op"], s["expect"]["begins"]) for s in STEPS if "offer" in s["event"]
    }
    offers = {(op, begins) for op in names(commands.Offer) for begins in (True, False)}
    assert begun == offers - {("write", False)}
    batches = [step["expect"]["batch"] for step in STEPS if "batch" in step["expect"]]
    written = {record["k"] for batch in batches for record in batch["records"]}
    assert written == set(fold.APPLY) - {"restore", "restored"}
    taken = [step for case in FOLD for step in case.steps if "state" in step["expect"]]
    assert {r["k"] for step in taken for r in step["event"]["records"]} == set(fold.APPLY)


def test_the_readme_names_every_op_and_field():
    page = (FOLDER / "README.md").read_text()
    objects = [*COMMANDS, *(step["event"] for step in STEPS)]
    states = [step["expect"].get("state", {}) for case in FOLD for step in case.steps]
    agents = [agent for state in states for agent in state.get("agents", ())]
    calls = [call for agent in agents for call in agent["open_calls"]]
    words = {each["op"] for each in objects}.union(*objects, *states, *agents, *calls)
    assert {word for word in words if f"`{word}`" not in page} == set()


def fails(case):
    try:
        return check_case(case) is not None
    except BadVectors:  # the variant has not made an offer that the case begins
        return True


@pytest.mark.parametrize(
    ("cases", "name"),
    [
        (ENGINE, "tools.tools_start_before_the_save"),
        (ENGINE, "tools.model_is_called_before_the_save"),
        (ENGINE, "tools.abort_discards_a_result"),
        (ENGINE, "tools.stop_leaves_its_marks"),
        (ENGINE, "tools.offered_model_call_ignores_a_request"),
        (ENGINE, "tools.deadline_never_sets_its_timer"),
        (ENGINE, "tools.takeover_leaves_no_record"),
        (ENGINE, "questions.answer_is_not_handed_to_the_tool"),
        (FOLD, "tools.resume_restarts_a_started_call"),
        (FOLD, "questions.answer_is_not_handed_to_the_tool"),
        (FOLD, "questions.approval_expires_after_the_call_began"),
        (FOLD, "repeats.calls_of_a_cut_sub_agent_are_forgotten"),
        (FOLD, "repeats.reported_calls_stay_guarded"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0].machine,
)
def test_a_known_bad_variant_fails(cases, name):
    subject, _, name = name.partition(".")
    (variant,) = (each for each in registry.subject(subject).variants if each.name == name)
    with applied(variant):
        assert any(map(fails, cases))


def swapped(first, second):
    """A trace in which two neighbouring commands have changed places."""
    for case in ENGINE:
        for number, step in enumerate(case.steps):
            ops = [command["op"] for command in step["expect"]["commands"]]
            for at in range(len(ops) - 1):
                if ops[at : at + 2] == [first, second]:
                    trace = copy.deepcopy(case)
                    given = trace.steps[number]["expect"]["commands"]
                    given[at], given[at + 1] = given[at + 1], given[at]
                    return trace
    raise LookupError(f"no {first} comes right before a {second}")


@pytest.mark.parametrize(
    ("first", "second", "matters"),
    [
        ("transcribe", "transcribe", True),
        ("transcribe", "write", True),
        ("transcribe", "show_message", True),
        ("run_tool", "run_tool", True),
        ("resolve", "end", True),
        ("call_model", "call_model", False),
        ("show_result", "call_model", False),
    ],
)
def test_order_counts_only_where_the_specification_says(first, second, matters):
    assert fails(swapped(first, second)) == matters


def test_own_wording_frees_the_words_and_nothing_else():
    def trace(old, new, **settings):
        case = next(c for c in ENGINE if any(old in json.dumps(s["expect"]) for s in c.steps))
        steps = [
            step | {"expect": json.loads(json.dumps(step["expect"]).replace(old, new))}
            for step in case.steps
        ]
        return case._replace(steps=steps, settings=case.settings | settings)

    assert fails(trace("Outcome unknown:", "Who knows:"))
    assert not fails(trace("Outcome unknown:", "Who knows:", own_wording=True))
    assert fails(trace('"outcome": "unknown"', '"outcome": "failed"', own_wording=True))


NOW = {"wall": 0, "steady": 0}
RULES = {"models": [{"provider": "", "name": "m"}]}
OPEN = next(step["event"] for step in STEPS if step["event"]["op"] == "open")


@pytest.mark.parametrize(
    ("rules", "event", "said"),
    [
        (None, {"op": "go"}, "rules: "),
        (RULES | {"tools": {"pay": {"sheild": True}}}, {"op": "go"}, "rules.tools.pay.sheild"),
        (RULES, {"op": "go", "now": None}, "step 1: now"),
        (RULES, {"op": "dance"}, "the ops are open"),
        (RULES, {"op": "go", "fast": True}, "go has no field 'fast'"),
        (RULES, {"op": "written"}, "needs the field accepted"),
        (RULES, {"op": "written", "accepted": 1}, "accepted: "),
        (RULES, {"op": "written", "accepted": True}, "cannot take this written here"),
        (RULES, {"op": "replied", "agent": 7, "parts": []}, "cannot take this replied here"),
        (RULES, {"op": "stop_requested", "agent": 0, "request": {"mode": 4}}, "mode must be"),
        (RULES, {"op": "begin", "offer": {"op": "write"}}, "an offer that is open"),
        (RULES, OPEN | {"journal": [{"k": "abort"}]}, "damaged at record 0"),
    ],
)
def test_a_malformed_trace_is_named(rules, event, said):
    steps = [{"event": {"now": NOW} | event, "expect": {}}]
    with pytest.raises(BadVectors, match=said):
        check_case(ENGINE[0]._replace(settings={"rules": rules}, steps=steps))
