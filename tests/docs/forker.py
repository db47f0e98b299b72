"""Runs each script whose path comes on standard input, in a fork that has the imports done.

The script runs in its own folder, where `stdout` and `stderr` are left. Its exit code is the reply.
"""

import gc
import os
import runpy
import signal
import socket
import sys
from pathlib import Path

import anyio

import safepoint as sp
from safepoint.testing import ScriptedModel

SECONDS = 120


def refuse_network(event, arguments):
    if event == "socket.getaddrinfo" or (
        event in ("socket.connect", "socket.sendto") and arguments[0].family != socket.AF_UNIX
    ):
        raise RuntimeError("a block may not use the network; mark it {.python .no-run}")


def serve():
    """Returns only in a fork, which thus ends as any script does."""
    for line in sys.stdin:
        if not (child := os.fork()):
            return Path(line.rstrip("\n"))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    sys.exit()


def run(script):
    os.chdir(script.parent)
    for number, name in enumerate([os.devnull, "stdout", "stderr"]):
        os.dup2(os.open(name, os.O_RDWR | os.O_CREAT), number)
    sys.argv, sys.path[0] = [str(script)], str(script.parent)
    signal.alarm(SECONDS)
    sys.addaudithook(refuse_network)
    runpy.run_path(str(script), run_name="__main__")


if __name__ == "__main__":
    anyio.run(sp.Agent(ScriptedModel(["Hi."]), tools=[sp.tool(lambda: 0, name="t")]).run, "Hi.")
    for name in sp.__all__:
        if name != "PostgresStore":
            getattr(sp, name)
    gc.freeze()
    run(serve())
