"""Each mistake gets one line and its exit code, and changes nothing."""

import io
import os
import sqlite3
from contextlib import closing

import pytest

from tests.cli.harness import TOOLS, agent
from tests.support.provider_server import ProviderServer

PARROT = agent("parrot")


def check(done, code, words):
    assert (done.code, done.out, done.err.count("\n")) == (code, "", 1), done
    assert done.err.startswith("safepoint: ")
    assert words in done.err


@pytest.fixture(scope="module")
def model():
    with ProviderServer() as server:  # it has no script, so any request fails the test
        yield "--model", "openai:unheard-of", "--base-url", f"{server.url}/v1"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("run",), "Missing argument 'PROMPT'"),
        (("run", "Hi."), "give --model"),
        (("run", " ", *PARROT), "the prompt is blank"),
        (("run", "Hi.", "--model", "gpt"), "openai:NAME"),
        (("run", "Hi.", "--model", "openai:"), "openai:NAME"),
        (("run", "Hi.", "--model", "openai:m", "--base-url", "127.0.0.1"), "base URL is not valid"),
        (("run", "Hi.", *PARROT, "--setting", "a=1"), "describe a --model"),
        (("run", "Hi.", *PARROT, "--run-id", ""), "blank"),
        (("run", "Hi.", *PARROT, "--store", ""), "--store"),
        (("run", "Hi.", *PARROT, "--store", "redis://u:hunter2@h"), "no store for redis://"),
        (("run", "Hi.", *PARROT, "--max-calls", "0"), "--max-calls"),
        (("run", "Hi.", *PARROT, "--max-cost", "nan"), "--max-cost takes an amount"),
        (("run", "Hi.", *PARROT, "--max-cost", "0,5"), "--max-cost takes an amount"),
        (("run", "Hi.", *PARROT, "--max-cost", "1", "--price", "3"), "--price takes"),
        (("run", "Hi.", *PARROT, "--price", "1/2"), "serves --max-cost"),
        (("run", "Hi.", *PARROT, "--iterations", "101"), "--iterations"),
        (("run", "Hi.", *PARROT, "--supervised"), "needs a loop"),
        (("run", "Hi.", *PARROT, "--stop-timeout", "nan"), "--stop-timeout"),
        (("run", "Hi.", "--agent", "app"), "MODULE:NAME"),
        (("run", "Hi.", "--agent", "no_such_module:agent"), "No module named 'no_such_module'"),
        (("run", "Hi.", *agent("NASTY")), "Its agents are: parrot"),
        (("run", "Hi.", *PARROT, "--tools", "none.py"), "no such file"),
        (("resume", "r", *PARROT, "--answer", "yes"), "ID=TEXT"),
        (("resume", "r", *PARROT, "--approve", "q", "--deny", "q"), "two different answers"),
        (("resume", "r"), "there is no store"),
        (("resume", "r", *PARROT), "there is no store"),
        (("runs",), "there is no store"),
        (("show", "r", "--json"), "there is no store"),
    ],
)
def test_a_wrong_argument(inline, tmp_path, arguments, words):
    check(inline(*arguments), 2, words)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--setting", "temperature"), "NAME=VALUE"),
        (("--setting", "stop=[1,"), "not valid JSON"),
        (("--setting", "stream=false"), "safepoint sets stream itself"),
        (("--max-cost", "1"), "Give --price 'unheard-of'=INPUT/OUTPUT"),
        (("--mcp", "'unclosed"), "cannot be read"),
    ],
)
def test_a_wrong_option_for_the_model(inline, model, options, words):
    check(inline("run", "Hi.", *model, *options), 2, words)


def test_an_mcp_server_that_cannot_start(inline, model):
    check(inline("run", "Hi.", *model, "--mcp", "./no-such-program"), 1, "Could not open the MCP")


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (b"def broken(:", "SyntaxError"),
        (b"\n\n1 / 0", "ZeroDivisionError: division by zero (mine.py, line 3)"),
        (b"import sys; sys.exit(4)", "sys.exit(4)"),
        (b"raise ValueError('two\\nlines \\x1b[2J')", r"two lines \x1b[2J"),
        (b"def plain(): ...", "has no tools"),
        (b"tools = [3]", "needs a function"),
        (b"def add(): ...\ntools = [add]", "two tools are named 'add'"),
    ],
)
def test_a_tools_file_that_is_no_good(inline, tmp_path, model, source, words):
    (tmp_path / "mine.py").write_bytes(source)
    check(inline("run", "Hi.", *model, "--tools", "mine.py", *TOOLS), 2, words)


