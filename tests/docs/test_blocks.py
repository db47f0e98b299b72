"""Every Python block of the manual runs, and prints what its page says."""

import ast
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.pages import NO_RUN, PAGES, RUN, Block, python_blocks

BLOCKS = [block for page in PAGES for block in python_blocks(page)]


def each(blocks):
    return pytest.mark.parametrize("block", blocks, ids=[block.place for block in blocks])


@pytest.fixture(scope="module")
def forker():
    # No key, store or proxy of the developer's reaches a block.
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    command = [sys.executable, "-X", "utf8", str(Path(__file__).with_name("forker.py"))]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=kept
    ) as process:
        yield process


@pytest.fixture
def check(forker, tmp_path):
    def check(block):
        script = tmp_path / "block.py"
        script.write_text(block.code, "utf-8")
        print(script, file=forker.stdin, flush=True)
        code = int(forker.stdout.readline())
        printed, errors = ((tmp_path / name).read_text("utf-8") for name in ("stdout", "stderr"))
        assert (code, errors) == (0, ""), errors
        assert block.output in (None, printed), f"it printed:\n{printed}"

    return check


@each([block for block in BLOCKS if block.kind == RUN])
def test_a_block_runs(check, block):
    check(block)


@each([block for block in BLOCKS if block.kind != RUN])
def test_any_other_block_is_marked_and_compiles(block):
    assert block.kind == NO_RUN
    compile(block.code, block.place, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


def test_the_tutorial_s_blocks_are_found_with_their_output():
    found = [b.output is not None for b in BLOCKS if b.place.startswith("tutorial.md")]
    assert found == [True, True, True, False]


@pytest.mark.parametrize(
    ("code", "output", "complaint"),
    [
        ("1 / 0", None, "ZeroDivisionError"),
        ("print('yes')", "no\n", "it printed"),
        ("async def main(): ...\nmain()", None, "never awaited"),
    ],
)
def test_a_bad_block_is_caught(check, code, output, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check(Block("bad", RUN, code, output))


def test_a_block_that_uses_the_network_is_caught(check):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = f"import socket\nsocket.socket().connect({listener.getsockname()})"
        with pytest.raises(AssertionError, match="may not use the network"):
            check(Block("bad", RUN, code, None))
