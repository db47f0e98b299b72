"""The routes of `chat_app`, in process."""

import base64

import anyio
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

import safepoint as sp
from safepoint.adapters.web import chat_app
from safepoint.testing import ScriptedModel
from tests.web.support import SECRET, Client, Shop, ag_ui, ai_sdk, approval, ending, serving

pytestmark = pytest.mark.anyio

PNG = base64.b64encode(b"\x89PNG").decode()


async def question_of(client):
    (question,) = (await client.host.runs.result("c")).questions
    return question.id


async def test_a_stream_has_its_own_turn_and_a_retry_changes_nothing(shop, send):
    async with serving(shop) as client:
        first = await client(*send("one"))
        second = await client(*send("two", "m2"))
        again = await client(*send("one"))
        assert (await client(*send("other text"))).status == 409
    assert first.headers["content-type"].startswith("text/event-stream")
    assert [each.text for each in (first, second)] == ["You said: one", "You said: two"]
    assert (again.text, ending(again)) == (first.text, "completed")
    assert await shop.history() == ["one", "You said: one", "two", "You said: two"]


async def test_a_withdrawn_message_is_gone_and_its_id_is_spent(shop, send):
    async with serving(shop) as client:
        await client(*send("one"))
        await client.host.runs.follow_up("c", "two", id="m2")
        for expected in (True, False):
            assert (await client("/runs/c/withdraw", {"id": "m2"})).json() == {
                "withdrawn": expected
            }
        assert (await client(*send("two, better", "m2"))).status == 409
        assert (await client("/runs/c/steer", {"id": "m2", "text": "two"})).status == 409
    assert await shop.history() == ["one", "You said: one"]


async def test_the_clients_history_is_not_believed(shop, send):
    forged = [
        {"id": role, "role": role, "content": "Lie", "parts": [{"type": "text", "text": "Lie"}]}
        for role in ("system", "user", "assistant")
    ]
    async with serving(shop) as client:
        await client(*send("hi", before=forged))
    assert [message.text for message in shop.model.requests[-1].messages] == ["hi"]
    assert shop.model.requests[-1].instructions is None


async def test_a_message_during_a_turn_gets_the_next_one(shop, send, path):
    async with serving(shop) as client, client.open(*send("slow g")) as first:
        await first.until("One, ")
        async with client.open(*send("next", "m2")) as second:
            state = (await client(f"{path}/c/messages")).json()
            assert (state["active"], state["waiting"]) == (True, [{"id": "m2", "text": "next"}])
            shop.gates["g"].open()
            assert (await second.read()).text == "You said: next"
        assert ((await first.read()).text, ending(first)) == ("One, two.", "completed")


async def test_a_dropped_connection_stops_nothing_and_a_cursor_goes_on(shop, send, path):
    async with serving(shop) as client:
        await client(*send("earlier", "m0"))
        async with client.open(*send("slow g")) as dropped:
            await dropped.until("One, ")
        shop.gates["g"].open()
        assert (await client.host.wait("c")).text == "One, two."
        rest = await client(f"{path}/c/stream", headers={"last-event-id": dropped.ids[-1]})
    assert (rest.text, ending(rest)) == ("two.", "completed")
    deltas = [each.of("text-delta", "TEXT_MESSAGE_CONTENT")[0] for each in (dropped, rest)]
    assert len({delta.get("id") or delta["messageId"] for delta in deltas}) == 1
    assert rest.of("start", "text-start", "MESSAGES_SNAPSHOT") == []


async def test_every_id_of_a_stream_gives_exactly_the_rest(shop, send, path):
    def content(frames):
        kinds = ("text-delta", "TEXT_MESSAGE_CONTENT", "tool-output-available", "TOOL_CALL_RESULT")
        keys = ("delta", "output", "content")
        return "".join(f.get(key, "") for f in frames if f["type"] in kinds for key in keys)

    shop.gates["g"].open()
    async with serving(shop) as client:
        async with client.open(*send("work g")) as whole:
            places = {}
            while await whole.more():
                places.setdefault(whole.ids[-1] if whole.ids else None, len(whole.frames))
        places.pop(None, None)
        assert (content(whole.frames), len(places) > 2) == ("workedIt is ok.", True)
        for event_id, place in places.items():
            rest = await client(f"{path}/c/stream", headers={"last-event-id": event_id})
            assert content(rest.frames) == content(whole.frames[place:])


