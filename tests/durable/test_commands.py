"""The commands. Those that reach a live run do so from a real second process."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import anyio
import pytest

import safepoint as sp
from safepoint import _cli
from safepoint.stores._open import open_store
from safepoint.testing import call
from tests.durable.support import agent_of
from tests.support.runs import Effects, resume, rule

slow, service = pytest.mark.slow, pytest.mark.service


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=[service, slow])])
def location(request, tmp_path, monkeypatch):
    is_file = request.param == "sqlite"
    found = str(tmp_path / "runs.db") if is_file else request.getfixturevalue("postgres_url")
    monkeypatch.setenv("SAFEPOINT_STORE", found)
    monkeypatch.chdir(tmp_path)
    return found


@pytest.fixture
def store(location):
    with closing(open_store(location)) as opened:
        yield opened


@pytest.fixture
def spawn():
    with ExitStack() as stack:

        def spawn_one(*arguments):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = stack.enter_context(subprocess.Popen([sys.executable, *arguments], **pipes))
            stack.callback(process.kill)
            return process

        yield spawn_one


@pytest.fixture
def owner(location, spawn):
    def start(*arguments):
        process = spawn(Path(__file__).with_name("owner.py"), location, *arguments)
        assert process.stdout.readline() == "held\n"
        return process

    return start


@pytest.fixture
def safepoint(location, monkeypatch, capsys):
    """Runs a command in this process. Gives its output, or its one-line complaint."""

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["safepoint", *arguments])
        with pytest.raises(SystemExit) as exited:
            _cli.main()
        out, err = capsys.readouterr()
        assert (exited.value.code or 0) == code, err
        if code:
            assert err.count("\n") == 1
            return err
        return json.loads(out) if "--json" in arguments else out

    return run


def ending(process):
    """Let the owner run to its end."""
    return json.loads(process.communicate("\n" * 9)[0].splitlines()[-1])


@pytest.fixture
def sender(spawn, store):
    """Starts a command, and returns once it has posted its letter."""

    def stamp():  # the letter itself may be gone already: an owner drops a cancel that it has read
        return anyio.run(store.read, "r").inbox.stamp

    def start(*arguments):
        before = stamp()
        command = spawn("-m", "safepoint", *arguments)
        while stamp() == before:
            time.sleep(0.005)  # a store tells only its owner of a letter
        return command

    return start


@rule("O4", "Q2")
def test_steer_and_cancel_reach_another_process(owner, safepoint, spawn):
    process = owner()
    sent = safepoint("steer", "r", "Turn.", "--interrupt", "--id", "m", "--json")
    assert sent == {"run_id": "r", "id": "m", "run_active": True}
    assert process.stdout.readline() == "held\n"
    assert "active" in safepoint("delete", "r", code=2)
    command = spawn("-m", "safepoint", "cancel", "r", "--after", "tools", "--timeout", "0")
    assert (command.communicate()[0], command.returncode) == ("timed_out\n", 0)
    assert ending(process) == {"status": "cancelled", "said": ["Go.", "Turn."]}
    assert safepoint("cancel", "r", "--json") == {"run_id": "r", "outcome": "already_ended"}


@rule("O4", "L9")
def test_a_supervisor_updates_the_loop_of_another_process(owner, safepoint, sender):
    process = owner("loop")
    assert "0 of 3 completed" in safepoint("loop", "status", "r")
    assert "UUID" in safepoint("loop", "stop", "r", "--operation-id", "1", code=2)
    update = ("loop", "update", "r", "--objective", "Turn.", "--max-iterations", "2")
    command = sender(*update)
    assert ending(process) == {"status": "completed", "said": ["Go.", "Turn."]}
    assert command.communicate()[0] == "Accepted as revision 2, to take effect in iteration 2.\n"
    assert safepoint("loop", "status", "r", "--json")["loop"]["objective"] == "Turn."
    assert "not active" in safepoint("loop", "stop", "r", code=2)


@slow
@rule("L9")
def test_a_supervisor_stops_the_loop_of_another_process(owner, sender):
    process = owner("loop")
    command = sender("loop", "stop", "r", "--json")
    assert ending(process) == {"status": "completed", "said": ["Go."]}
    assert json.loads(command.communicate()[0])["accepted_revision"] == 2


@slow
@rule("K3")
def test_export_pauses_another_process(owner, sender):
    process = owner("loop")
    command = sender("checkpoint", "export", "r", "--pause")
    assert ending(process)["status"] == "suspended"
    assert sp.Checkpoint.from_json(command.communicate()[0]).loop["iterations_completed"] == 1


@slow
@rule("O4")
@pytest.mark.parametrize("location", ["sqlite"], indirect=True)  # a lease would have to run out
def test_a_cancel_returns_when_its_owner_is_killed(owner, safepoint, sender):
    process = owner()
    command = sender("cancel", "r", "--after", "tools")
    process.kill()
    assert (command.communicate()[0], command.returncode) == ("already_ended\n", 0)
    pruned = safepoint("prune", "--older-than", "0", "--status", "failed", "--json")
    assert pruned["deleted"] == ["r"]


def complete(store, run_id="r"):
    agent = agent_of(store, ["One.", call("pay"), "Paid."], Effects().tool("pay"))
    anyio.run(lambda: agent.run("Go.", run_id=run_id))
    return agent


@rule("Q4")
def test_messages_are_listed_and_withdrawn(store, safepoint):
    complete(store)
    assert safepoint("steer", "r", "a\x1b[2J\nb", "--id", "1") == "1\n"
    assert not safepoint("steer", "r", "c", "--follow-up", "--id", "2", "--json")["run_active"]
    assert safepoint("steer", "r", "--list") == "1  steer      a\\x1b[2J b\n2  follow_up  c\n"
    assert safepoint("steer", "r", "--withdraw", "1") == "withdrawn\n"
    assert "not waiting" in safepoint("steer", "r", "--withdraw", "1", code=2)
    assert [one["text"] for one in safepoint("steer", "r", "--list", "--json")] == ["c"]


@rule("K2", "K4")
def test_a_checkpoint_goes_out_and_comes_back(store, safepoint):
    agent = complete(store)
    safepoint("checkpoint", "export", "r", "-o", "r.json", "--save-as", "one")
    text = Path("r.json").read_text()
    assert text == safepoint("checkpoint", "export", "--saved", "one")
    assert Path("r.json").stat().st_mode & 0o077 == 0
    anyio.run(resume, agent, "Pay.")
    assert "--force" in safepoint("checkpoint", "export", "r", "-o", "r.json", code=2)
    Path("r.json").write_text(text, encoding="utf-16", newline="\r\n")
    assert "rewind" in safepoint("checkpoint", "import", "r.json", code=2)
    for options, run_id in [(["--rewind"], "r"), (["--fork", "f"], "f"), (["--store", "b"], "r")]:
        done = safepoint("checkpoint", "import", "r.json", *options, "--json")
        assert done == {"run_id": run_id, "status": "completed", "messages": 2}
    safepoint("checkpoint", "import", "r.json", "--save-as", "two")
    assert "Forked as run g" in safepoint("checkpoint", "import", "--saved", "two", "--fork", "g")
    safepoint("checkpoint", "delete", "one")
    assert safepoint("checkpoint", "list", "--json") == ["two"]
    safepoint("checkpoint", "export", "g", "-o", "r.json", "--force")
    assert sp.Checkpoint.from_json(Path("r.json").read_bytes()).run_id == "g"


def test_delete_and_prune_take_only_what_they_are_told_to(store, safepoint, monkeypatch):
    for run_id in ("a", "b", "c", "../d"):
        complete(store, run_id)
    safepoint("steer", "b", "Wait for me.")
    assert "'typo'" in safepoint("delete", "a", "typo", code=2)
    assert safepoint("delete", "c", "../d", "c", "--json") == {"deleted": ["c", "../d"]}
    later = time.time() + 2 * 3600
    with monkeypatch.context() as patch:
        patch.setattr(
            "safepoint._cli.commands.delete.time", type("Clock", (), {"time": lambda: later})
        )
        assert "No completed run" in safepoint("prune", "--older-than", "3h")
        assert "No failed run" in safepoint("prune", "--older-than", "1h", "--status", "failed")
        assert "Would delete run a." in safepoint("prune", "--older-than", "90m", "--dry-run")
        pruned = safepoint("prune", "--older-than", "90m", "--json")
    assert pruned == {"deleted": ["a"], "kept": ["b"], "dry_run": False}
    assert [info.run_id for info in anyio.run(store.runs)] == ["b"]


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_bad_input_gets_one_line_and_changes_nothing(store, safepoint):
    complete(store)
    text = safepoint("checkpoint", "export", "r")
    Path("cut.json").write_text(text[:-40])
    Path("edited.json").write_text(text.replace("Go.", "Stop."))
    Path("newer.json").write_text(text.replace('"version": 1', '"version": 3'))
    before = anyio.run(store.read, "r")
    for arguments, cause in [
        (["cancel", "nobody"], "no run 'nobody'"),
        (["cancel", " "], "blank"),
        (["cancel", "r", "--timeout", "nan"], "seconds"),
        (["cancel", "r", "--child", "a/b"], "no sub-agent at 'a/b'"),
        (["steer", "r"], "exactly one"),
        (["steer", "r", ""], "blank"),
        (["steer", "r", "x", "--interrupt", "--follow-up"], "--interrupt or --follow-up"),
        (["steer", "r", "--list", "--id", "1"], "go with TEXT"),
        (["steer", "r", "x" * 2**20], "1 MiB"),
        (["loop", "update", "r"], "--objective"),
        (["checkpoint", "export"], "ID"),
        (["checkpoint", "export", "r", "-o", "no/such.json"], "folder"),
        (["checkpoint", "export", "r", "-o", ".", "--force"], "regular file"),
        (["checkpoint", "export", "r", "-o", "runs.db", "--force"], "not a checkpoint"),
        (["checkpoint", "import", "cut.json"], "cut short"),
        (["checkpoint", "import", "edited.json", "--rewind"], "edited"),
        (["checkpoint", "import", "newer.json"], "upgrade"),
        (["checkpoint", "import", "missing.json"], "No such file"),
        (["checkpoint", "import", "."], "directory"),
        (["checkpoint", "import", "--saved", "x"], "no checkpoint 'x'"),
        (["checkpoint", "import", "cut.json", "--rewind", "--fork", "f"], "at most one"),
        (["checkpoint", "delete", "x"], "no checkpoint 'x'"),
        (["prune", "--older-than", "30"], "such as"),
        (["prune", "--older-than", "30d", "--store", "mistyped.db"], "no store"),
        (["checkpoint", "list", "--store", "mistyped.db"], "no store"),
        (["worker", "--agent", "a:b", "--temporal", "127.0.0.1:1", "--stop-timeout", "nan"], "sec"),
    ]:
        assert cause in safepoint(*arguments, code=2), arguments[:3]
    assert anyio.run(store.read, "r") == before
    assert len(anyio.run(store.runs)) == 1
