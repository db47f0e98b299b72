import json
import sys
from pathlib import Path

import pytest

from safepoint._cli import main
from safepoint._errors import SafepointError
from safepoint._verify.vectors import charts, generating, loop_scenarios, reading
from safepoint._verify.vectors.checking import check_case
from safepoint._verify.vectors.reading import read_cases
from safepoint.machines.loop import Refusal

FOLDER = Path(__file__).parents[2] / "spec" / "vectors"
CANCEL = (FOLDER / "cancel.jsonl").read_text().splitlines()[0]
LOOP = (FOLDER / "loop.jsonl").read_text().splitlines()[0]


@pytest.fixture
def vectors(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["safepoint", "vectors", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture
def check(vectors):
    def run(content, *options):
        Path("v.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
        return vectors("check", "v.jsonl", *options)

    return run


def case(machine, event, **settings):
    return json.dumps({"machine": machine, "steps": [{"event": event, "expect": {}}], **settings})


def test_every_committed_vector_matches(vectors):
    code, out, _ = vectors("check", "--json", *FOLDER.glob("*.jsonl"))
    report = json.loads(out)
    assert (code, report["differences"]) == (0, [])
    counts = {Path(entry["file"]).name: entry["matched"] for entry in report["files"]}
    assert (counts["cancel.jsonl"], counts["loop.jsonl"]) == (300, 200)


@pytest.mark.slow
def test_the_generated_vectors_are_not_stale(vectors):
    assert vectors("generate", "out")[0] == 0
    fresh = {path.name: path.read_bytes() for path in Path("out").iterdir()}
    committed = {path.name: path.read_bytes() for path in FOLDER.glob("*.jsonl")}
    del committed["cancel.jsonl"], committed["loop.jsonl"]  # recorded elsewhere
    stale = [name for name in fresh | committed if fresh.get(name) != committed.get(name)]
    assert not stale, "run: safepoint vectors generate spec/vectors"


@pytest.mark.parametrize("name", charts.modules())
def test_the_generated_vectors_take_every_transition(name):
    machine, taken = charts.modules()[name].MACHINE, set()
    for found in read_cases(name, (FOLDER / f"{name}.chart.jsonl").read_bytes()):
        state = machine.initial
        for step in found.steps:
            event = charts.decode(machine.events, step["event"])
            if edge := machine.transition(state, event):
                taken.add(edge)
                state, _ = machine.step(state, event)
    assert taken == set(machine.edges)


def test_the_loops_vectors_have_every_event_and_every_refusal_that_can_arise():
    cases = read_cases("loop", (FOLDER / "loop.manager.jsonl").read_bytes())
    steps = [step for found in cases for step in found.steps]
    codes = {(step["expect"]["reply"] or {}).get("error") for step in steps}
    assert set(Refusal) - codes == {Refusal.NOT_RETIRED}
    assert len({step["event"]["op"] for step in steps}) == 8


def test_a_scenario_that_the_manager_contradicts_is_not_written(monkeypatch):
    step = loop_scenarios.Step({"op": "round"}, Refusal.STALE)
    monkeypatch.setattr(loop_scenarios, "scenarios", lambda: [("wrong", [step])])
    monkeypatch.setattr(generating.registry, "machines", list)
    with pytest.raises(SafepointError, match="wrong, step 1: stale_generation_or_revision is due"):
        generating.generate()


def test_the_readmes_example_matches():
    example = (FOLDER / "README.md").read_text().split("```json")[1].split("```")[0]
    assert [check_case(found) for found in read_cases("README", example.encode())] == [None]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"fired":[0]', '"fired":[1]', 'step 3: {"op": "register"}\n  fired.0: expected 1, got 0'),
        ('"fired":[0]', '"fired":[]', "fired: expected [], got [0]"),
        ('"escalated":false', '"escalated":0', "escalated: expected 0, got false"),
        ('"outcome":null,', "", "outcome: expected nothing, got null"),
        ('"outcome":null', '"outcome":null,"\\u001b":1', "\\x1b: expected 1, got nothing"),
    ],
)
def test_the_first_difference_of_a_case_is_shown(check, old, new, said):
    code, out, _ = check(f"{LOOP}\n\n{CANCEL.replace(old, new)}\n")
    assert code == 1
    assert out.startswith("v.jsonl, line 3, step ")
    assert said in out
    assert out.splitlines()[2:] == ["1 of 2 cases match"]


def test_a_difference_as_json(check):
    code, out, _ = check(LOOP.replace('"rounds_started":2', '"rounds_started":3'), "--json")
    (difference,) = json.loads(out)["differences"]
    assert (code, difference["step"], difference["field"]) == (1, 3, "loop.rounds_started")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_line_ends_and_blank_lines(check, encoding, newline):
    lines = ["", CANCEL, " \t", "\ufeff" + LOOP.replace('"a"', '"a\u2028é"')]
    assert check(newline.join(lines).encode(encoding)) == (0, "2 of 2 cases match\n", "")


HOST = {"max_iterations": 1, "max_total_rounds": 2}
START = json.loads(LOOP)["steps"][1]["event"]["command"] | HOST


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("garbage", "not JSON"),
        (CANCEL[:-9], "not JSON"),
        ("[" * 100_000, "nested"),
        (b"\xff\x00", "UTF-8"),
        ("[]", '"machine"'),
        ('{"machine": "cancel", "steps": []}', "at least one step"),
        ('{"machine": "cancel", "steps": [{"event": {}}]}', "step 1"),
        (case("toaster", {}), "unknown machine 'toaster'"),
        (case("latch", {}), '"level": "chart"'),
        (case("latch", {"op": []}, level="chart"), "step 1: unknown op"),
        (case("wait", {"op": "tick", "now": "3"}, level="chart"), "step 1: now"),
        (case("cancel", {"op": "dance"}), "the ops are request"),
        (case("cancel", {"op": "finished", "ms": 1}), "ms"),
        (case("cancel", {"op": "advance", "ms": -1}), "negative"),
        (case("cancel", {"op": "request", "mode": []}), "mode"),
        (case("cancel", {"op": "request", "mode": ["soon"]}), "mode"),
        (case("loop", {"op": "round"}), '"host"'),
        (case("loop", {"op": "round"}, host=HOST | {"max_iterations": 0}), "from 1 to 100"),
        (case("loop", {"op": "command", "command": START}, host=HOST), "UUID"),
        (case("loop", {"op": "revoke"}, host=HOST), "unknown op"),
        (case("loop", {"op": "activate", "max_iterations": 101}, level="manager"), "1 to 100"),
        (case("loop", {"op": "grant"}, level="manager"), "grant_id"),
        (case("latch", {"op": "vote"}, level="manager"), '"level": "chart"'),
    ],
    ids=lambda value: f"{value!r:.20}",
)
def test_a_bad_line_is_named(check, line, said):
    data = line if isinstance(line, bytes) else line.encode()
    code, out, error = check(CANCEL.encode() + b"\r\n" + data)
    assert (code, out, error.count("\n")) == (2, "", 1)
    assert error.startswith("safepoint: v.jsonl, line 2: ")
    assert said in error