def test_a_prompt_that_is_not_text(inline, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("café".encode("cp1252"))))
    check(inline("run", "-", *PARROT), 2, "not UTF-8")


STDIN_READERS = [
    ("run", "-", *PARROT),
    ("submit", "-", "--temporal", "127.0.0.1:1"),
    ("checkpoint", "import", "-"),
    ("vectors", "check", "-"),
]


@pytest.mark.parametrize("command", STDIN_READERS, ids=lambda command: command[0])
def test_standard_input_that_is_closed_or_endless(inline, monkeypatch, tmp_path, command):
    monkeypatch.setattr("sys.stdin", None)  # as Python leaves it after <&-
    check(inline(*command), 2, "cannot read standard input: it is closed")
    with open(os.devnull, "w") as write_only, open(write_only.fileno(), closefd=False) as stream:
        monkeypatch.setattr("sys.stdin", stream)
        check(inline(*command), 2, "cannot read standard input")
    with open("/dev/zero") as endless:
        monkeypatch.setattr("sys.stdin", endless)
        check(inline(*command), 2, "standard input is larger than")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", [("checkpoint", "import"), ("vectors", "check")])
def test_a_file_that_is_endless(inline, command):
    check(inline(*command, "/dev/zero"), 2, "/dev/zero is larger than")


def test_ids_that_are_unknown_or_taken(inline):
    assert inline("run", "Hi.", *PARROT, "--run-id", "r").code == 0
    check(inline("run", "Hi.", *PARROT, "--run-id", "r"), 2, "exists already")
    for command in (("show", "x"), ("resume", "x"), ("resume", "x", *PARROT)):
        check(inline(*command), 2, "'x'")


@pytest.mark.parametrize("fault", ["not a database", "read-only", "damaged"])
def test_a_store_that_is_no_good(inline, tmp_path, fault):
    file = tmp_path / "runs.db"
    assert inline("run", "Hi.", *PARROT, "--run-id", "r", "--store", file).code == 0
    if fault == "damaged":
        with closing(sqlite3.connect(file)) as database, database:
            database.execute("UPDATE entries SET body = x'00'")
    elif fault == "read-only":
        file.chmod(0o444)
    else:
        file.write_text("Dear diary")
    before = file.read_bytes()
    for command in (("show", "r"), ("resume", "r", *PARROT)):
        check(inline(*command, "--store", file), 1, fault)
    assert file.read_bytes() == before


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_that_is_lost_to_a_full_disk_is_a_failure(inline, monkeypatch):
    assert inline("run", "Hi.", *PARROT, "--run-id", "r").code == 0
    for command in (
        ("runs",),
        ("runs", "--json"),
        ("show", "r"),
        ("resume", "r", *PARROT, "--json"),
    ):
        with open("/dev/full", "wb", buffering=0) as full, monkeypatch.context() as patch:
            patch.setattr("sys.stdout", io.TextIOWrapper(full, write_through=True))
            check(inline(*command), 1, "No space left")


def test_a_run_needs_no_standard_output(inline, monkeypatch):
    monkeypatch.setattr("sys.stdout", None)
    monkeypatch.setattr("sys.__stdout__", None)
    assert inline("run", "Hi.", *PARROT, "--json").code == 0


def test_without_fcntl_every_command_loads_and_sqlite_is_refused(cli, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import asyncio, subprocess, sys\n"  # on Unix these two need it themselves
        "sys.modules['fcntl'] = None\n"
    )
    without = {"PYTHONPATH": str(tmp_path)}
    listed = cli("--help", env=without)
    assert (listed.code, listed.err) == (0, "") and "conform" in listed.out
    check(cli("runs", env=without), 2, "Unix")
