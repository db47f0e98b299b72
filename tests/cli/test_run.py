"""`run` and `resume`, in real processes."""

import shlex
import signal
import socket
import sys

import pytest

from tests.cli.harness import FIXTURES, TOOLS, agent, served_by
from tests.support.provider_server import KEY, Call, Drop, ErrorEvent, ProviderServer, Stall, Status

slow = pytest.mark.slow
ONCE = ("--attempts", 1)


@pytest.mark.parametrize(
    "provider",
    ["openai", pytest.param("openai-responses", marks=slow), pytest.param("anthropic", marks=slow)],
)
def test_a_run_streams_calls_a_tool_and_completes(cli, provider):
    stall = Stall()
    with ProviderServer(Call("add", {"a": 1, "b": 2}), ["It is ", stall, "3."]) as server:
        options = ("--setting", "temperature=0.5", "--instructions", "Be brief.")
        process = cli.start("run", "Add.", *served_by(server, provider), *TOOLS, *options)
        process.expect("It is ")
        stall.release.set()
        done = process.finish()
    assert done.code == 0
    assert done.out.replace("the tool's own print\n", "") == "It is 3.\n"
    assert '→ add {"a": 1, "b": 2}\n✓ add: 3\nCompleted (20 tokens in, 10 out)' in done.err
    assert cli.effects() == ["add 1 2"]
    assert server.requests[0].body["temperature"] == 0.5
    assert "Be brief." in str(server.requests[0].body)


def test_json_is_one_document_whatever_a_tool_prints(cli):
    done = cli("run", "Add.", *agent("adder"), "--run-id", "r", "--json")
    assert done.code == 0
    assert "the tool's own print" in done.err
    expected = {"run_id": "r", "status": "completed", "text": "Done.", "questions": []}
    expected |= {"cancel": None, "suspension": None, "error": None}
    assert done.json.items() >= expected.items()
    assert done.json["usage"]["input_tokens"] > 600
    assert shlex.split(done.json["resume"]) == ["safepoint", "resume", "r", *agent("adder")]


@pytest.mark.slow
def test_questions_exit_3_and_are_answered_by_id(cli, inline):
    asked = cli("run", "Go.", *agent("curious"), "--run-id", "r")
    assert asked.code == 3
    approval, ask = (question["id"] for question in inline("show", "r", "--json").json["questions"])
    assert f"--approve {approval} or --deny {approval}" in asked.err
    assert f"? Which colour?\n  --answer {ask}=TEXT" in asked.err

    before = inline("show", "r").out
    for wrong, words in [
        (("--approve", "nope"), "'nope' is not an open question"),
        (("--approve", ask), "must be given with --answer ID=TEXT"),
        (("--answer", f"{approval}=yes"), "must be given with --approve or --deny"),
        (("--approve", approval, "A prompt."), "not both"),
    ]:
        refused = inline(*asked.resume, *wrong)
        assert (refused.code, refused.err.count("\n")) == (2, 1)
        assert words in refused.err
    assert inline("show", "r").out == before

    half = cli(*asked.resume, "--answer", f"{ask}=red=ish", "--json")
    assert (half.code, [one["id"] for one in half.json["questions"]]) == (3, [approval])
    assert half.json["suspension"]["reason"] == "question"
    assert cli(*asked.resume, "--approve", approval).code == 0
    assert cli.effects() == ["paint red=ish", "pay 5"]


@pytest.mark.parametrize(
    ("cap", "higher", "cause"),
    [
        (("--max-calls", 1), ("--max-calls", 3), "by MaxCalls: 1 model calls"),
        (("--max-tokens", 1000), ("--max-tokens", 99999), "by Budget: 1000 tokens"),
        (("--max-cost", "1.4", "--price", "1000/2000"), ("--max-cost", 99), "by Budget: 1.4 is"),
        (("--max-rounds", 1), ("--max-rounds", 2), "by its limit on rounds"),
    ],
)
def test_a_cap_suspends_and_a_higher_one_goes_on(inline, cli, cap, higher, cause):
    stopped = inline("run", "Add.", *agent("adder"), *cap)
    assert (stopped.code, cli.effects()) == (3, ["add 1 2"])
    assert f"Suspended {cause}" in stopped.err
    assert inline(*stopped.resume, *higher).code == 0
    assert cli.effects() == ["add 1 2", "add 3 4"]


def test_a_loop_shows_its_progress_and_can_be_supervised(inline):
    done = inline("run", "Polish.", *agent("parrot"), "--iterations", 2, "--run-id", "r")
    assert (done.code, done.out) == (0, "You said: Polish.\n" * 2)
    assert "Iteration 1 of 2 Polish.\nIteration 2 of 2" in done.err
    assert "Loop completed: 2 of 2 iterations" in done.err
    assert "Loop completed: 2 of 2 iterations" in inline("show", "r").out