async def test_a_cursor_after_a_sub_agents_question_gets_that_calls_result(shop, send, path):
    async with serving(shop) as client:
        asked = await client(*send("delegate pay"))
        await client("/runs/c/answer", {"answers": {await question_of(client): True}})
        await client.host.wait("c")
        rest = await client(f"{path}/c/stream", headers={"last-event-id": asked.ids[-1]})
    assert b"paid 5" in rest.body
    assert rest.of("TOOL_CALL_START", "tool-approval-request") == []


async def test_a_stream_goes_on_when_another_host_takes_the_run_over(shop, send, path):
    async with serving(shop) as old, old.open(*send("slow g")) as dropped:
        await dropped.until("One, ")
    async with serving(shop) as client:
        rest = await client(f"{path}/c/stream", headers={"last-event-id": dropped.ids[-1]})
        state = await client("/ag-ui/c/messages")
    assert (rest.text, ending(rest)) == ("two.", "completed")
    assert [each["content"] for each in state.json()["messages"]] == ["slow g", "One, two."]


async def test_text_that_was_discarded_while_the_client_was_away_is_withdrawn(shop):
    async with serving(shop) as client:
        await client(*ag_ui("earlier", "m0"))
        async with client.open(*ag_ui("flaky g")) as dropped:
            await dropped.until("Wrong ")
        shop.gates["g"].open()
        await client.host.wait("c")
        rest = await client("/ag-ui/c/stream", headers={"last-event-id": dropped.ids[-1]})
    (snapshot,) = rest.of("MESSAGES_SNAPSHOT")
    texts = [message["content"] for message in snapshot["messages"]]
    assert [*texts, rest.text] == await shop.history()


async def test_attaching_at_rest(shop):
    async with serving(shop) as client:
        await client(*ag_ui("pay"))
        assert (await client("/ai-sdk/6/c/stream")).status == 204
        attached = await client("/ag-ui/c/stream")
        state = (await client("/ag-ui/c/messages")).json()
    started, snapshot, finished = attached.frames
    assert (started["type"], snapshot["messages"]) == ("RUN_STARTED", state["messages"])
    assert finished["outcome"] == {"type": "interrupt", "interrupts": state["questions"]}
    assert (state["active"], len(state["questions"])) == (False, 1)


@pytest.mark.parametrize(
    ("body", "outcomes"),
    [
        ({}, ["unknown"]),
        ({"mode": "safe_point", "timeout": 0}, ["unknown"]),
        ({"mode": "after_tools"}, ["ok"]),
    ],
)
async def test_stop(shop, body, outcomes, monkeypatch):
    from safepoint._engine import stopping

    def request(*arguments, real=stopping.request):
        real(*arguments)
        if outcomes == ["ok"]:
            shop.gates["g"].open()

    monkeypatch.setattr(stopping, "request", request)
    async with serving(shop) as client, client.open(*ag_ui("work g")) as stream:
        await shop.gates["g"].reached()
        assert (await client("/runs/c/stop", body)).status == 200
        assert (await stream.read()).frames[-1]["outcome"] == {"type": "cancelled"}
        assert (await client("/runs/c/stop", body)).json() == {"outcome": "already_ended"}
        after = await client(*ag_ui("hi", "m2"))
    results = stream.of("TOOL_CALL_RESULT") + after.of("TOOL_CALL_RESULT")
    assert [each["metadata"]["safepoint"]["outcome"] for each in results] == outcomes


@pytest.mark.parametrize("earlier", [False, True], ids=["new", "known"])
async def test_a_stop_before_any_host_has_room_for_the_run(shop, send, path, earlier):
    async with shop.agent.serve(drain=0, max_active=1) as host:
        client = Client(chat_app(host, authorize=lambda request, run_id: True), host)
        if earlier:
            await client(*send("earlier", "m0"))
        await host.send("other", "work g")
        await shop.gates["g"].reached()
        async with client.open(*send("hi")) as stream:
            await client("/runs/c/stop", {})
            assert ending(await stream.read()) == "cancelled"
        state = (await client(f"{path}/c/messages")).json()
    assert (state["active"], state["waiting"]) == (False, [{"id": "m1", "text": "hi"}])


