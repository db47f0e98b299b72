"""Two edits of one file in one reply, through the official MCP filesystem server.

That server reads a file, changes the text and writes it back, with no lock. So of two edits that
run at once, both report success and one is usually lost.
"""

import os
import shutil
from pathlib import Path

import pytest

import safepoint as sp
from safepoint.adapters.mcp import mcp_tools
from safepoint.testing import ScriptedModel, call
from tests.support.runs import outcomes, rule

pytestmark = [pytest.mark.anyio, pytest.mark.service, pytest.mark.slow, rule("E1")]

SERVICES = Path(__file__).parents[2] / ".services"
SERVER = SERVICES / "filesystem/node_modules/.bin/mcp-server-filesystem"
TRIES = 50


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def command(tmp_path):
    node = shutil.which("node") or shutil.which(SERVICES / "node/bin/node")
    if node is None or not SERVER.exists():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("the MCP filesystem server is missing. Run: .ci/services filesystem")
    return [node, SERVER, tmp_path]


async def texts_after_two_edits(file, tools, **options):
    edits = [
        call("edit_file", path=str(file), edits=[{"oldText": word, "newText": word.upper()}])
        for word in ("first", "second")
    ]
    texts = []
    for _ in range(TRIES):
        file.write_text("first\nsecond\n")
        result = await sp.Agent(ScriptedModel([edits, "Done."]), tools=tools, **options).run("Go.")
        assert outcomes(result.messages) == ["ok", "ok"]
        texts.append(file.read_text())
    return texts


async def test_two_edits_of_one_file_both_land(command, tmp_path):
    file, both = tmp_path / "notes.txt", ["FIRST\nSECOND\n"] * TRIES
    async with mcp_tools(command) as tools:
        alone = [each.with_options(sequential=each.name == "edit_file") for each in tools]
        assert await texts_after_two_edits(file, alone) == both
        assert await texts_after_two_edits(file, tools, max_parallel=1) == both