@pytest.mark.slow
def test_only_a_supervised_loop_obeys_a_supervisor(cli, inline):
    unsupervised = cli.start("run", "Go.", *agent("looper"), "--iterations", 100, "--run-id", "r")
    unsupervised.expect("working")
    assert inline("loop", "stop", "r").code == 2
    assert inline("cancel", "r").code == 0
    stopped = unsupervised.finish()
    assert stopped.code == 130

    supervised = cli.start(*stopped.resume, "--supervised", "--json")
    supervised.expect("dawdling")
    assert inline("loop", "stop", "r").code == 0
    done = supervised.finish()
    assert (done.code, done.json["loop"]["status"]) == (0, "stopped")


def test_children_are_marked_by_address(inline):
    done = inline("run", "Go.", *agent("tree"))
    assert (done.code, done.out) == (3, "")
    assert "[quick-2] One line.\n[quick-2] Two lines.\n" in done.err
    assert "[middle-1/leaf-3] Paying.\n" in done.err
    assert '? [middle-1/leaf-3] Run pay({"amount": 7})?' in done.err


def test_a_resume_without_options_shows_the_last_ones_and_runs_nothing(cli, inline):
    with ProviderServer("Hello.", "Again.") as server:
        first = inline("run", "Hi.", *served_by(server), *TOOLS, "--run-id", "it's mine")
        bare = inline("resume", "it's mine", "More.")
        assert (bare.code, bare.resume) == (2, first.resume)
        assert first.resume == ["resume", "it's mine", *served_by(server), *map(str, TOOLS)]
        assert len(server.requests) == 1
        switched = inline("resume", "it's mine", "More.", *served_by(server, "openai-responses"))
    assert (switched.code, switched.out) == (0, "Again.\n")
    assert "Resuming without --tools" in switched.err
    assert server.requests[1].protocol == "responses"


def test_a_local_run_is_not_sent_to_the_provider_for_lack_of_its_base_url(inline, monkeypatch):
    with ProviderServer("Hello.") as server:
        inline("run", "Hi.", *served_by(server), "--run-id", "r")
    # So that no client is ever made.
    monkeypatch.setattr("safepoint._cli.commands.run._drive", pytest.fail)
    refused = inline("resume", "r", "More.", "--model", "openai:scripted")
    assert refused.code == 2
    assert "needs --base-url" in refused.err


@pytest.mark.slow
def test_an_agents_own_store_serves_unless_one_is_named(cli, tmp_path):
    assert cli("run", "One.", *agent("at_home"), "--run-id", "r").code == 0
    assert (tmp_path / "home.db").exists()
    assert not (tmp_path / ".safepoint").exists()
    assert cli("resume", "r", "Two.", *agent("at_home")).out == "You said: Two.\n"
    named = cli("run", "One.", *agent("at_home"), "--run-id", "r", env={"SAFEPOINT_STORE": "o.db"})
    assert (named.code, named.resume[-2:]) == (0, ["--store", "o.db"])


@pytest.mark.slow
def test_a_module_is_found_in_the_current_folder_and_a_prompt_on_stdin(cli, tmp_path):
    (tmp_path / "app.py").write_text("from cast import parrot as agent")
    prompt = "Caf\u00e9,\r\nplease.\r\n".encode("utf-8-sig")
    done = cli("run", "-", "--agent", "app:agent", stdin=prompt, env={"PYTHONPATH": str(FIXTURES)})
    assert done.out == "You said: Caf\u00e9,\nplease.\n"


@slow
def test_mcp_tools_are_offered(cli):
    command = shlex.join([sys.executable, str(FIXTURES / "mcp_server.py")])
    with ProviderServer(Call("double", {"number": 21}), "Done.") as server:
        done = cli("run", "Go.", *served_by(server), "--mcp", command, *TOOLS)
    assert done.code == 0
    assert "✓ double: 42" in done.err
    assert command in done.resume


@pytest.mark.slow
def test_a_server_that_is_down_is_one_line_and_loses_nothing(cli, inline):
    with socket.socket() as reserved:  # bound but not listening, so connections are refused
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}/v1"
        failed = cli("run", "Hi.", "--model", "openai:scripted", "--base-url", url, *ONCE)
    assert failed.code == 1
    assert f"safepoint: the connection to the model's server at {url}" in failed.err
    with ProviderServer("Hello.") as server:
        assert inline(*failed.resume, *served_by(server)).out == "Hello.\n"
    assert server.requests[0].history == [{"role": "user", "content": "Hi."}]


