"""Keys are masked in what people and the model read, and never in what a tool receives."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from safepoint._cli.keys import Keys, StreamMasker
from tests.cli.harness import agent, patient
from tests.support.provider_server import KEY, ProviderServer

LONG, SHORT = "sk-sk-0123456789", "sk-1234"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("task-12345, task-1234, sk-12345 and sk-1234-b", None),
        ("key=sk-1234&x, 'sk-1234'", "key=sk-***&x, 'sk-***'"),
        (f"Bearer%20{LONG}x", "Bearer%20sk-***x"),
        ("Ask me anything.", None),
    ],
)
def test_a_short_key_is_masked_only_as_a_whole_word(text, shown):
    assert Keys([LONG, SHORT, "anything"]).mask(text) == (shown or text)


@given(
    st.lists(st.sampled_from([LONG, LONG[:7], LONG[7:], SHORT, "s", "sk-", " ", "5", "ta"])),
    st.data(),
)
def test_a_key_is_masked_however_a_stream_splits_it(parts, data):
    keys, text = Keys([LONG, SHORT, f"{SHORT}5"]), "".join(parts)
    cuts = sorted(data.draw(st.sets(st.integers(0, len(text)))) | {0, len(text)})
    masker = StreamMasker(keys)
    shown = "".join(masker.feed(text[start:end]) for start, end in pairwise(cuts))
    shown += masker.finish()
    assert shown == keys.mask(text)
    assert LONG not in shown


@pytest.mark.parametrize(
    ("key", "value"), [(SHORT, "task-12345"), (SHORT, SHORT), (KEY, f"Bearer {KEY}")]
)
def test_a_resumed_tool_gets_its_arguments_answers_and_data_unchanged(
    inline, monkeypatch, tmp_path, key, value
):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    done = inline("run", value, *agent("courier"), "--json", "--run-id", "r")
    for answer in ("--approve", "{}"), ("--answer", "{}=" + value), ("--answer", "{}=last"):
        (question,) = done.json["questions"]
        reply = answer[0], answer[1].format(question["id"])
        done = inline("resume", "r", *agent("courier"), *reply, "--json")
    assert done.code == 0
    assert json.loads((tmp_path / "effects.txt").read_text()) == [value, value, value]


def test_text_that_only_contains_a_short_key_is_shown_and_saved_whole(inline, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", SHORT)
    done = inline("run", "Close task-12345.", *agent("parrot"), "--run-id", "task-12345")
    assert (done.out, done.resume[1]) == ("You said: Close task-12345.\n", "task-12345")
    assert inline("show", "task-12345", "--json").json["text"] == "You said: Close task-12345."


def test_an_answer_that_holds_a_key_is_left_out_of_the_printed_command(cli):
    process = cli.start("run", "Go.", *agent("painter"), terminal=True)
    process.expect("Your answer")
    process.type(f"{KEY}\n")
    process.expect("Your answer", times=2)
    process.type("\x04")
    done = process.finish()
    assert (done.code, done.out.count("=TEXT")) == (3, 2)
    assert "--answer" not in done.resume


def test_the_key_of_a_wrapped_model_is_masked_too(inline, cli, tmp_path):
    key = "in-the-code-0123456789"
    with ProviderServer() as server:  # never called: the wrapper answers by itself
        (tmp_path / "wrapped.py").write_text(
            "import safepoint as sp\n"
            "from safepoint.adapters.openai import OpenAIChat\n"
            "from safepoint.testing import ScriptedModel\n"
            f"model = ScriptedModel(['It is {key}.'])\n"
            f"model.inner = OpenAIChat('m', base_url={server.url!r}, api_key={key!r})\n"
            "agent = sp.Agent(model)\n"
        )
        done = inline("run", "Which key?", "--agent", "wrapped.py:agent")
    assert done.out == "It is in-***.\n"
    assert b"It is in-***." in cli.stored_bytes() and key.encode() not in cli.stored_bytes()


def test_a_summary_is_saved_without_the_key(inline, cli):
    assert inline("run", "Go.", *patient("summarizing")).code == 0
    assert b"with sk-***" in cli.stored_bytes() and KEY.encode() not in cli.stored_bytes()
