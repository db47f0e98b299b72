"""Runs the real command in a process of its own, on pipes or on a terminal."""

import json
import os
import pty
import select
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.provider_server import KEY

FIXTURES = Path(__file__).parent / "fixtures"
PATIENCE = 60
_INHERITED = ("PATH", "HOME", "PYTHONPATH", "COVERAGE_PROCESS_START")


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def resume(self):
        """The arguments of the command that was printed."""
        line = next(x for x in (self.err or self.out).splitlines() if "safepoint resume" in x)
        return shlex.split(line[line.index("safepoint resume") :])[1:]


class Process:
    def __init__(self, command, folder, env, terminal):
        self._seen = {}
        if terminal:
            self._keys, line = pty.openpty()
            # It takes the terminal as its own, so that Ctrl-C goes the way that it does for users.
            adopt = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
            command = [sys.executable, "-S", "-c", adopt, *command]
            streams = dict.fromkeys(("stdin", "stdout", "stderr"), line)
        else:
            streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.child = subprocess.Popen(command, cwd=folder, env=env, **streams)
        if terminal:
            os.close(line)
            self._open = {self._keys: "out"}
        else:
            self._open = {self.child.stdout.fileno(): "out", self.child.stderr.fileno(): "err"}
        self._terminal = terminal
        self._seen = {"out": b"", "err": b""}

    def _read(self, deadline):
        ready = select.select(list(self._open), [], [], max(deadline - time.monotonic(), 0))[0]
        assert ready, f"gave up waiting, after {self._seen}"
        for descriptor in ready:
            try:
                data = os.read(descriptor, 65536)
            except OSError:  # how a terminal says that it has closed
                data = b""
            self._seen[self._open[descriptor]] += data
            if not data:
                del self._open[descriptor]

    def expect(self, text, times=1):
        deadline = time.monotonic() + PATIENCE
        while b"".join(self._seen.values()).count(text.encode()) < times:
            assert self._open, f"it ended without {text!r}: {self._seen}"
            self._read(deadline)

    def type(self, text):
        os.write(self._keys, text.encode())

    def signal(self, number):
        self.child.send_signal(number)

    def close_stdout(self):
        del self._open[self.child.stdout.fileno()]
        self.child.stdout.close()

    def finish(self, stdin=b""):
        if not self._terminal:
            with self.child.stdin as pipe:
                pipe.write(stdin)
        deadline = time.monotonic() + PATIENCE
        while self._open:
            self._read(deadline)
        out, err = (self._seen[name].decode() for name in ("out", "err"))
        assert "Traceback" not in out + err, out + err
        return Done(self.child.wait(PATIENCE), out, err)

    def close(self):
        with self.child:
            self.child.kill()
        if self._terminal:
            os.close(self._keys)


class Cli:
    def __init__(self, folder):
        self.folder = folder
        self.processes = []

    def start(self, *arguments, terminal=False, env=None):
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        environment |= {"LANG": "C.UTF-8", "TERM": "dumb"}
        environment |= {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY, **(env or {})}
        command = [sys.executable, "-m", "safepoint", *map(str, arguments)]
        self.processes.append(Process(command, self.folder, environment, terminal))
        return self.processes[-1]

    def __call__(self, *arguments, stdin=b"", env=None):
        return self.start(*arguments, env=env).finish(stdin)

    def effects(self):
        file = self.folder / "effects.txt"
        return file.read_text().splitlines() if file.exists() else []

    def stored_bytes(self):
        return b"".join(
            file.read_bytes() for file in self.folder.glob(".safepoint/runs.db*") if file.is_file()
        )

    def release(self):
        """Let the fixture's waiting tools finish."""
        (self.folder / "go").touch()


def agent(name):
    return "--agent", f"{FIXTURES / 'cast.py'}:{name}"


def patient(name):
    return "--agent", f"{FIXTURES / 'patient.py'}:{name}"


def served_by(server, provider="openai"):
    url = server.url if provider == "anthropic" else f"{server.url}/v1"
    return "--model", f"{provider}:scripted", "--base-url", url


TOOLS = ("--tools", FIXTURES / "shop.py")