@pytest.mark.parametrize(
    ("byte", "count", "said"),
    [(b" ", (32 << 20) + 1, "32 MiB"), (b"\r", reading.MAX_LINES + 1, "1,000,000 lines")],
)
def test_a_huge_file_is_refused_with_the_limit(check, byte, count, said):
    code, _, error = check(byte * count)
    assert code == 2
    assert said in error


def test_nesting_that_only_just_parses_is_refused():
    nested = []
    for _ in range(100_000):
        nested = [nested]
    step = {"event": {"op": "vote", "x": nested}, "expect": {}}
    with pytest.raises(reading.BadVectors, match="step 1: this JSON is nested too deeply"):
        check_case(reading.Case("v.jsonl", 1, "latch", {"level": "chart"}, [step]))


@pytest.mark.parametrize("content", ["", "\ufeff\r\n \n"])
def test_a_file_with_no_cases_does_not_pass(check, content):
    code, _, error = check(content)
    assert code == 2
    assert "no cases" in error


@pytest.mark.parametrize("path", ["missing.jsonl", "."])
def test_a_file_that_cannot_be_read(vectors, path):
    code, _, error = vectors("check", path)
    assert code == 2
    assert error.startswith(f"safepoint: cannot read {path}: ")


def test_a_folder_that_cannot_be_written(vectors, monkeypatch):
    monkeypatch.setattr(generating, "generate", lambda: {"a.chart.jsonl": "\n"})
    Path("file").touch()
    code, _, error = vectors("generate", "file/out")
    assert code == 2
    assert error.startswith("safepoint: cannot write file/out/a.chart.jsonl: ")
