"""One real llama-server with SmolLM2-135M, on the loopback interface."""

import os
import re
import socket
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.support.provider_server import make_model

ROOT = Path(__file__).parents[2]
PROGRAM = ROOT / ".services/llama/bin/llama-server"
WEIGHTS = ROOT / ".services/smol.gguf"
TEMPLATE = ROOT / ".ci/llama/tools.jinja"
NAME = "smol"


def real_model(protocol, url, limit=64):
    """A model that gives the same reply to the same request, of at most `limit` tokens."""
    limit_name = "max_output_tokens" if protocol == "responses" else "max_tokens"
    # The server offers to keep a connection, but closes it after a stream. A request may race that.
    settings = {"temperature": 0, limit_name: limit, "extra_headers": {"Connection": "close"}}
    return make_model(protocol, url, NAME, settings=settings)


@dataclass
class Llama:
    port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def get(self, path):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def metric(self, name):
        return float(re.search(rf"^llamacpp:{name} (\S+)", self.get("/metrics")[1], re.M)[1])

    def is_ready(self):
        try:
            return self.get("/health")[0] == 200
        except ConnectionError:
            return False


def poll(condition, seconds=60):
    """For a state that another process offers no event for."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


@contextmanager
def serving(folder, window, slots):
    if not (PROGRAM.exists() and WEIGHTS.exists()):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("llama-server or its model is missing. Run: .ci/services llama")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        server = Llama(probe.getsockname()[1])
    command = [
        PROGRAM,
        "-m",
        WEIGHTS,
        "-a",
        NAME,
        "--host",
        "127.0.0.1",
        "--port",
        str(server.port),
    ]
    command += ["-t", "1", "-c", str(window * slots), "-np", str(slots)]
    command += ["--jinja", "--chat-template-file", TEMPLATE]
    command += ["--slots", "--metrics", "--offline", "--no-webui"]
    log = folder / "log"
    with log.open("wb") as out, subprocess.Popen(command, stdout=out, stderr=out) as process:
        try:
            poll(lambda: process.poll() is not None or server.is_ready())
            assert process.poll() is None, log.read_text()
            yield server
        finally:
            process.kill()


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("llama"), window=2048, slots=2) as server:
        yield server
