"""What a maintainer gets in the wheel: `--init`, the base class and the pytest plug-in."""

import shutil
import subprocess
import sys
from contextlib import chdir

import pytest
from click.testing import CliRunner

from safepoint._cli.commands.conform import conform as command
from safepoint.conformance.pytest_plugin import each_case
from tests.conformance.support import play, zoo

KIT_DRIVER = """
from safepoint.conformance import Driver

class Chatty(Driver):
    runtime = "chatty"
    features = ["steer"]

    async def activate(self, prompt):
        print("A stray print.")
        self.prompts = [*getattr(self, "prompts", []), prompt]
        raise KeyError("boom")

    async def close(self):
        with open({log!r}, "a") as log:
            print(self.run_id, *self.prompts, file=log)

Chatty.main()
"""


def init(folder, *language):
    with chdir(folder):
        return CliRunner().invoke(command, ["--init", *language])


def run_pytest(folder, *arguments):
    quick = ["-p", "no:cacheprovider", "--disable-plugin-autoload", "-Werror::pytest.PytestWarning"]
    command = [sys.executable, "-m", "pytest", "-q", *quick, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("language", [(), ("javascript",)], ids=["python", "javascript"])
def test_init_writes_a_driver_that_passes_and_a_pytest_file_that_runs_it(tmp_path, language):
    if language and not shutil.which("node"):
        pytest.skip("needs Node.js")
    assert "pytest test_conformance.py" in init(tmp_path, *language).stdout
    done = run_pytest(tmp_path)
    assert done.returncode == 0, done.stdout
    assert int(done.stdout.splitlines()[-1].partition(" passed")[0]) > 40


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "test_conformance.py").write_text("mine")
    assert "test_conformance.py exists" in str(init(tmp_path).exception)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_base_class_keeps_runs_apart_reports_errors_and_is_told_of_the_end(tmp_path):
    log = tmp_path / "closed.txt"
    outcomes = play([sys.executable, "-c", KIT_DRIVER.format(log=str(log))], "answer", "charge")
    assert [outcome.fault for outcome in outcomes] == [None, None]
    assert str(outcomes[0].log[1]) == "ended: failed (KeyError('boom'))"
    assert log.read_text() == "run1 [prompt-1] [prompt-2]\nrun2 [prompt-1] [prompt-2]\n"


def test_the_plugin_turns_each_verdict_into_a_test_result(tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_FEATURES", "cancel resume")
    repeats = "charge/1a.after-effect/cancel+resume"
    (tmp_path / "known.txt").write_text(f"upsert\ncharge,{repeats}\n")
    cases = ["answer", "upsert", repeats, f"charge,{repeats}", "helper(charge)"]
    (tmp_path / "test_mine.py").write_text(f"""
from safepoint.conformance.pytest_plugin import each_case
pytest_plugins = ["safepoint.conformance.pytest_plugin"]

@each_case({zoo("RetriesBlindly")}, cases={cases}, known_failing="known.txt")
def test_cases(play_case):
    play_case()

@each_case({zoo()}, cases=["answer", "upsert"], require=["store"])
def test_required(play_case):
    play_case()

@each_case({zoo()}, cases=["helper(charge)"])
def test_nothing(play_case):
    play_case()
""")
    output = run_pytest(tmp_path).stdout
    assert output.startswith(".FFxsFsF ")
    for message in (
        "It is listed as a known failure, and now passes",
        "^ H3.no-repeated-effect: call 1a took effect twice",
        "The driver does not declare store",
        "Nothing can be tested",
    ):
        assert message in output


def test_a_command_in_one_string_is_refused():
    with pytest.raises(TypeError, match="`command` must be a list"):
        each_case("python driver.py")
