"""`show --follow` streams a reply while another process writes it."""

import json

import pytest

from tests.support.provider_server import KEY

NO_KEYS = {"OPENAI_API_KEY": "", "ANTHROPIC_API_KEY": ""}
AGENT = """
import json
import sys

import anyio

import safepoint as sp


class Relay:
    name = "scripted"

    async def stream(self, request):
        print("streaming", file=sys.stderr, flush=True)
        while text := json.loads(await anyio.to_thread.run_sync(sys.stdin.readline)):
            if text == "fail":
                raise ConnectionError
            yield sp.TextDelta(text)


agent = sp.Agent(Relay(), retry=sp.Retry(backoff=0))
"""


def start_owner(cli, env=None):
    (cli.folder / "relay.py").write_text(AGENT)
    process = cli.start("run", "Go.", "--agent", "relay.py:agent", "--run-id", "r", env=env)
    process.expect("streaming")
    return process


def say(owner, *chunks):
    owner.child.stdin.write("".join(f"{json.dumps(each)}\n" for each in chunks).encode())
    owner.child.stdin.flush()


def test_text_streams_once_with_a_split_key_masked_and_a_failed_attempt_withdrawn(cli):
    owner, watcher = start_owner(cli, NO_KEYS), cli.start("show", "r", "--follow")
    say(owner, "Wrong\x1b[2J")
    watcher.expect("Wrong")
    say(owner, "fail", f"Right,\nand {KEY[:8]}")
    watcher.expect("and ")
    say(owner, f"{KEY[8:]} is whole", " at last.")
    watcher.expect("is whole")
    say(owner, "")
    done = watcher.finish()
    lines = [line[10:].split(maxsplit=1) for line in done.out.split("\n\n")[0].splitlines()]
    assert lines[lines.index(["user", "Go."]) :][-6:] == [
        ["model", "Wrong\\x1b[2J"],
        ["(that", "text is withdrawn)"],
        ["cut", "off   (nothing)"],
        ["model", "Right,"],
        ["and", "sk-*** is whole at last."],
        ["completed"],
    ]


@pytest.mark.slow
def test_live_text_is_stored_without_a_key_and_withdrawn_after_a_kill(cli):
    owner, watcher = start_owner(cli), cli.start("show", "r", "--follow", env=NO_KEYS)
    say(owner, f"It is {KEY[:8]}")
    watcher.expect("It is ")
    say(owner, f"{KEY[8:]}, you see")
    watcher.expect("you see")
    assert b"you see" in cli.stored_bytes() and KEY[8:].encode() not in cli.stored_bytes()
    owner.child.kill()
    done = watcher.finish()
    assert "It is sk-***, you see\n" in done.out
    assert "withdrawn" in done.out and "Its process was lost" in done.out