@slow
def test_a_broken_stream_keeps_its_text(cli):
    with ProviderServer(["Half a ", Drop()]) as server:
        failed = cli("run", "Hi.", *served_by(server), *ONCE, "--json")
    assert (failed.code, failed.json["status"], failed.json["text"]) == (1, "failed", "Half a ")
    assert failed.json["error"] in failed.err


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Status(404, "No such model."), "answered 404. Check the model's name"),
        (Status(400, "Too long.\n" * 999), "answered 400. It said: Too long. Too long."),
        (["Hm", ErrorEvent(f"Overloaded for {KEY}")], "Overloaded for"),
        (b"<html>Not a stream</html>", "ended"),
    ],
    ids=["not found", "long", "in mid-stream", "not a stream"],
)
def test_a_servers_error_is_one_line(inline, reply, words):
    with ProviderServer(reply) as server:
        failed = inline("run", "Hi.", *served_by(server), *ONCE, "--json")
    assert (failed.code, failed.err.count("\n")) == (1, 1)
    assert words in failed.err
    assert KEY not in failed.err + failed.out
    assert len(failed.err) < 700


def test_a_key_is_never_shown_or_saved(cli, inline):
    echoes = [f"Your key: {KEY[:9]}", f"{KEY[9:]}.", Call("environment")]
    with ProviderServer(echoes, Status(401, f"Incorrect API key: {KEY}")) as server:
        url = server.url.replace("//", "//me:hunter2@") + "/v1"
        options = ("--model", "openai:m", "--base-url", url, "--run-id", "r")
        headers = 'extra_headers={"x-team": "hunter2"}'
        failed = cli("run", f"Is {KEY} valid?", *options, *TOOLS, "--setting", headers)
    assert (failed.code, failed.out) == (1, "Your key: sk-***.\n")
    assert "answered 401. Check the API key" in failed.err
    assert "put the secrets back" in failed.err
    stored = cli.stored_bytes().decode("latin-1")
    assert "OPENAI_API_KEY=sk-***" in stored
    for text in (failed.err, stored, inline("show", "r", "--json").out, inline("resume", "r").err):
        assert KEY not in text
        assert "hunter2" not in text


def test_control_characters_and_markup_are_shown_not_obeyed(cli, inline):
    done = cli("run", "\x1b[2J", *agent("nasty"), "--run-id", "a\x1b[2J\nb")
    shown = inline("show", "a\x1b[2J\nb", "--full").out
    assert done.code == 0
    for text in (done.out, done.err, shown):
        assert r"\x1b[2J\x1b]0;title\x07 [bold red]loud[/] [/oops] \x9b\u202e\r\x00 café" in text
    for text in (done.out, done.err, shown, inline("runs").out):
        assert text.replace("\n", "").isprintable()


def test_a_terminal_that_is_not_utf8_gets_ascii(cli):
    done = cli("run", "Go.", *agent("nasty"), "--run-id", "é", env={"PYTHONIOENCODING": "ascii"})
    assert done.code == 0
    assert (done.out + done.err).isascii()
    assert r"caf\xe9 \U0001f600" in done.out
    assert "-> echo" in done.err
    assert r"safepoint resume $'\xc3\xa9'" in done.err


def test_a_closed_pipe_stops_the_run_at_a_safe_point(cli):
    process = cli.start("run", "Go.", *agent("chatty"))
    process.expect("working")
    process.close_stdout()
    cli.release()
    done = process.finish()
    assert (done.code, cli.effects()) == (130, ["slow"])
    assert "Cancelled at a safe point" in done.err
    assert "Exception ignored" not in done.err


@pytest.mark.slow
def test_a_tool_that_exits_fails_the_run_which_resumes(cli):
    failed = cli("run", "Go.", *agent("leaver"))
    assert failed.code == 1
    assert "sys.exit(0)" in failed.err
    resumed = cli(*failed.resume)
    assert resumed.code == 0
    assert "leave: Outcome unknown" in resumed.err


def test_a_live_run_is_busy_and_a_killed_one_resumes(cli, inline):
    process = cli.start("run", "Go.", *agent("slow"), "--run-id", "r")
    process.expect("working")
    assert inline("resume", "r", *agent("slow")).code == 2
    process.signal(signal.SIGKILL)
    process.finish()
    assert inline("runs", "--json").json["runs"][0]["owner_lost"] is True
    assert "Its process was lost" in inline("show", "r").out
    assert inline("resume", "r", *agent("slow")).code == 0
    assert cli.effects() == ["slow", "add 1 2"]
