"""The official clients, under Node.js, against uvicorn and a SQLite file."""

import json
import os
import re
import shutil
import socket
from contextlib import asynccontextmanager, closing
from pathlib import Path

import anyio
import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route

import safepoint as sp
from tests.web.support import Shop, serving

pytestmark = [pytest.mark.anyio, pytest.mark.service]

ROOT = Path(__file__).parents[2]
PACKAGES = ROOT / ".services" / "clients"
TEXTS = {
    "send": "think|Thought.|crash|It is failed.|invalid|It is failed.|a\n\nb|You said: a\n\nb",
    "stop": "slow stop|One, ",
    "steer": "slow steer|One, |left|You said: left",
    "approve": "pay|Paying. |It is ok.",
    "edit": "pay|Paying. |It is ok.",
    "deny": "pay|Paying. |It is denied.",
    "ask": "ask|It is ok.",
    "delegate": "delegate pay|It is ok.",
    "abandon": "pay|Paying. |never mind|You said: never mind",
    "reattach": "hello|You said: hello|slow reattach|One, two.",
    "approve_after_reload": "pay|Paying. |It is ok.",
    "retry": "hello|You said: hello|flaky retry|Right.",
    "fail": "fail",
}


@pytest.fixture
def anyio_backend():
    return "asyncio"  # uvicorn runs on nothing else


@pytest.fixture
def shop(tmp_path):
    with closing(sp.SqliteStore(tmp_path / "runs.db")) as store:
        yield Shop(store)


@pytest.fixture
def scripts(tmp_path):
    """A copy, beside the packages that it imports."""
    folder = shutil.copytree(Path(__file__).with_name("clients"), tmp_path / "clients")
    (folder / "node_modules").symlink_to(PACKAGES / "node_modules")
    return folder


async def node(*arguments):
    program = shutil.which("node") or shutil.which(ROOT / ".services" / "node" / "bin" / "node")
    if program is None or not (PACKAGES / ".installed").exists():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("needs the chat clients: run .ci/services node clients")
    return await anyio.run_process([program, *arguments], check=False)


@asynccontextmanager
async def listening(shop):
    async def open_gate(request):
        shop.gates[request.path_params["name"]].open()
        return JSONResponse({})

    async with serving(shop) as client, anyio.create_task_group() as tasks:
        routes = [Mount("/chat", client.app), Route("/gates/{name}", open_gate, methods=["POST"])]
        server = uvicorn.Server(
            uvicorn.Config(Starlette(routes=routes), log_config=None, ws="none")
        )
        with socket.create_server(("127.0.0.1", 0)) as listener:
            tasks.start_soon(server.serve, [listener.dup()])
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True


@pytest.mark.parametrize(("script", "version"), [("ag_ui", ""), ("ai_sdk", "6"), ("ai_sdk", "7")])
async def test_a_client_ends_with_the_history(shop, scripts, script, version):
    async with listening(shop) as origin:
        done = await node(scripts / f"{script}.mjs", origin, version)
    assert done.returncode == 0, done.stderr.decode()
    expected = {name: texts.split("|") for name, texts in TEXTS.items()}
    assert json.loads(done.stdout) == expected
    assert {name: await shop.history(name) for name in TEXTS} == expected
    assert shop.paid == {"approve": [5], "edit": [3], "delegate": [5], "approve_after_reload": [5]}
    assert (await shop.agent.runs.result("ask")).messages[-2].text == "blue"


@pytest.mark.parametrize("place", [0, 1])
async def test_the_snippets_of_the_manual(shop, scripts, place):
    snippet = re.findall(r"```js\n(.*?)```", (ROOT / "docs" / "web.md").read_text(), re.S)[place]
    snippet = snippet.replace('"@ai-sdk/react"', '"./chat.mjs"').replace('"ai"', '"ai7"')
    snippet = snippet.replace("Refund order 7", "pay").replace("chat-1", "c")
    async with listening(shop) as origin:
        (scripts / "snippet.mjs").write_text(snippet.replace("http://127.0.0.1:8000", origin))
        done = await node(scripts / "snippet.mjs", origin, "7")
    assert done.returncode == 0, done.stderr.decode()
    assert (await shop.history(), shop.paid) == (["pay", "Paying. ", "It is ok."], {"c": [5]})
