"""Runs that wait, and `signal`."""

import shlex
import subprocess
from datetime import datetime

from tests.cli.harness import agent, patient


def test_a_wait_says_how_to_go_on_and_a_signal_ends_it(inline):
    waiting = inline("run", "Go.", *patient("refunder"), "--run-id", "r")
    document = inline("show", "r", "--json").json
    (wait,) = document["waits"]
    assert (waiting.code, wait["signal"], wait["until"]) == (3, "bank", document["wake_at"])
    until = f"{datetime.fromisoformat(wait['until']).astimezone():%Y-%m-%d %H:%M:%S %Z}"
    for text in waiting.err, inline("show", "r").out:
        assert f"refund waits for the signal bank, until {until}" in text
        assert "safepoint signal r bank\n" in text
    assert f"To go on, send the signal or wait until {until}" in waiting.err

    for wrong, words in [
        (("r", "bank", "{paid"), "not valid JSON"),
        (("r", "bank", "NaN"), "NaN"),
        (("r", "bank", "1e999"), "inf"),
        (("r", "bank", f'"{"x" * 300_000}"'), "256 KiB"),
        (("r", " "), "blank"),
        (("nobody", "bank"), "nobody"),
    ]:
        refused = inline("signal", *wrong)
        assert (refused.code, refused.err.count("\n")) == (2, 1)
        assert words in refused.err
    sent = inline("signal", "r", "bank", '{"paid": true}', "--id", "s1")
    assert (sent.code, sent.out) == (0, "s1\n")
    again = inline("signal", "r", "bank", "2", "--id", "s1", "--json")
    assert again.json == {"run_id": "r", "id": "s1", "status": "idle"}
    assert "safepoint signal" not in inline("show", "r").out
    assert inline(*waiting.resume).code == 0
    lines = [" ".join(line[10:].split()) for line in inline("show", "r").out.splitlines()]
    assert [line for line in lines if line.startswith(("step", "wait", "signal", "woke"))] == [
        "step refund: check began",
        "step refund: check raised KeyError: 'order'",
        "step refund: request began",
        "step refund: request gave 17",
        f"wait refund waits for the signal bank, until {until}",
        'signal bank: {"paid": true}',
        "woke refund got the signal s1",
    ]


def test_the_printed_command_sends_any_signal(inline):
    waiting = inline("run", "Go.", *patient("odd"), "--run-id", "it's", "--store", "my store.db")
    assert waiting.err.replace("\n", "").isprintable()
    line = next(line for line in waiting.err.splitlines() if "safepoint signal" in line)
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"], text=True)
    assert inline(*words.split("\0")[1:-1]).code == 0
    assert inline(*waiting.resume).code == 0


def test_prune_keeps_a_run_that_goes_on_when_its_approval_expires(inline):
    assert inline("run", "Go.", *patient("hurried"), "--run-id", "r", "--json").json["wake_at"]
    pruned = inline("prune", "--older-than", 0, "--status", "suspended", "--json").json
    assert (pruned["deleted"], pruned["kept"]) == ([], ["r"])


def test_a_sleep_names_its_time_and_prune_keeps_it_until_it_is_cancelled(inline):
    asleep = inline("run", "Go.", *patient("sleeper"), "--run-id", "r", "--json").json
    assert asleep["wake_at"] == asleep["waits"][0]["until"]
    assert "To go on, wait until" in inline(*shlex.split(asleep["resume"])[1:]).err
    inline("run", "Go.", *agent("curious"), "--run-id", "asks")
    prune = "prune", "--older-than", 0, "--status", "suspended", "--status", "cancelled", "--json"
    for flags in ["--dry-run"], []:
        assert inline(*prune, *flags).json.items() >= {"deleted": ["asks"], "kept": ["r"]}.items()
    assert inline("cancel", "r").out == "cancelled\n"
    assert inline("show", "r", "--json").json["wake_at"] is None
    assert inline(*prune).json["deleted"] == ["r"]