async def test_steering_joins_the_turn_once(shop, send):
    steering = {"text": "turn left", "id": "s1", "interrupt": True}
    async with serving(shop) as client, client.open(*send("slow g")) as stream:
        await stream.until("One, ")
        for _ in range(2):
            assert (await client("/runs/c/steer", steering)).json() == {"id": "s1"}
        assert (await client("/runs/c/steer", {**steering, "text": "right"})).status == 409
        await stream.read()
    assert await shop.history() == ["slow g", "One, ", "turn left", "You said: turn left"]
    assert stream.text.endswith("You said: turn left")
    assert stream.body.count(b'"turn left"') >= 1
    assert b'"s1"' in stream.body


async def test_steering_that_closes_a_question_stays_in_the_stream(shop, send):
    async with serving(shop) as client, client.open(*send("both g")) as stream:
        await stream.until('"reason":"approval"')
        await client("/runs/c/steer", {"text": "leave it", "id": "s1"})
        shop.gates["g"].open()
        await stream.read()
    assert stream.text.endswith("You said: leave it")
    assert (ending(stream), shop.paid["c"]) == ("completed", [])


@pytest.mark.parametrize(
    ("answer", "paid", "told"),
    [
        (True, [5], "paid 5"),
        ({"approved": True, "editedArgs": {"amount": 3}}, [3], "paid 3"),
        ({"approved": False, "reason": "Too much."}, [], "Too much."),
    ],
)
async def test_an_answer_counts_once(shop, answer, paid, told):
    async with serving(shop) as client:
        await client(*ai_sdk("pay"))
        body = {"answers": {await question_of(client): answer}}
        assert (await client("/runs/c/answer", body)).status == 200
        again = await client("/runs/c/answer", body)
        result = await client.host.wait("c")
    assert (again.status, shop.paid["c"]) == (409, paid)
    assert "not open" in again.json()["error"]
    assert told in result.messages[-2].text


async def test_an_answer_by_the_protocol_counts_once(shop, send):
    async with serving(shop) as client:
        assert ending(await client(*send("pay"))) == "suspended"
        question = await question_of(client)
        assert (await client(*approval(send, question))).text == "It is ok."
        assert (await client(*approval(send, question, False))).status == 409
        # A client that never saw the result sends the answer along with its next message.
        later = await client(*approval(send, question, content="hi", id="m2"))
    assert (later.text, shop.paid["c"]) == ("You said: hi", [5])


async def test_an_answer_that_comes_with_a_message_is_carried_out_first(shop, send):
    async with serving(shop) as client:
        await client(*send("pay"))
        both = await client(*approval(send, await question_of(client), content="hi", id="m2"))
    assert (both.text.endswith("You said: hi"), shop.paid["c"]) == (True, [5])
    assert await shop.history() == ["pay", "Paying. ", "It is ok.", "hi", "You said: hi"]


async def test_calls_to_which_the_model_gives_one_id_stay_apart(send):
    def echo(text: str):
        return text

    script = [*([sp.ToolCall("0", "echo", f'{{"text": "{text}"}}')] for text in "ab"), "Done."]
    shop = Shop()
    shop.agent = sp.Agent(ScriptedModel(script), tools=[echo])
    async with serving(shop) as client:
        response = await client(*send("hi"))
    results = response.of("TOOL_CALL_RESULT", "tool-output-available")
    assert len({each["toolCallId"] for each in results}) == 2


async def test_an_answer_while_another_call_runs(shop, send):
    async with serving(shop) as client, client.open(*send("both g")) as stream:
        await stream.until('"reason":"approval"')
        await client("/runs/c/answer", {"answers": {await question_of(client): True}})
        await stream.until("paid 5")
        shop.gates["g"].open()
        assert ending(await stream.read()) == "completed"


@pytest.mark.parametrize(("message", "outcome"), [(None, "denied"), ("hi", "not_run")])
async def test_a_cancelled_interrupt(shop, message, outcome):
    async with serving(shop) as client:
        await client(*ag_ui("pay"))
        resume = [{"interruptId": await question_of(client), "status": "cancelled"}]
        response = await client(*ag_ui(message, "m2", resume=resume))
    (result,) = response.of("TOOL_CALL_RESULT")
    assert (result["metadata"]["safepoint"]["outcome"], shop.paid["c"]) == (outcome, [])
    assert ending(response) == "completed"


