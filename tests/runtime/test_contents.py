"""What a conversation may hold besides text, and going back to before one of its messages."""

import base64

import pytest

import safepoint as sp
from safepoint._journal.document import read_document, write_document
from safepoint.testing import ScriptedModel, call
from tests.support.runs import outcomes, resume, rule, said

pytestmark = pytest.mark.anyio

PICTURE = sp.Media(bytes(range(256)) * 8192, "image/png")


def user(text):
    return sp.Message("user", [sp.Text(text)])


def assistant(*parts):
    return sp.Message("assistant", [sp.Text(p) if isinstance(p, str) else p for p in parts])


def told(call_id, outcome="ok"):
    return sp.Message("tool", [sp.ToolResult(call_id, "pay", "Told.", sp.Outcome(outcome))])


@rule("M4", "Q4")
@pytest.mark.parametrize("kind", ["memory", "sqlite"])
async def test_a_file_reaches_the_model_by_every_way_and_is_stored_once(kind, tmp_path):
    async def look():
        return ["Here.", PICTURE]

    store = sp.MemoryStore() if kind == "memory" else sp.SqliteStore(tmp_path / "runs.db")
    agent = sp.Agent(
        model := ScriptedModel([call("look"), "One.", "Two."]), tools=[look], store=store
    )
    await agent.run(["What is this?", PICTURE], run_id="r")
    await agent.runs.follow_up("r", PICTURE)
    checkpoint = sp.Checkpoint.from_json((await agent.runs.checkpoint("r")).to_json())
    assert [each.media for each in checkpoint.waiting] == [(PICTURE,)]
    await agent.runs.fork(checkpoint, "f")
    await agent.resume("f")
    prompt, _, result, _, later = model.requests[-1].messages
    assert prompt.content == (sp.Text("What is this?"), PICTURE) and later.content == (PICTURE,)
    assert (result.text, result.content[0].media) == ("Here.", (PICTURE,))
    assert b"".join((await store.read("f")).entries).count(base64.b64encode(PICTURE.data)) == 1
    store.close()


@rule("M4", "K7")
async def test_a_checkpoint_whose_waiting_message_lacks_its_file_is_refused():
    agent = sp.Agent(ScriptedModel(["Hello."]))
    await agent.run("Hi.", run_id="r")
    await agent.runs.steer("r", sp.Media(b"GIF89a", "image/gif"))
    content = read_document((await agent.runs.checkpoint("r")).to_json())
    content["waiting"][0]["body"]["media"] = []
    with pytest.raises(sp.DamagedData, match="lacks one of its files"):
        sp.Checkpoint.from_json(write_document("r", content["records"], content["waiting"]))


@rule("M4", "K9")
def test_bad_media_are_refused_with_the_cause():
    with pytest.raises(ValueError, match="not one of image/png"):
        sp.Media(b"x", "video/mp4")
    with pytest.raises(ValueError, match="20 MiB"):
        sp.Media(bytes(20 * 2**20 + 1), "image/png")
    with pytest.raises(TypeError, match="read_bytes"):
        sp.Media("a.png", "image/png")
    with pytest.raises(ValueError, match="32 MiB"):
        sp.Agent(ScriptedModel([])).start([PICTURE] * 17)


@rule("M5")
async def test_deps_reach_a_sub_agents_tool_and_are_not_saved():
    async def peek(ctx: sp.ToolContext):
        ctx.deps.append("seen")

    child = sp.Agent(ScriptedModel([call("peek"), "Ok."]), tools=[peek]).as_tool("child", "Peeks.")
    agent = sp.Agent(ScriptedModel([call("child", task="Go."), "Done."]), tools=[child])
    await agent.run("Go.", run_id="r", deps=(deps := ["secret"]))
    assert deps == ["secret", "seen"]
    assert "secret" not in (await agent.runs.checkpoint("r")).to_json()


@rule("M5", "H3")
async def test_an_imported_history_is_sent_and_its_unknown_calls_are_guarded(effects):
    history = [user("Pay."), assistant(sp.ToolCall("c", "pay", "{}")), told("c", "unknown")]
    agent = sp.Agent(model := ScriptedModel(["", call("pay")]), tools=[effects.tool("pay")])
    result = await agent.run("Again.", history=history, run_id="r")
    assert [m.text for m in model.requests[0].messages] == ["Pay.", "", "Told.", "Again."]
    assert ([question.kind for question in result.questions], effects) == (["repeat"], {})
    sp.Checkpoint.from_json((await agent.runs.checkpoint("r")).to_json())


