"""The checkpoint as a file: what may change on its way, and what is refused."""

import json
import re
from decimal import Decimal
from pathlib import Path

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import safepoint as sp
from safepoint._journal import portable
from safepoint._journal.limits import DATA_DEPTH as MAX_DEPTH
from tests.durable.support import agent_of
from tests.support.runs import rule

pytestmark = rule("K7")

TEXT = (Path(__file__).parents[1] / "fixtures/format-1/checkpoint.json").read_text()


def checkpoint_with(data):
    async def take():
        agent = agent_of(sp.MemoryStore(), ["Done."])
        await agent.run("Go.", run_id="r", data=data)
        return await agent.runs.checkpoint("r")

    return anyio.run(take)


def respelled(spell):
    """The document with each number written another way."""
    marked = json.loads(TEXT, parse_int=lambda n: f"<<{n}>>", parse_float=lambda n: f"<<{n}>>")
    return re.sub(r'"<<(.*?)>>"', lambda match: spell(match[1]), json.dumps(marked))


READABLE = json.dumps(json.loads(TEXT), ensure_ascii=False, indent="\t")
SAVED_AGAIN = {
    "bytes": TEXT.encode(),
    "bom": READABLE.encode("utf-8-sig"),
    "bom in text": "\ufeff" + TEXT,
    "crlf": TEXT.replace("\n", "\r\n"),
    "utf-16": READABLE.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": ("\ufeff" + READABLE).encode("utf-16-be"),
    "utf-16 without bom": TEXT.encode("utf-16-le"),
    "windows-1252": TEXT.encode("cp1252"),
    "sorted and compact": json.dumps(json.loads(TEXT), sort_keys=True, separators=(",", ":")),
    "escapes": TEXT.replace("Be careful", "\\u0042e c\\u0061reful").replace("\\u241b", "\\u241B"),
    "floats": respelled(lambda number: repr(float(number))),
    "exponents": respelled(lambda number: f"{Decimal(number):E}"),
    "17 digits": respelled(lambda number: f"{float(number):.17g}"),
}


@pytest.mark.parametrize("how", SAVED_AGAIN)
def test_a_file_that_was_saved_again_imports_the_same(how):
    again, original = sp.Checkpoint.from_json(SAVED_AGAIN[how]), sp.Checkpoint.from_json(TEXT)
    assert again == original
    assert json.loads(again.to_json())["digest"] == json.loads(TEXT)["digest"]


texts = st.lists(
    st.sampled_from([*'a=\x00\u241b\ud83d\ude00\U0001f600"\\\ufeff', "d83d", "1.0"])
).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | texts | st.floats(-1e308, 1e308),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=100)
@given(st.dictionaries(texts, values, max_size=3))
def test_any_data_comes_back_exactly_through_a_tool_that_has_only_doubles(data):
    exported = checkpoint_with(data).to_json()
    saved_again = json.dumps(json.loads(exported, parse_int=float), ensure_ascii=False).encode()
    assert exported.isascii()
    assert repr(sp.Checkpoint.from_json(saved_again).data) == repr(data)


def test_keys_that_plain_json_would_join_stay_apart():
    data = {"\ud83d\ude00": 1, "\U0001f600": 2, "\u241bd83d\u241bde00": 3, "\u241b=1.0": -0.0}
    assert len(json.loads(json.dumps(data))) == 3
    assert repr(sp.Checkpoint.from_json(checkpoint_with(data).to_json()).data) == repr(data)


def test_the_deepest_data_that_a_run_takes_can_be_imported():
    value = 1
    for _ in range(MAX_DEPTH - 1):
        value = [value]
    assert sp.Checkpoint.from_json(checkpoint_with({"a": value}).to_json()).data == {"a": value}


def resealed(edit):
    """An edit by somebody who has also mended the digest."""
    document = json.loads(TEXT)
    del document["digest"]
    edit(document)
    return json.dumps(document | {"digest": portable.digest(document)})


def first(document, kind):
    return next(record for record in document["records"] if record["k"] == kind)


def changed(kind, **fields):
    return resealed(lambda document: first(document, kind).update(fields))


def end_after_the_approval(document):
    records = document["records"]
    del records[records.index({"k": "plan", "event": "approve"}) + 1 :]


def letters(count, text):
    made = [{"id": str(n), "queue": "steer", "body": {"text": text}} for n in range(count)]
    return resealed(lambda document: document.update(waiting=made))


