"""A private Temporal server, and worker processes that run `temporal_agent`."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

PROGRAM = Path(__file__).parents[2] / ".services" / "temporal" / "bin" / "temporal"
AGENT = Path(__file__).with_name("temporal_agent.py")


@contextmanager
def temporal_server(folder):
    """Gives its address, once its default namespace answers."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address = f"127.0.0.1:{port}"
    command = [
        PROGRAM,
        "server",
        "start-dev",
        "--headless",
        "--ip",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    command += ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
    ask = [PROGRAM, "workflow", "count", "--address", address]
    with open(folder / "temporal.log", "wb") as log:
        server = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder)
    try:
        deadline = time.monotonic() + 120
        while subprocess.run(ask, capture_output=True).returncode:
            assert server.poll() is None and time.monotonic() < deadline, "Temporal did not start"
            time.sleep(0.2)
        yield address
    finally:
        server.kill()
        server.wait()


class Workers:
    """Worker processes on a task queue of their own. Their tools write into `folder`."""

    def __init__(self, address, store_url, folder):
        self.address, self.store_url, self.folder = address, store_url, folder
        self.queue = folder.name
        self.options = ["--temporal", address, "--store", store_url, "--task-queue", self.queue]
        self._processes = []

    def start(self, count, *options):
        command = [sys.executable, "-m", "safepoint", "worker", "--agent", f"{AGENT}:agent"]
        environment = os.environ | {"EFFECTS_FOLDER": str(self.folder)}
        with open(self.folder / "workers.log", "ab") as log:
            started = [
                subprocess.Popen(
                    [*command, *self.options, *options],
                    stdout=subprocess.PIPE,
                    stderr=log,
                    text=True,
                    env=environment,
                )
                for _ in range(count)
            ]
        self._processes += started
        for process in started:
            assert "ready" in process.stdout.readline(), (self.folder / "workers.log").read_text()
        return started

    def effects(self):
        """Each effect so far, as (run id, tool, worker's process id)."""
        path = self.folder / "effects"
        lines = path.read_text().splitlines() if path.exists() else []
        return [(run_id, tool, int(pid)) for run_id, tool, pid in map(str.split, lines)]

    def open_gate(self):
        (self.folder / "gate").touch()

    def close(self):
        for process in self._processes:
            process.kill()
            process.communicate()