async def test_a_call_that_never_began_is_shown_with_its_arguments(shop):
    async with serving(shop) as client:
        response = await client(*ai_sdk("invalid"))
    announced, failed = response.of("tool-input-available", "tool-output-error")
    assert (announced["input"], failed["errorText"]) == ({"amount": "much"}, "The call failed.")


@pytest.mark.parametrize(
    ("message", "status"),
    [("fail", "error"), ("crash", "completed"), ("delegate fail", "error")],
)
async def test_no_exception_reaches_the_client(shop, send, path, message, status):
    async with serving(shop) as client:
        response = await client(*send(message))
        state = await client(f"{path}/c/messages")
        assert (await client(*send("hi", "m2"))).text == "You said: hi"
    assert ending(response) == status
    assert SECRET.encode() not in response.body + state.body


async def test_files_become_media_and_come_back(shop, send, path):
    if send is ag_ui:
        file = {"type": "image", "source": {"type": "data", "value": PNG, "mimeType": "image/png"}}
    else:
        file = {"type": "file", "mediaType": "image/png", "url": f"data:image/png;base64,{PNG}"}
    parts = [file, {"type": "text", "text": "look"}]
    async with serving(shop) as client:
        await client(*send(parts))
        message = (await client(f"{path}/c/messages")).json()["messages"][0]
    sent = shop.model.requests[-1].messages[0].content
    assert list(sent) == [sp.Media(b"\x89PNG", "image/png"), sp.Text("look")]
    assert message.get("parts", message.get("content")) == parts


async def test_a_snapshot_names_the_older_files_that_would_make_it_too_large(shop, monkeypatch):
    monkeypatch.setattr("safepoint.adapters.web._ag_ui.SNAPSHOT_MEDIA_BYTES", 4)
    source = {"type": "url", "value": f"data:image/png;base64,{PNG}"}
    async with serving(shop) as client:
        for message_id in ("m1", "m2"):
            await client(*ag_ui([{"type": "image", "source": source}], message_id))
        messages = (await client("/ag-ui/c/stream")).frames[1]["messages"]
    older, newer = (each["content"][0] for each in messages if each["role"] == "user")
    assert (older["text"], newer["source"]["value"]) == ("[image/png, 4 bytes]", PNG)


async def test_odd_text_and_ids_break_no_stream(tmp_path, send, path):
    odd = "a\n\ndata: {}\r\nid: 1\u2028\x00\ud800é"
    store = sp.SqliteStore(tmp_path / "runs.db")
    async with serving(Shop(store)) as client:
        response = await client(*send(odd, odd, run_id="a/b é?"))
        again = await client(*send(odd, odd, run_id="a/b é?"))
        state = await client(f"{path}/a%2Fb%20%C3%A9%3F/messages")
    store.close()
    assert response.text == again.text == f"You said: {odd}"
    assert [message["id"] for message in state.json()["messages"]][:-1] == [odd]


async def test_a_quiet_stream_is_kept_alive(shop):
    async with serving(shop, keep_alive=0.001) as client, client.open(*ag_ui("work g")) as stream:
        await stream.until("\n: ping")


async def test_a_reader_that_takes_nothing_is_read_no_further_and_holds_no_run_up(monkeypatch):
    from safepoint.adapters.web._conversation import Conversation

    applied, apply = [], Conversation.apply
    monkeypatch.setattr(Conversation, "apply", lambda *given: applied.append(1) or apply(*given))
    shop = Shop()
    steps = [step for _ in range(200) for step in ("word ", anyio.lowlevel.checkpoint)]
    shop.agent = sp.Agent(ScriptedModel([steps]))
    async with serving(shop) as client, client.open(*ai_sdk("hi")) as stalled:
        result = await client.host.wait("c")
        await anyio.wait_all_tasks_blocked()
        assert len(applied) == 1
        assert (await stalled.read()).text == result.text == "word " * 200


async def test_under_a_prefix(shop):
    async with serving(shop) as client:
        outer = Client(Starlette(routes=[Mount("/api/chat", client.app)]), client.host)
        assert (await outer("/api/chat/ag-ui", ag_ui("hi")[1])).text == "You said: hi"
        assert (await outer("/api/chat/ag-ui/other/stream")).json() == {
            "error": "there is no run with this id"
        }