BAD = {
    "empty": (b" \n", "empty"),
    "cut short": (TEXT[: len(TEXT) // 2], "cut short"),
    "cut in a character": (TEXT.encode("utf-16")[:-1], "cut short"),
    "trailing comma": (TEXT.replace('"version": 1,', '"version": 1,,'), "line 3"),
    "binary": (b"\xff\xd8\xff\xe0JFIF", "not text"),
    "a pickle": (b"cos\nsystem\n(S'true'\ntR.", "not valid JSON"),
    "a list": ("[]", "not a checkpoint"),
    "another document": ('{"version": 1, "run_id": "r"}', "not a checkpoint"),
    "newer": (TEXT.replace('"version": 1', '"version": 3'), "version 3.*upgrade"),
    "edited text": (TEXT.replace("Be careful", "Be careless"), "edited"),
    "edited number": (TEXT.replace("[100, 10,", "[1, 10,"), "edited"),
    "edited id": (TEXT.replace('"run_id": "main"', '"run_id": "x"'), "edited"),
    "edited queue": (TEXT.replace("Thank you", "Pay twice"), "edited"),
    "one for true": (TEXT.replace('"background": true', '"background": 1'), "edited"),
    "no digest": (TEXT.replace('"digest"', '"digested"'), "edited"),
    "not a number": (TEXT.replace("0.1", "NaN"), "not finite"),
    "a vast number": (TEXT.replace("0.1", "1e999"), "not finite"),
    "a long number": (TEXT.replace("0.1", "1" * 10**5), "too long"),
    "an escaped infinity": (TEXT.replace("=1.0", "=inf"), "place of a number"),
    "deep": (TEXT.replace("0.1", "[" * 101 + "]" * 101), "more than 100 deep"),
    "very deep": ("[" * 10**6, "more than 100 deep"),
    "no records": (resealed(lambda d: d.update(records=[])), "records"),
    "no header": (resealed(lambda d: d["records"].pop(0)), "header"),
    "two headers": (resealed(lambda d: d["records"].append(d["records"][0])), "one run"),
    "a restore": (resealed(lambda d: d["records"].append({"k": "restore"})), "one run"),
    "blank id": (resealed(lambda d: d.update(run_id=" ")), "blank"),
    "unknown kind": (changed("host", k="exec"), "exec"),
    "unknown field": (changed("user", role="system"), "role"),
    "wrong type": (changed("user", text=5), "text"),
    "negative index": (changed("start", i=-1), "start.i"),
    "no such call": (changed("start", i=9), "damaged at record"),
    "no such time": (changed("begin", t=10**15), "begin.t"),
    "bad arguments": (changed("reply", parts=[["call", "c", "helper", "[1"]]), "reply.parts"),
    "bad host state": (changed("host", memory={"overflow_recovery_total": -1}), "memory"),
    "no reason": (resealed(lambda d: d["records"][-1].pop("reason")), "reason"),
    "no start": (resealed(lambda d: d["records"].remove(first(d, "start"))), "damaged at record"),
    "a plan half approved": (resealed(end_after_the_approval), "do not fit together"),
    "one id twice": (resealed(lambda d: d.update(waiting=d["waiting"] * 2)), "one id"),
    "too many messages": (letters(1001, "x"), "limits"),
    "too long a message": (letters(1, "x" * 2**20), "limits"),
}


@pytest.mark.parametrize("how", BAD)
def test_a_bad_document_is_refused_in_one_line_with_its_cause(how):
    document, cause = BAD[how]
    with pytest.raises(sp.DamagedData, match=cause) as caught:
        sp.Checkpoint.from_json(document)
    assert "\n" not in str(caught.value) and len(str(caught.value)) < 300


def test_resealing_alone_is_no_fault():
    assert sp.Checkpoint.from_json(resealed(lambda d: None)) == sp.Checkpoint.from_json(TEXT)


def test_too_large_a_document_is_neither_parsed_nor_written(monkeypatch):
    checkpoint = sp.Checkpoint.from_json(TEXT)
    with pytest.raises(sp.DamagedData, match="larger than 128 MiB"):
        sp.Checkpoint.from_json(bytes(128 * 2**20 + 1))
    monkeypatch.setattr(portable, "MAX_BYTES", len(TEXT) - 1)
    with pytest.raises(sp.Refused, match="larger than"):
        checkpoint.to_json()


@settings(max_examples=150)
@given(st.data())
def test_any_resealed_edit_is_refused_or_gives_a_run_that_can_be_forked(data):
    def edit(document):
        records = document["records"]
        position = data.draw(st.integers(0, len(records) - 1))
        record = records[position]
        match data.draw(st.sampled_from(["drop", "repeat", "end", "unset", "set"])):
            case "drop":
                del records[position]
            case "repeat":
                records.insert(data.draw(st.integers(0, len(records))), record)
            case "end":
                del records[position:]
            case "unset":
                del record[data.draw(st.sampled_from(sorted(record)))]
            case "set":
                value = data.draw(st.sampled_from([0, 1, 2, None, True, "", "x", [], {}]))
                record[data.draw(st.sampled_from([*sorted(record), "n"]))] = value

    async def fork(checkpoint):
        runs = sp.Runs(sp.MemoryStore())
        forked = await runs.fork(checkpoint, "f")
        assert (await runs.result("f")).messages == forked.messages
        assert (await runs.state("f")).status == forked.status

    try:
        checkpoint = sp.Checkpoint.from_json(resealed(edit))
    except sp.DamagedData:
        return
    if checkpoint.messages:
        anyio.run(fork, checkpoint)
