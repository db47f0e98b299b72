"""`runs` and `show`."""

import json
import re
from contextlib import closing

import anyio
import pytest

import safepoint as sp
from safepoint.testing import ScriptedModel
from tests.cli.harness import agent, patient


def test_runs_lists_the_newest_first(inline):
    inline("run", "First words.", *agent("parrot"), "--run-id", "one")
    inline("run", "Second words.", *agent("curious"), "--run-id", "two")
    rows = [re.split(r"\s{2,}", line) for line in inline("runs").out.splitlines()]
    assert [(row[0], row[1], row[3]) for row in rows] == [
        ("ID", "STATUS", "PROMPT"),
        ("two", "suspended", "Second words."),
        ("one", "completed", "First words."),
    ]
    listed = inline("runs", "--json").json["runs"]
    assert [(one["run_id"], one["status"]) for one in listed] == [
        ("two", "suspended"),
        ("one", "completed"),
    ]


def test_the_timeline_spans_every_activation(inline):
    stopped = inline("run", "Add.", *agent("adder"), "--run-id", "r", "--max-calls", 1)
    inline(*stopped.resume, "--max-calls", 9)
    timeline = inline("show", "r").out.split("\n\n")[0]
    assert [" ".join(line[10:].split()) for line in timeline.splitlines()] == [
        "started",
        "user Add.",
        "uses scripted",
        "model (calls add)",
        '→ add {"a": 1, "b": 2}',
        "✓ add: 3",
        "suspended (MaxCalls: 1 model calls are made, and the cap is 1)",
        "resumed",
        "model (calls add)",
        '→ add {"a": 3, "b": 4}',
        "✓ add: 7",
        "model Done.",
        "completed",
    ]


def test_show_draws_the_tree_with_questions_and_waiting_messages(inline):
    inline("run", "Go.", *agent("tree"), "--run-id", "r")
    with closing(sp.SqliteStore(".safepoint/runs.db")) as store:
        anyio.run(lambda: sp.Runs(store).steer("r", "Hurry.", id="m1"))
    document = inline("show", "r", "--json").json
    question = document["questions"][0]["id"]
    drawn = inline("show", "r").out.split("\n\n")[1]
    assert "└─ quick-2  completed  1 model call · 11 tokens in, 7 out" in drawn
    assert re.sub(r"  \d+ model call.*", "", drawn).splitlines() == [
        "r  suspended",
        "├─ middle-1  suspended",
        "│  └─ leaf-3  suspended",
        '│        ? Run pay({"amount": 7})?',
        f"│          --approve {question} or --deny {question}",
        f"│          also --deny {question}=REASON or --edit {question}=JSON",
        "└─ quick-2  completed",
        "1 message waiting",
        "  steer m1: Hurry.",
    ]
    middle, quick = document["children"]
    assert middle["children"][0]["questions"] == [question]
    assert (quick["status"], quick["usage"]["input_tokens"]) == ("completed", 11)
    assert document["waiting"][0]["text"] == "Hurry."
    assert document["state"]["children"]["active_ids"] == ["middle-1"]
    assert document["timeline"][-1]["event"] == "ended"


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_follow_watches_a_live_run_to_its_end(cli, flags):
    owner = cli.start("run", "Go.", *agent("slow"), "--run-id", "r")
    owner.expect("working")
    watcher = cli.start("show", "r", "--follow", *flags)
    watcher.expect("slow")
    cli.release()
    done = watcher.finish()
    assert (done.code, done.out.count("Go.")) == (0, 1)
    if flags:
        *happenings, standing = map(json.loads, done.out.splitlines())
        assert [one["text"] for one in happenings if "outcome" in one] == ["finished", "3"]
        assert standing["status"] == "completed"
    else:
        assert "✓ add: 3" in done.out
        assert "r  completed" in done.out


def test_follow_ends_when_the_owner_dies(cli):
    owner = cli.start("run", "Go.", *agent("slow"), "--run-id", "r")
    owner.expect("working")
    watcher = cli.start("show", "r", "--follow")
    watcher.expect("slow")
    owner.child.kill()
    assert "Its process was lost" in watcher.finish().out


def test_a_restored_run_and_a_fork_are_shown(inline):
    inline("run", "Add.", *agent("adder"), "--run-id", "r", "--max-calls", 1)
    assert inline("checkpoint", "export", "r", "-o", "r.json").code == 0
    assert inline("checkpoint", "import", "r.json").code == 0
    assert inline("checkpoint", "import", "r.json", "--fork", "twin").code == 0
    for run_id in ("r", "twin"):
        shown = inline("show", run_id)
        assert "restored\n" in shown.out
        assert f"{run_id}  suspended  1 model call" in shown.out
    assert inline("runs").out.count("Add.") == 2


def test_media_are_shown_by_type_and_size(inline):
    assert "[image/png, 700 bytes]" in inline("run", "Go.", *patient("outgrowing")).err
    image = sp.Media(b"picture" * 200, "image/gif")
    history = [sp.Message("user", [image]), sp.Message("assistant", [sp.Text("Nice.")])]
    with closing(sp.SqliteStore(".safepoint/runs.db")) as store:
        host = sp.Agent(ScriptedModel(lambda request: "Seen."), store=store)
        anyio.run(lambda: host.run(["This?", image], run_id="r", history=history))
        anyio.run(host.runs.steer, "r", image)
    shown = [inline("show", "r", *flags) for flags in ([], ["--full"], ["--json"])]
    listed = [inline("steer", "r", "--list", *flags) for flags in ([], ["--json"])]
    assert all("cGljdHVy" not in done.out and "picture" not in done.out for done in shown + listed)
    counts = [done.out.count("[image/gif, 1,400 bytes]") for done in (*shown[:2], listed[0])]
    assert counts == [3, 3, 1]
    assert listed[1].json[0]["media"] == [{"type": "image/gif", "bytes": 1400}]
    assert shown[2].json["waiting"] == listed[1].json


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("policed", ['policy    pay: edited to {"amount": 4}']),
        ("outgrowing", ["✓ photograph: [image/png, 700 bytes] ...", "overflow  the request was"]),
        ("summarizing", ["summary   by scripted", "The story so far, with sk-***."]),
    ],
)
def test_the_timeline_has_verdicts_overflows_and_summaries(inline, name, lines):
    inline("run", "Go.", *patient(name), "--run-id", "r")
    shown = inline("show", "r", "--full").out
    assert [line for line in lines if line not in shown] == []


def test_a_checkpoint_from_before_a_message(inline):
    inline("run", "Add.", *agent("adder"), "--run-id", "r")
    export = "checkpoint", "export", "r", "--save-as", "c", "--json", "--before"
    assert [inline(*export, index).json["messages"] for index in (0, 3, -1)] == [0, 3, 5]
    for wrong in (*export, 6), (*export, 1, "--pause"), (*export[:2], "--saved=c", "--before=1"):
        refused = inline(*wrong)
        assert (refused.code, refused.err.count("\n")) == (2, 1)
