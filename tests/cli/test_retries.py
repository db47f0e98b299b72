"""Model calls that fail, and replies that are cut."""

from tests.cli.harness import patient, served_by
from tests.support.provider_server import Drop, ProviderServer, Status


def test_a_broken_stream_is_retried_by_default(inline):
    with ProviderServer(["Half a", Drop()], "Whole.") as server:
        done = inline("run", "Hi.", *served_by(server), "--run-id", "r")
    assert (done.code, done.out) == (0, "Half a\nWhole.\n")
    assert done.err.count("fail") == 1 and "Its text is withdrawn" in done.err
    assert "Half" not in inline("show", "r").out


def test_one_attempt_is_one_request_and_show_says_why_it_failed(inline):
    with ProviderServer(Status(503)) as server:
        failed = inline("run", "Hi.", *served_by(server), "--run-id", "r", "--attempts", 1)
    assert (failed.code, len(server.requests), failed.resume[-2:]) == (1, 1, ["--attempts", "1"])
    assert inline("show", "r", "--json").json["error"] == "InternalServerError"
    assert "It failed with InternalServerError" in inline("show", "r").out


def test_an_agent_keeps_its_own_retry_but_for_the_attempts(inline):
    for flags, attempts in ((), 2), (("--attempts", 4), 4):
        failed = inline("run", "Hi.", *patient("failing"), *flags)
        assert (failed.code, failed.out) == (1, "Half a\n" * attempts)
        assert failed.err.count("withdrawn") == attempts - 1


def test_json_holds_neither_thinking_nor_withdrawn_text(inline):
    done = inline("run", "Hi.", *patient("backed"), "--run-id", "r", "--json")
    assert (done.code, done.json["text"]) == (0, "Whole.")
    assert "Hmm" not in done.out and "Half" not in done.out
    assert "fallback  spare" in inline("show", "r").out


def test_a_reply_that_the_token_limit_cut_says_so(inline):
    done = inline("run", "Tell.", *patient("wordy"), "--run-id", "r")
    assert (done.code, done.out) == (0, "It was a\n")
    assert "token limit" in done.err and "token limit" in inline("show", "r").out
    assert inline("show", "r", "--json").json["truncated"] is True
