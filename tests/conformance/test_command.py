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
from safepoint._conformance.known import KnownFailing
from safepoint._conformance.log import Effect
from safepoint._conformance.protocol import Ready
from safepoint._conformance.report import as_junit, as_text, make_report, timeline
from safepoint._conformance.scorecard import as_markdown
from tests.conformance.support import ROOT, conform, play, zoo

REPEATS = "charge/1a.after-effect/cancel+resume"
BLIND = ["--", *zoo("RetriesBlindly")]


def invoke(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)))


def test_a_failure_is_told_as_a_story_with_a_command_that_repeats_it(monkeypatch, tmp_path):
    monkeypatch.setenv("ZOO_PROMISES", "")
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
    assert done.stdout.endswith("RetriesBlindly 1: 1 pass, 1 fail, 0 unsupported, 0 inconclusive\n")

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
    mended = invoke(*options, "--", *zoo())
    assert mended.exit_code == 1
    assert f"{REPEATS}\n  It is listed as a known failure, and now passes" in mended.stdout


def test_a_glob_of_known_failures_may_cover_passes_until_none_of_its_cases_fails(tmp_path):
    known, glob = tmp_path / "known.txt", "charge,charge/1a.after-effect/cancel+*"
    known.write_bytes(f"\ufeff{glob}\r\n".encode())
    options = ["--known-failing", known, "--jobs", 1, "--case"]
    still = invoke(*options, glob, *BLIND)
    assert (still.exit_code, "1 pass, 1 fail" in still.stdout) == (0, True)
    assert invoke(*options, glob.replace("*", "prompt"), *BLIND).exit_code == 0
    mended = invoke(*options, glob, "--", *zoo())
    assert (mended.exit_code, "now passes" in mended.stdout) == (1, True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"answer\ncharge/1a\n", "line 2: a name is SCRIPT/GATE/ACTION"),
        (b"answer\n*/kil+*\n", "line 2: no case matches"),
        ("answer\n".encode("utf-16"), "is not UTF-8"),
    ],
)
def test_a_bad_file_of_known_failures_is_refused(tmp_path, content, message):
    (tmp_path / "known.txt").write_bytes(content)
    assert message in str(invoke("--known-failing", tmp_path / "known.txt", *BLIND).exception)


def test_an_endless_file_of_known_failures_is_refused():
    capped = ["sh", "-c", 'ulimit -v 800000; exec "$@"', "sh", sys.executable, "-m", "safepoint"]
    arguments = ["conform", "--known-failing", "/dev/zero", "--", "true"]
    ended = subprocess.run([*capped, *arguments], capture_output=True, text=True)
    [line] = ended.stderr.splitlines()
    assert ended.returncode == 2
    assert "/dev/zero is larger than 1 MiB" in line


def test_a_required_feature_must_be_declared(monkeypatch):
    monkeypatch.setenv("ZOO_FEATURES", "cancel")
    options = ["--case", "answer", "--require", "cancel"]
    assert invoke(*options, *BLIND).exit_code == 0
    lacking = invoke(*options, "--require", "store", *BLIND)
    assert (lacking.exit_code, "does not declare store" in lacking.stderr) == (1, True)


def test_a_run_in_which_nothing_is_supported_fails(monkeypatch):
    monkeypatch.setenv("ZOO_FEATURES", "cancel")
    result = invoke("--case", "*/kill+*", *BLIND)
    assert (result.exit_code, "Nothing was tested" in result.stderr) == (1, True)


def test_the_summary_counts_unsupported_cases_once_for_each_feature(monkeypatch):
    monkeypatch.setenv("ZOO_FEATURES", "")
    cases = ["--case", "helper(charge)", "--case", "helper(charge)/1.in-text/steer"]
    assert (
        "Unsupported:\n     2  needs sub-agents\n     1  needs steer\n"
        in invoke(*cases, *BLIND).stdout
    )


def test_verbose_prints_each_request_and_leaves_the_json_alone():
    result = invoke("--verbose", "--json", "--case", "charge", "--", *zoo())
    assert json.loads(result.stdout)["cases"][0]["verdict"] == "pass"
    requests = re.findall(r"^    [AB]  POST (\S+) (.*)$", result.stderr, re.MULTILINE)
    assert [path.split("/")[-1] for path, _ in requests] == [
        *("completions", "charge", "completions", "completions")
    ]
    assert json.loads(requests[0][1])["messages"] == [{"role": "user", "content": "[prompt-1]"}]


def test_progress_is_printed_to_a_log_now_and_then(monkeypatch):
    monkeypatch.setattr("safepoint._conformance.progress._SECONDS_BETWEEN_LINES", 0)
    result = invoke("--jobs", 1, "--case", "answer", "--case", REPEATS, *BLIND)
    assert result.stderr == "1 of 2 cases: 1 pass\n2 of 2 cases: 1 pass, 1 fail\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name the driver"),
        (["--seed", 1, "x"], "--seed replays a search"),
        (["--generate", 5, "--case", "answer", "x"], "makes up its own cases"),
        (["--require", "fly", "x"], "'fly' is not one of"),
        (["--init", "python", "x"], "takes no COMMAND"),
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
    monkeypatch.setenv("ZOO_FEATURES", "cancel resume parallel-tools")
    monkeypatch.setenv("ZOO_PROMISES", "")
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
    result = invoke("--generate", 100, "--seed", 1, "--", *zoo())
    assert result.exit_code == 0, result.stdout
    assert result.stdout.endswith("Replay this search with --seed 1\n")


def test_a_runtimes_words_stay_text_in_every_report():
    name = "<b>x</b> | [a](http://a.invalid) www.a.invalid *y* `z`\n# h\x1b\ufffe"
    ready = Ready(type="ready", protocol=1, runtime=name, version="{: .x} &amp;", features=[])
    report = make_report(ready, play(zoo("CannotResume"), "answer"), ["d"], KnownFailing())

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


@pytest.mark.slow
@pytest.mark.parametrize(("bug", "status"), [([], 0), (["RetriesBlindly"], 1)])
def test_the_soak_passes_only_if_every_case_does(bug, status):
    soak = [sys.executable, ROOT / "drivers" / "soak.py", "--runs", "1", "--load", "0"]
    done = subprocess.run([*soak, "--case", REPEATS, "--", *zoo(*bug)], capture_output=True)
    assert (done.returncode, done.stderr) == (status, b"")
