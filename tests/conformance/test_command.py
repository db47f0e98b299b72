"""`safepoint conform` as a user runs it: reports, known failures, property mode."""

import json
import re
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

from safepoint._cli.commands.conform import conform as command
from safepoint._conformance.checks import Finding
from safepoint._conformance.log import Effect
from safepoint._conformance.protocol import Ready
from safepoint._conformance.report import as_junit, as_text, make_report, timeline
from safepoint._conformance.scorecard import as_markdown
from tests.conformance.support import ROOT, conform, play, reference

REPEATS = "charge/1a.after-effect/cancel+resume"
BLIND = ["--", *reference("retries-blindly")]


def invoke(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)))


def test_a_failure_is_told_as_a_story_with_a_command_that_repeats_it(monkeypatch, tmp_path):
    monkeypatch.setenv("REFERENCE_PROMISES", "")
    files = ["--junit", tmp_path / "j.xml", "--scorecard", tmp_path / "s.md"]
    done = conform("--case", "answer", "--case", REPEATS, *files, *BLIND)
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.startswith(f"""\
FAIL {REPEATS}
    A  start with [prompt-1] in process 1
    A  asks the model: [prompt-1]
    A  the model calls 1a
    A  charge 1a starts
    A  charge 1a takes effect
    A  held at 1a.after-effect
    A  cancel at once
""")
    marked = "  > B  charge 1a takes effect\n       ^ H3.no-repeated-effect: call 1a took effect"
    assert marked in done.stdout
    assert done.stdout.endswith("reference 1: 1 pass, 1 fail, 0 unsupported, 0 inconclusive\n")

    suite = ElementTree.parse(tmp_path / "j.xml").find("testsuite")
    assert [suite.get(count) for count in ("tests", "failures", "errors")] == ["2", "1", "0"]
    assert suite.find("testcase/failure/..").get("name") == REPEATS
    assert "| `H3.no-repeated-effect` | 1 |" in (tmp_path / "s.md").read_text()

    rerun = shlex.split(re.search("Rerun: (.*)", done.stdout)[1])
    assert rerun[:2] == ["safepoint", "conform"]
    cases = json.loads(invoke("--json", *rerun[2:]).stdout)["cases"]
    assert [(case["name"], case["verdict"]) for case in cases] == [(REPEATS, "fail")]


def test_a_known_failure_is_let_through_until_it_passes(tmp_path):
    known = tmp_path / "known.txt"
    known.write_text(f"# No start marks yet.\n\n{REPEATS}  # twice\n")
    options = ["--known-failing", known, "--case", REPEATS]
    still = invoke(*options, *BLIND)
    assert still.exit_code == 0
    assert "1 of the failures are known" in still.stdout
    mended = invoke(*options, "--", *reference())
    assert mended.exit_code == 1
    assert f"{REPEATS}\n  It is listed as a known failure, and now passes" in mended.stdout


def test_a_bad_line_among_the_known_failures_is_named(tmp_path):
    (tmp_path / "known.txt").write_text("answer\ncharge/*\n")
    done = conform("--known-failing", "known.txt", *BLIND, cwd=tmp_path)
    assert done.returncode == 2
    assert done.stderr.startswith("safepoint: known.txt, line 2: ")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name the driver"),
        (["--seed", 1, "x"], "--seed replays a search"),
        (["--generate", 5, "--case", "answer", "x"], "makes up its own cases"),
        (["--patience", "nan", "x"], "above zero"),
        (["--junit", "no/such/j.xml", "x"], "the directory no/such does not exist"),
    ],
)
def test_bad_usage_is_refused_before_anything_starts(arguments, message):
    result = invoke(*arguments)
    assert result.exit_code == 2
    assert message in result.stderr


def test_cases_are_listed_without_a_driver():
    assert invoke("--list", "--case", "up*/intrude").stdout == "upsert/1a.after-effect/intrude\n"


@pytest.mark.slow
def test_property_mode_shrinks_a_failure_and_its_seed_replays_it(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REFERENCE_FEATURES", "cancel resume parallel-tools")
    monkeypatch.setenv("REFERENCE_PROMISES", "")
    runs = [invoke("--json", "--generate", 300, "--seed", 7, *BLIND) for _ in range(2)]
    assert [run.exit_code for run in runs] == [1, 1]
    first, second = (
        [(c["name"], c["verdict"]) for c in json.loads(r.stdout)["cases"]] for r in runs
    )
    assert first == second
    assert [name for name, verdict in first if verdict != "pass"] == [REPEATS]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_property_mode_finds_nothing_in_the_sound_runtime():
    result = invoke("--generate", 100, "--seed", 1, "--", *reference())
    assert result.exit_code == 0, result.stdout
    assert result.stdout.endswith("Replay this search with --seed 1\n")


def test_a_runtimes_words_stay_text_in_every_report():
    name = "<b>x</b> | [a](http://a.invalid) www.a.invalid *y* `z`\n# h\x1b\ufffe"
    ready = Ready(type="ready", protocol=1, runtime=name, version="{: .x} &amp;", features=[])
    report = make_report(ready, play(reference("cannot-resume"), "answer"), ["d"], (), None)

    assert "<script>" in as_text(report)
    assert not {"\x1b", "\x00"} & set(as_text(report))
    assert "<script>" in ElementTree.fromstring(as_junit(report)).find(".//failure").text

    tokens = MarkdownIt("commonmark").enable("table").parse(as_markdown([report]))
    inline = [child for token in tokens for child in token.children or ()]
    assert not [t.type for t in tokens + inline if re.match("html|link|image|em|strong", t.type)]
    assert "<b>x</b> | [a](http://a.invalid) www.a.invalid *y* `z`\\n# h\\x1b\\ufffe" in [
        child.content for child in inline
    ]
    [story] = [token.content for token in tokens if token.type == "fence"]
    assert "``` <script>" in story


def test_a_long_timeline_keeps_what_led_up_to_the_offence():
    log = [Effect("A", "charge", str(line)) for line in range(100)]
    lines = timeline(log, [Finding("X1.x", 60, "first"), Finding("X2.x", 90, "second")])
    assert lines[:2] == ["  …", "  A  charge 37 takes effect"]
    assert lines[-5:] == [
        "> A  charge 60 takes effect",
        "     ^ X1.x: first",
        "  …",
        "> A  charge 90 takes effect",
        "     ^ X2.x: second",
    ]


@pytest.mark.parametrize(("bug", "status"), [([], 0), (["retries-blindly"], 1)])
def test_the_soak_passes_only_if_every_case_does(bug, status):
    soak = [sys.executable, ROOT / "drivers" / "soak.py", "--runs", "1", "--load", "0"]
    done = subprocess.run([*soak, "--case", REPEATS, "--", *reference(*bug)], capture_output=True)
    assert (done.returncode, done.stderr) == (status, b"")
