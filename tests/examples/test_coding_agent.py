"""The coding agent, as real processes in a folder of their own, against a scripted server."""

import json
import os
import random
import re
import select
import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import closing, contextmanager
from pathlib import Path

import anyio
import pytest

import safepoint as sp
from safepoint._verify import auditor
from tests.support.provider_server import KEY, Call, Counts, ProviderServer, Stall, Status
from tests.support.runs import outcomes, results, rule

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "coding_agent.py"
ROUNDS, WINDOW, BIG = 600, 8_000, 5_000_000


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    return folder


@contextmanager
def agent_process(project, server, *arguments, answer="n"):
    """It gives this answer to every question."""
    command = [sys.executable, EXAMPLE, "--model", "scripted", "--url", f"{server.url}/v1"]
    with subprocess.Popen(
        [*command, "--window", str(WINDOW), *arguments],
        cwd=project,
        env=os.environ | {"OPENAI_API_KEY": KEY},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            process.stdin.write(f"{answer}\n" * 100)
            process.stdin.close()
            yield process
        finally:
            process.kill()


def stored(project):
    with closing(sp.SqliteStore(project / ".safepoint/runs.db")) as store:
        return anyio.run(sp.Runs(store).result, "coding"), anyio.run(store.read, "coding").entries


def tokens_in(seen):
    """More than the agent estimates, as with real code."""
    return len(json.dumps(seen.body)) // 3


class Programmer:
    """A model with a small window, and the seeded troubles of its server.

    In round N it edits N into one file, has a command append N to another and write it to a third,
    and reads the third. It knows the round from the request alone, and makes again any call that
    it is told is unknown.
    """

    def __init__(self, seed):
        self.random = random.Random(seed)
        troubles = [
            *["kill in a reply", "kill in a summary", "kill before effect", "kill after effect"],
            *["kill after an edit begins", "kill after a command begins"],
            *["rate limit", "rate limit", "rate limit", "rate limit in a summary"] * 3,
            *["big result", "long reply", "long reply"],
        ]
        rounds = self.random.sample(range(10, ROUNDS - 20, 10), len(troubles))
        self.planned = dict(zip(rounds, troubles, strict=True))
        self.met = {}
        self.round = self.summaries = 0
        self.process = None

    def meets(self, trouble):
        """Each trouble comes once, at the first chance from its round on."""
        due = [n for n, each in self.planned.items() if each == trouble and n <= self.round]
        if due:
            self.met[due[0]] = self.planned.pop(due[0])
        return bool(due)

    def objection(self, seen):
        if (tokens := tokens_in(seen)) > WINDOW:
            return (
                f"This model's maximum context length is {WINDOW} tokens. "
                f"However, your messages resulted in {tokens} tokens."
            )
        return None

    def __call__(self, seen):
        is_summary = "tools" not in seen.body
        if self.meets("rate limit in a summary" if is_summary else "rate limit"):
            return Status(429, "Rate limit reached.")
        if self.meets("kill in a summary" if is_summary else "kill in a reply"):
            self.process.kill()
            return Stall()
        self.summaries += is_summary
        steps = ["Numbers were written down."] if is_summary else self.reply(seen.history)
        return [*steps, Counts(input=tokens_in(seen))]

    def reply(self, history):
        calls = {c["id"]: c["function"] for m in history for c in m.get("tool_calls", ())}
        last_reply = max((i for i, m in enumerate(history) if m["role"] == "assistant"), default=0)
        if unknown := [
            calls[each["tool_call_id"]]
            for each in history[last_reply:]
            if each["role"] == "tool" and each["content"].startswith("Outcome unknown")
        ]:
            return [Call(each["name"], each["arguments"]) for each in unknown]
        self.round = n = 1 + max((round_of(c["arguments"]) for c in calls.values()), default=0)
        if n > ROUNDS:
            return ["All done."]
        command = f"echo round-{n} >> commands.txt; echo {n} > last.txt; tail -n 2 edits.txt"
        if self.meets("kill before effect"):
            command = f"kill -9 $PPID; exit; {command}"
        elif self.meets("kill after effect"):
            command += "; kill -9 $PPID"
        elif self.meets("big result"):
            command += f"; yes 'a line of a log' | head -c {BIG}"
        # With the rounds that a summary keeps, this is too much for the window.
        said = [";" * (WINDOW * 5 // 2)] if self.meets("long reply") else []
        return [
            *said,
            Call("edit", {"path": "edits.txt", "old": "END", "new": f"round-{n}\nEND"}),
            Call("shell", {"command": command}),
            Call("read", {"path": "last.txt"}),
        ]

    def watch(self, process):
        """A kill from outside lands wherever the process has got to by then."""
        self.process = process
        for line in process.stdout:
            if (line.startswith("> edit") and self.meets("kill after an edit begins")) or (
                line.startswith("> shell") and self.meets("kill after a command begins")
            ):
                process.kill()
                break
        return process.wait()


def round_of(arguments):
    return int(found[1]) if (found := re.search(r"round-(\d+)", arguments)) else 0


def calls_by_round(messages):
    """For each tool and round, the results of its calls."""
    told = {result.call_id: result for result in results(messages)}
    found = defaultdict(lambda: defaultdict(list))
    for message in messages:
        for call in message.tool_calls:
            found[call.name][round_of(message.tool_calls[0].arguments)].append(told[call.id])
    return found


@pytest.mark.timeout(400)
@rule("E1", "E4", "H3", "M1", "M2", "M3")
def test_a_long_run_in_a_small_window_repeats_and_loses_nothing(project):
    (project / "edits.txt").write_text("END\n")
    model, task, kills = Programmer(seed=15), ["Count."], 0
    with ProviderServer(default=model) as server:
        server.objection = model.objection
        while True:
            with agent_process(project, server, "--yes", *task) as process:
                if (status := model.watch(process)) != -signal.SIGKILL:
                    break
            task, kills = [], kills + 1
    result, entries = stored(project)
    assert (status, result.status, result.text) == (0, "completed", "All done.")
    assert not model.planned
    assert kills == sum(trouble.startswith("kill") for trouble in model.met.values())
    assert server.refusals and model.summaries > 20

    calls, written, unknown = calls_by_round(result.messages), {}, {}
    for tool, file in {"edit": "edits.txt", "shell": "commands.txt"}.items():
        lines = (project / file).read_text().removesuffix("END\n").split()
        written[tool] = [round_of(line) for line in lines]
        assert written[tool] == sorted(set(written[tool])), "an effect was repeated"
        assert list(calls[tool]) == list(range(1, ROUNDS + 1))
        stories = {n: [each.outcome for each in told] for n, told in calls[tool].items()}
        unknown[tool] = {n for n, story in stories.items() if story != ["ok"]}
        assert all(stories[n] == ["unknown", "denied"] for n in unknown[tool])
        assert set(written[tool]) | unknown[tool] == set(stories), "an effect was lost"
    # Only the one call under way at a kill is in doubt, and it may or may not have acted.
    assert len(unknown["edit"]) + len(unknown["shell"]) <= kills - 2
    assert unknown["shell"] & set(written["shell"]) and unknown["shell"] - set(written["shell"])

    # Each call saw what the one before it in its reply had done.
    for n in set(written["edit"]) - unknown["shell"]:
        assert calls["shell"][n][0].text.startswith(f"round-{n}\nEND\n")
    for n in set(written["shell"]) - unknown["shell"]:
        assert calls["read"][n][0].text == f"{n}\n"
    assert max(len(each.text) for each in results(result.messages)) > BIG
    assert auditor.audit(entries, "coding") == []


@rule("E2", "E3")
def test_a_timed_out_command_dies_whole_and_the_policy_keeps_to_the_project(project, tmp_path):
    os.mkfifo(project / "pipe")
    (project / "link").symlink_to(tmp_path)
    (project / "run.sh").write_text("one\r\n")
    (project / "run.sh").chmod(0o755)
    reply = [
        Call("shell", {"command": "exec > pipe; (trap '' TERM; echo begun; sleep 60) & wait"}),
        *(Call("read", {"path": path}) for path in ("..", ".safepoint/runs.db", "\0")),
        Call("edit", {"path": "link/outside", "old": "", "new": "text"}),
        Call("edit", {"path": "new", "old": "", "new": "text"}),
        Call("edit", {"path": "new", "old": "", "new": "other text"}),
        Call("edit", {"path": "run.sh", "old": "one", "new": "two"}),
    ]
    pipe = os.open(project / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with (
        open(pipe, "rb", buffering=0) as from_the_command,
        ProviderServer(reply, "Done.") as server,
        agent_process(project, server, "--timeout", "1", "Go.", answer="y") as process,
    ):
        assert "[y/N]" in process.stdout.read() and process.wait() == 0
        assert from_the_command.read(100) == b"begun\n"
        # The pipe ends when the last process that holds it has died.
        assert select.select([pipe], [], [], 20)[0] and from_the_command.read(100) == b""
    assert outcomes(stored(project)[0].messages) == [
        *["unknown", *["denied"] * 4],
        *["ok", "failed", "ok"],
    ]
    assert not (tmp_path / "outside").exists() and (project / "new").read_text() == "text"
    assert (project / "run.sh").read_bytes() == b"two\r\n"
    assert os.access(project / "run.sh", os.X_OK)
