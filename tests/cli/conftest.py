import os
import signal
import sys

import pytest

from safepoint._cli import main
from tests.cli.harness import Cli, Done
from tests.support.provider_server import KEY


@pytest.fixture
def cli(tmp_path):
    runner = Cli(tmp_path)
    yield runner
    for process in runner.processes:
        process.close()


@pytest.fixture
def inline(tmp_path, monkeypatch, capsys):
    """The command in this process, for what needs no signal and runs no agent: it is faster."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name in [name for name in os.environ if name.startswith(("OPENAI", "ANTHROPIC", "SAFEP"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setattr("logging.lastResort", None)
    monkeypatch.setattr("safepoint._cli.foreground.exit_soon", lambda code: None)
    handler = signal.getsignal(signal.SIGTERM)

    def invoke(*arguments):
        monkeypatch.setattr(sys, "argv", ["safepoint", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return Done(ended.value.code or 0, *capsys.readouterr())

    yield invoke
    signal.signal(signal.SIGTERM, handler)