@rule("M5", "H1")
@pytest.mark.parametrize(
    ("history", "cause"),
    [
        ([{"role": "user", "content": "Hi."}], "it is a dict"),
        ([sp.Message("system", [sp.Text("Hi.")])], "its role"),
        ([sp.Message("user", "Hi.")], "must be a list"),
        ([user(" ")], "empty"),
        ([assistant("Hello.")], "begin with a user"),
        ([user("Hi."), *[assistant(sp.ToolCall("c", "pay", "{}")), told("c")] * 2], "id is in use"),
        ([told("c")], "follows no such call"),
        ([assistant(sp.ToolCall("c", "pay", "{}"))], "has no result"),
        ([assistant(sp.ToolCall("c", "pay", "{}")), user("Hi.")], "has no result"),
        ([assistant(sp.ToolCall("c", "pay", "[]")), told("c")], "not a JSON object"),
    ],
)
def test_an_invalid_history_is_refused(history, cause):
    with pytest.raises(ValueError, match=cause):
        sp.Agent(ScriptedModel([])).start("Go.", history=history)


@rule("M5")
async def test_thinking_is_shown_in_its_place_and_not_kept():
    script = [
        [sp.ThinkingDelta("Hm."), "Yes", sp.ThinkingDelta("Or?"), ", so", sp.Finish("length")]
    ]
    async with sp.Agent(ScriptedModel(script)).start("Go.") as run:
        result = await run.wait()
        events = [
            (type(event).__name__[:4], event.text) async for event in run if hasattr(event, "text")
        ]
    assert events == [("Thin", "Hm."), ("Text", "Yes"), ("Thin", "Or?"), ("Text", ", so")]
    assert result.messages[-1].content == (sp.Text("Yes, so"),)
    assert result.truncated and result.messages[-1].truncated


@rule("M5", "K4")
@pytest.mark.parametrize("way", ["restore", "fork"])
@pytest.mark.parametrize("before", [0, 1, 2, 3])
async def test_going_back_before_a_call_never_repeats_it_unasked(effects, way, before):
    def reply(request):
        return "Done." if "pay done" in request.messages[-1].text else call("pay")

    agent = sp.Agent(ScriptedModel(reply), tools=[effects.tool("pay")])
    first = await agent.run("Pay.", run_id="r")
    document = (await agent.runs.checkpoint("r", before=before)).to_json()
    checkpoint = sp.Checkpoint.from_json(document)
    assert checkpoint.messages == first.messages[:before]
    if way == "fork":
        await agent.runs.fork(checkpoint, "f")
    else:
        await agent.runs.restore(checkpoint, rewind=True)
    result = await agent.resume("f" if way == "fork" else "r", None if before else "Pay now.")
    assert (effects, said(result.messages)) == ({"pay": 1}, ["Pay." if before else "Pay now."])
    assert [question.kind for question in result.questions] == ["repeat"] * (before < 3)
    assert outcomes(result.messages) == [[], [], ["unknown"], ["ok"]][before]


@rule("M5")
async def test_a_checkpoint_opens_from_before_every_message_of_a_rich_run(effects):
    child = sp.Agent(ScriptedModel([call("pay"), "Ok."]), tools=[effects.tool("pay")])
    tools = [child.as_tool("near", "Pays."), child.as_tool("far", "Pays.", background=True)]
    script = [
        "Imported.",
        "Imported.",
        [call("far", task="Go."), call("set_plan_phase", phase="none"), call("near", task="Go.")],
        [call("wait_for_children"), call("enter_plan_mode")],
        "Done.",
    ]
    agent = sp.Agent(ScriptedModel(script), tools=tools, plan=sp.PlanMode())
    history = [
        user("Hi."),
        assistant(sp.ToolCall("c", "pay", "{}")),
        told("c"),
        assistant("Hello."),
    ]
    result = await agent.run("Go.", history=history, run_id="r")
    for question in result.questions:
        result = await resume(agent, answers={question.id: False})
    for before in range(len(result.messages)):
        checkpoint = await agent.runs.checkpoint("r", before=before)
        assert all(each in result.messages[:before] for each in checkpoint.messages)
        await agent.runs.fork(sp.Checkpoint.from_json(checkpoint.to_json()), f"f{before}")
    with pytest.raises(sp.Refused, match="none has the index"):
        await agent.runs.checkpoint("r", before=len(result.messages))


@rule("M5", "H11")
async def test_a_sub_agent_whose_answer_a_fork_has_lost_is_guarded(effects):
    child = sp.Agent(ScriptedModel([call("pay"), "Paid."]), tools=[effects.tool("pay")])

    def reply(request):
        return "Done." if request.messages[-1].text == "Paid." else call("clerk", task="Pay.")

    agent = sp.Agent(ScriptedModel(reply), tools=[child.as_tool("clerk", "Pays.")])
    await agent.run("Go.", run_id="r")
    await agent.runs.fork(await agent.runs.checkpoint("r", before=2), "f")
    result = await agent.resume("f")
    assert ([question.kind for question in result.questions], effects) == (["repeat"], {"pay": 1})
