"""A driver that breaks the protocol is told how, and nothing of it is left behind."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from urllib.parse import urlsplit

import pytest

from safepoint._conformance import player
from safepoint._conformance.drivers import Driver, DriverFault, Pool
from safepoint._conformance.protocol import Api
from tests.conformance.support import CONFORM, play, zoo

READY = {"type": "ready", "protocol": 1, "runtime": "x", "version": "1", "features": ["cancel"]}
PRELUDE = """
import json, os, signal, subprocess, sys
from http.client import HTTPConnection
from urllib.parse import urlsplit
def say(**fields): print(json.dumps(fields), flush=True)
def post(url, body):
    connection = HTTPConnection(urlsplit(url).netloc)
    connection.request("POST", urlsplit(url).path, body)
    connection.getresponse().read()
def serve():
    for line in sys.stdin:
        command = json.loads(line)
        if "id" in command: say(type="ok", id=command["id"])
        else: say(type="ended", activation=command["activation"], status="failed")
"""


def driver(code):
    return [sys.executable, "-S", "-c", PRELUDE + code]


def greeted(code):
    """A driver that runs `code` once it has its first start."""
    return driver(f"input(); say(**{READY}); start = json.loads(input())\n{code}\nserve()")


def asks(path, body):
    end = "say(type='ended', activation=start['activation'], status='completed')"
    return f"post(start['model_url'] + '/{path}', json.dumps({body})); {end}"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("print('Loading...'); input()", "Line 1 .* `Loading...`, is not a JSON object.* stderr"),
        ("print('[1]'); input()", "is not a JSON object"),
        ("sys.stdout.buffer.write(b'\\xff\\x00\\n'); input()", "is not a JSON object"),
        ("print('[' * 100_000); input()", "is not a JSON object"),
        ("say(type='hello'); input()", 'needs a "type" that is one of'),
        ("say(type='ready', protocol=1); input()", "has a bad `runtime`: Field required"),
        (f"say(**{READY | {'features': ['fly']}}); input()", "bad `features.0`.* 'resume'"),
        (f"say(**{READY | {'promises': ['H99']}}); input()", "'H99', which is not a choice"),
        (f"say(**{READY | {'not_run': [' ']}}); input()", "bad `not_run.0`"),
        (f"say(**{READY | {'features': ['repeat-guard']}}); input()", "list in `outcome_unknown`"),
        (f"say(**{READY | {'protocol': 2}}); input()", "speaks protocol 2"),
        ("while True: sys.stdout.write('x' * 65536)", "over 1 MiB long"),
        ("while True: print('y')", "Line 1 .* is not a JSON object"),
        ("import no_such_module", "exited with status 1.* No module named 'no_such_module'"),
        ("", "exited with status 0"),
    ],
)
def test_a_driver_that_cannot_say_ready_is_told_why(code, message):
    with pytest.raises(DriverFault, match=message):
        play(driver(code), "answer")


def test_a_command_that_does_not_exist_is_named():
    with pytest.raises(DriverFault, match="Cannot start 'no-such-driver'"):
        play(["no-such-driver"], "answer")


@pytest.mark.parametrize("code", ["signal.pause()", "while True: os.write(2, b'z' * 4096)"])
def test_a_driver_that_hangs_is_told_to_flush(code):
    with pytest.raises(DriverFault, match=r'did not answer \{"type":"init".* flush stdout'):
        play(driver(code), "answer", timeout=0.3)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("print('oops')", "Line 2 of the driver's output, `oops`"),
        ("raise KeyError('boom')", "KeyError: 'boom'"),
        ("say(type='ok', id=77)", "answers no open command"),
        ("say(type='ended', activation='mine', status='completed')", "unknown activation"),
        ("say(type='ended', activation=start['activation'], status='done')", "bad `status`"),
        ("while True: say(type='output', activation=start['activation'], text='a')", "in a loop"),
        ("post(start['model_url'] + '/embeddings', '{}')", "harness serves chat/completions"),
        ("post(start['model_url'] + '/chat/completions', '{}')", "malformed for Chat Completions"),
        (asks("messages", "{'messages': [], 'tools': [{'name': 'upsert'}]}"), "tool 'charge'"),
        (asks("responses", "{'input': 'Hi.'}"), "No model request offered the tool 'charge'"),
        ("post(start['tools_url'] + '/charge', 'mark=1a')", "must be a JSON object"),
        ("post(start['tools_url'] + '/charge', '{}')", 'must be {"mark"'),
    ],
)
def test_a_fault_within_a_case_is_the_drivers_and_no_failure(code, message):
    [outcome] = play(greeted(code), "charge")
    assert (outcome.verdict, outcome.fault) == ("inconclusive", "driver")
    assert message in outcome.reason


def test_a_driver_that_stops_reading_is_told_so(monkeypatch):
    greet = Driver.greet  # the short timeout is for the commands that follow
    monkeypatch.setattr(Driver, "greet", lambda self, timeout: greet(self, 60))
    [outcome] = play(greeted("signal.pause()"), "answer", timeout=0.3)
    assert outcome.fault == "driver"
    assert "go on reading stdin while a run is active" in outcome.reason


@pytest.mark.parametrize("code", ["", "print('Ready!')"])
def test_a_fault_between_cases_is_not_overlooked(code):
    async def main():
        pool = Pool(driver(f"input(); say(**{READY}); input(); {code}"), 60)
        try:
            first = await pool.take()
            with pytest.raises(DriverFault):
                await first.ping()
            pool.give_back(first)
            with pytest.raises(DriverFault):
                await pool.take()
        finally:
            await pool.close()

    asyncio.run(main())


def test_a_driver_that_ignores_its_start_is_told_so():
    [outcome] = play(greeted(""), "answer", patience=0.2)
    assert outcome.fault == "driver"
    assert "Point the model client at `model_url`" in outcome.reason


def test_a_driver_that_never_says_ended_is_given_up_on():
    outcomes = play(zoo("NeverEnds"), *["answer"] * 20, patience=1)
    assert outcomes[0].verdict == "fail"
    assert "has never said `ended`" in outcomes[-1].reason


def test_a_driver_that_keeps_faulting_is_given_up_on():
    outcomes = play(greeted("sys.exit(3)"), *["answer"] * 20)
    assert {outcome.verdict for outcome in outcomes} == {"inconclusive"}
    assert 3 <= sum(outcome.fault == "driver" for outcome in outcomes) <= 5


def test_a_bug_in_the_harness_is_reported_as_the_harnesss(monkeypatch):
    monkeypatch.setattr(player.Player, "_arm", lambda self: 1 / 0)
    [outcome] = play(zoo(), "answer")
    assert (outcome.verdict, outcome.fault) == ("inconclusive", "harness")


def test_a_runtime_that_only_claims_success_fails():
    claims = "say(type='ended', activation=start['activation'], status='completed')"
    [outcome] = play(greeted(claims), "charge/1.in-text/cancel+prompt")
    assert [finding.check for finding in outcome.failures] == ["R1.honest-end"]


def test_a_driver_that_uses_another_api_than_the_chosen_one_is_told_so():
    [outcome] = play(zoo(), "answer", api=Api.MESSAGES)
    assert outcome.fault == "driver"
    assert "this run is to use the API messages" in outcome.reason


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, None])
def test_no_process_port_or_file_is_left_behind(ending):
    """The driver and its child hold a socket, which closes only when both are gone."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/s")
        listener.listen()
        code = f"""
import socket
line = socket.socket(socket.AF_UNIX); line.connect("{folder}/s")
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0: signal.pause()
line.sendall(json.dumps(start).encode() + b"\\n")
line.recv(1); print("garbage", flush=True); signal.pause()
"""
        harness = subprocess.Popen(
            [*CONFORM, "--case", "answer", "--", *greeted(code)],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        with listener.accept()[0] as line, line.makefile() as reader:
            start = json.loads(reader.readline())
            harness.send_signal(ending) if ending else line.sendall(b"!")
            assert reader.read() == ""
        errors = harness.communicate()[1].decode()
    assert harness.returncode == (130 if ending else 2)
    assert len(errors.splitlines()) == (0 if ending else 1)
    assert not os.path.exists(start["store"])
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", urlsplit(start["model_url"]).port))
