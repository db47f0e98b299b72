"""Real signals, and a real terminal."""

import signal

import pytest

from tests.cli.harness import agent, served_by
from tests.support.provider_server import ProviderServer, Stall

ASKED, AT_ONCE = "Stopping at the next safe point", "Stopping at once"
CTRL_C, CTRL_D = "\x03", "\x04"


def working(cli, name, *options, **how):
    process = cli.start("run", "Go.", *agent(name), "--run-id", "r", *options, **how)
    process.expect("working")
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_the_first_signal_lets_the_tool_finish(cli, inline, number):
    process = working(cli, "slow")
    process.signal(number)
    process.expect(ASKED)
    cli.release()
    done = process.finish()
    assert (done.code, cli.effects()) == (130, ["slow"])
    assert "✓ slow: finished\nCancelled at a safe point" in done.err
    assert inline(*done.resume).code == 0
    assert cli.effects() == ["slow", "add 1 2"]


def test_under_nohup_a_hangup_changes_nothing(cli):
    handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)  # which the child inherits
    try:
        process = working(cli, "slow")
    finally:
        signal.signal(signal.SIGHUP, handler)
    process.signal(signal.SIGHUP)
    process.signal(signal.SIGINT)
    process.expect(ASKED)
    cli.release()
    done = process.finish()
    assert "Cancelled at a safe point" in done.err and AT_ONCE not in done.err


def test_the_wait_for_a_safe_point_has_a_timeout(cli):
    process = working(cli, "blocking", "--stop-timeout", 0, "--json")
    process.signal(signal.SIGTERM)
    process.expect(ASKED)
    cli.release()
    done = process.finish()
    assert (done.code, done.json["status"]) == (130, "cancelled")
    assert done.json["cancel"] == {
        "mode": ["after_model", "after_tools"],
        "escalated": True,
        "timed_out": True,
        "addresses": [[]],
    }


@pytest.mark.parametrize("name", ["slow", pytest.param("pooled", marks=pytest.mark.slow)])
def test_the_second_stops_at_once(cli, inline, name):
    process = working(cli, name, "--stop-timeout", 600)
    process.signal(signal.SIGINT)
    process.expect(ASKED)
    process.signal(signal.SIGINT)
    done = process.finish()
    assert done.code == 130
    assert AT_ONCE in done.err
    assert "Cancelled at once" in done.err
    assert f"{name}: Outcome unknown" in inline(*done.resume).err


@pytest.mark.parametrize(("name", "flags"), [("stubborn", []), ("blocking", ["--json"])])
def test_the_third_exits_past_a_tool_that_holds_on(cli, inline, name, flags):
    process = working(cli, name, *flags)
    for notice in (ASKED, AT_ONCE, "Exiting"):
        process.signal(signal.SIGINT)
        process.expect(notice)
    done = process.finish()
    assert done.code == 130
    assert "safepoint resume r --agent" in (done.json["resume"] if flags else done.err)
    assert inline("resume", "r", *agent(name)).code == 0
    assert len(cli.effects()) == 1


def test_ctrl_c_on_a_terminal_closes_a_stalled_stream(cli, inline):
    with ProviderServer(["Once upon", Stall()], " a time.") as server:
        process = cli.start("run", "Tell.", *served_by(server), terminal=True)
        process.expect("Once upon")
        process.type(CTRL_C)
        process.expect(ASKED)
        process.type(CTRL_C)
        done = process.finish()
        server.wait_for_disconnects(1)
        assert done.code == 130
        assert inline(*done.resume).code == 0
    assert server.requests[1].history[1] == {"role": "assistant", "content": "Once upon"}


def test_a_typed_line_steers(cli):
    process = working(cli, "steered", terminal=True)
    process.type("\nIn Français.\n")
    process.expect("Queued")
    cli.release()
    done = process.finish()
    assert done.code == 0
    assert "You said: In Français.\r\n" in done.out
    assert done.out.count("Queued") == 1


def test_questions_are_asked_in_place(cli):
    process = cli.start("run", "Go.", *agent("curious"), terminal=True)
    process.expect("Approve?")
    process.type("perhaps\n")
    process.expect("Approve?", times=2)
    process.type("Y\n")
    process.expect("Your answer")
    process.type("sky blue\n")
    assert process.finish().code == 0
    assert sorted(cli.effects()) == ["paint sky blue", "pay 5"]


@pytest.mark.parametrize("key", [CTRL_C, CTRL_D])
def test_leaving_the_questions_keeps_the_answers_so_far(cli, inline, key):
    process = cli.start("run", "Go.", *agent("curious"), terminal=True)
    process.expect("Approve?")
    process.type("y\n")
    process.expect("Your answer")
    process.type(key)
    done = process.finish()
    assert (done.code, cli.effects()) == (3, [])
    assert inline(*done.resume).code == 3
    assert cli.effects() == ["pay 5"]


def test_a_person_can_give_the_result_of_an_unknown_call(cli, inline):
    process = working(cli, "careful")
    process.signal(signal.SIGKILL)
    process.finish()
    process = cli.start("resume", "r", *agent("careful"), terminal=True)
    process.expect("=TEXT")
    process.type("=it went through\n")
    assert process.finish().code == 0
    assert "✓ slow: it went through" in inline("show", "r").out
    assert cli.effects() == ["slow"]
