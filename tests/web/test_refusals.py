"""Who is admitted, and what bad input gets."""

import importlib
import sys
import tracemalloc
import zlib
from typing import Annotated

import pytest
from pydantic import AfterValidator
from starlette.exceptions import HTTPException

import safepoint as sp
from safepoint.adapters.web import chat_app
from safepoint.testing import ScriptedModel, call
from tests.web.support import SECRET, Client, Shop, ag_ui, ai_sdk, approval, ending, serving

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def requests_about(run_id):
    """A good request for every route."""
    chats = [ag_ui("hi", "m9", run_id), *(ai_sdk("hi", "m9", run_id, version=v) for v in (6, 7))]
    return [
        *chats,
        *((f"{path}/{run_id}/{end}", None) for path, _ in chats for end in ("stream", "messages")),
        (f"/runs/{run_id}/stop", {}),
        (f"/runs/{run_id}/steer", {"text": "hi", "id": "s1"}),
        (f"/runs/{run_id}/withdraw", {"id": "s1"}),
        (f"/runs/{run_id}/answer", {"answers": {"q": True}}),
    ]


class Failing(sp.MemoryStore):
    """While `is_down`, whatever is asked about a run fails."""

    is_down = False

    def __getattribute__(self, name):
        if (
            name in ("read", "_follow_run", "_labels_of", "_send_letter", "acquire")
            and self.is_down
        ):
            raise sp.StoreError(SECRET)
        return super().__getattribute__(name)


@pytest.mark.parametrize("verdict", [False, None, 1, "yes", sp.UnknownRun("no such run")])
async def test_only_true_admits_and_a_refusal_tells_nothing(verdict):
    store, asked = Failing(), []

    async def authorize(request, run_id):
        asked.append(run_id)
        if isinstance(verdict, Exception):
            raise verdict
        return verdict

    async with serving(Shop(store), authorize=authorize) as client:
        await client.host.send("known", "hi")
        await client.host.wait("known")
        store.is_down = True  # so that a look at the run would give a 503
        responses = [await client(*each) for id in ("known", "new") for each in requests_about(id)]
        store.is_down = False
    count = len(client.app.routes)
    assert asked == ["known"] * count + ["new"] * count
    ((status, body, _),) = {(each.status, each.body, str(each.headers)) for each in responses}
    assert (status, body) == (403, b'{"error": "this request is not allowed"}')


async def test_a_run_is_labelled_by_the_user_who_makes_it(shop):
    def user_of(request):
        if "user" not in request.headers:
            raise HTTPException(401, "sign in", {"WWW-Authenticate": "Bearer"})
        return request.headers["user"]

    async def authorize(request, run_id):
        user = user_of(request)
        try:
            return user in ("admin", (await shop.agent.runs.labels(run_id))["user"])
        except sp.UnknownRun:
            return True

    async with serving(shop, authorize=authorize, labels=lambda r: {"user": user_of(r)}) as client:
        users = ["u1", "u2", "admin", "u1"]
        seen = [await client(*ag_ui("hi", f"m{n}"), {"user": u}) for n, u in enumerate(users)]
        nobody = await client(*ag_ui("hi"))
    assert [each.status for each in seen] == [200, 403, 200, 200]
    assert (nobody.status, nobody.headers["www-authenticate"]) == (401, "Bearer")
    assert await shop.agent.runs.labels("c") == {"user": "u1"}


def file(url):
    return ai_sdk([{"type": "file", "mediaType": "image/png", "url": url}])


BAD = [
    (("/ag-ui", b"{"), 400, "not JSON"),
    (("/ag-ui", b'{"a": "\xff"}'), 400, "not JSON"),
    (("/ag-ui", b'{"a": NaN}'), 400, "NaN"),
    (("/ag-ui", b"[" * 200_000), 400, "nested"),
    (("/ag-ui", []), 400, "JSON object"),
    (("/ag-ui", b" " * (2**21 + 1)), 413, "2,097,152 bytes"),
    (ag_ui("x" * 2**20), 413, "1,048,576 bytes"),
    (ag_ui("hi", run_id=7), 400, "threadId"),
    (ag_ui("hi", run_id="a\nb"), 400, "printable"),
    (ai_sdk("hi", run_id="\ud800"), 400, "printable"),
    (ai_sdk("hi", run_id="x" * 201), 400, "200 characters"),
    (ag_ui("hi", id=None), 400, "message's id"),
    (ag_ui(" "), 400, "blank"),
    (ag_ui(), 400, "no message"),
    (ag_ui(7), 400, "content"),
    (ag_ui(before=["hi"]), 400, "messages"),
    (ag_ui([{"type": "image", "source": {"type": "file", "value": "f"}}]), 400, "part"),
    (ag_ui(resume=[{"interruptId": "q", "status": "done"}]), 400, "status"),
    (ag_ui(resume=[{"interruptId": "q", "status": "resolved"}]), 400, "an answer is"),
    (approval(ai_sdk, "q", "yes"), 400, "true or false"),
    (ai_sdk([{"type": "text", "text": 7}]), 400, "part"),
    (file("http://127.0.0.1:1/a,b.png"), 400, "data URL"),
    (file("data:image/png;base64,é"), 400, "base64"),
    (file("data:image/png;base64,"), 400, "empty"),
    (file("data:text/html,hi"), 400, "media type"),
    (("/runs/c/stop", {"mode": ["immediate"]}), 400, "after_tools"),
    (("/runs/c/stop", {"timeout": -1}), 400, "timeout"),
    (("/runs/c/stop", {"mod": "after_tools"}), 400, "'mod'"),
    (("/runs/c/steer", {"text": "hi"}), 400, "message's id"),
    (("/runs/c/steer", {"text": None}), 400, "text"),
    (("/runs/c/steer", {"text": "hi", "interrupt": "no"}), 400, "interrupt"),
    (("/runs/c/answer", {"answers": {}}), 400, "answers"),
    (("/runs/c/answer", {"answers": {"q": {"approved": True, "edit": {}}}}), 400, "editedArgs"),
    (("/runs/c/answer", {"answers": {"q": True}}), 409, "not open"),
    (("/runs/c/stop", None), 405, "Method"),
]


async def test_bad_input_gets_its_status_and_changes_nothing(shop):
    async with serving(shop, max_body=2**21) as client:
        await client(*ag_ui("pay", "m0"))
        before = await client.host.runs.result("c")
        question = before.questions[0].id
        unfit = ["text", {"approved": True, "editedArgs": {"amount": "much"}}]
        cases = [(("/runs/c/answer", {"answers": {question: a}}), 422, "still open") for a in unfit]
        for request, status, words in [*BAD, *cases]:
            response = await client(*request)
            assert (response.status, words in response.json()["error"]) == (status, True), words
        assert await client.host.runs.result("c") == before
        assert [each.run_id for each in await client.host.runs.list()] == ["c"]


@pytest.mark.parametrize("kind", ["", "text/plain", "text/plain; application/json"])
async def test_a_post_that_a_form_could_make_is_refused(shop, kind):
    async with serving(shop) as client:
        posts = [each for each in requests_about("c") if each[1] is not None]
        assert {(await client(*each, {"content-type": kind})).status for each in posts} == {415}
        good = await client(*posts[0], {"content-type": "Application/JSON; charset=utf-8"})
    assert good.status == 200


async def test_only_a_message_makes_a_run(shop):
    async with serving(shop) as client:
        requests = [*requests_about("c")[3:], approval(ag_ui, "q"), approval(ai_sdk, "q")]
        assert {(await client(*each)).status for each in requests} == {404}
        assert await client.host.runs.list() == []


async def test_a_bad_cursor(shop, send, path):
    async with serving(shop) as client:
        own = (await client(*send("hi"))).ids[-1]
        foreign = (await client(*send("hi", run_id="other"))).ids[-1]
        checkpoint = await client.host.runs.checkpoint("c")
        outdated = (await client(*send("more", "m2"))).ids[-1]

        async def status_with(cursor):
            return (await client(f"{path}/c/stream", headers={"last-event-id": cursor})).status

        assert await status_with(own) == 200
        for cursor in (foreign, own[:-1], f"9{own}", "é", "1.0.1.x.00000000"):
            assert await status_with(cursor) == 400, cursor
        await client.host.runs.restore(checkpoint, rewind=True)
        assert await status_with(outdated) == 400


async def test_a_length_that_a_client_makes_up_costs_no_memory(shop):
    async with serving(shop) as client:
        boundaries, child_steps, _, cursor, _ = (await client(*ag_ui("hi"))).ids[-1].split(".")
        made_up = f"{boundaries}.{child_steps}.{60_000_000}.{cursor}"
        headers = {"last-event-id": f"{made_up}.{zlib.crc32(made_up.encode()):08x}"}
        tracemalloc.start()
        try:
            response = await client("/ag-ui/c/stream", headers=headers)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert (response.text, ending(response), peak < 2**20) == ("", "completed", True)


async def test_a_store_that_fails(send, caplog):
    shop = Shop(store := Failing())
    async with serving(shop) as client, client.open(*send("slow g")) as stream:
        await stream.until("One, ")
        store.is_down = True
        responses = [await client(*each) for each in requests_about("c")]
        shop.gates["g"].open()
        await stream.read()
        store.is_down = False
        assert (await client.host.wait("c")).text == "One, two."
    assert ({each.status for each in responses}, ending(stream)) == ({503}, "error")
    assert not any(SECRET.encode() in each.body for each in (*responses, stream))
    assert SECRET in caplog.text


async def test_a_damaged_run(shop, monkeypatch):
    def decode(*given):
        raise sp.DamagedData(SECRET)

    async with serving(shop) as client:
        await client(*ag_ui("hi"))
        monkeypatch.setattr("safepoint._journal.codec.decode", decode)
        response = await client("/ag-ui/c/stream")
    assert (response.status, response.json()) == (500, {"error": "the server cannot read this run"})


async def test_the_error_of_a_tools_validator_is_not_sent(shop):
    def check(amount):
        if amount != 5:
            raise ConnectionError(SECRET)
        return amount

    @sp.tool(needs_approval=True)
    def pay(amount: Annotated[int, AfterValidator(check)]): ...

    shop.agent = sp.Agent(ScriptedModel([call("pay", amount=5)]), tools=[pay])
    async with serving(shop) as client:
        await client(*ag_ui("hi"))
        (question,) = (await client.host.runs.result("c")).questions
        edit = {"approved": True, "editedArgs": {"amount": 6}}
        response = await client(*approval(ag_ui, question.id, edit))
    assert (response.status, SECRET.encode() in response.body) == (422, False)


async def test_an_error_in_authorize_goes_to_the_server_and_not_to_the_client(shop):
    def authorize(request, run_id):
        raise KeyError(SECRET)

    async def server(*given):
        with pytest.raises(KeyError):
            await client.app(*given)

    async with serving(shop, authorize=authorize) as client:
        response = await Client(server, client.host)(*ag_ui("hi"))
        assert await client.host.runs.list() == []
    assert (response.status, response.json()) == (500, {"error": "the server failed"})


async def test_another_agents_run_is_out_of_reach():
    other = Shop(store := sp.MemoryStore(), name="other")
    async with serving(other) as theirs, serving(Shop(store)) as client:
        await theirs(*ag_ui("pay"))
        responses = [await client(*each) for each in requests_about("c")]
    assert {(each.status, each.json()["error"]) for each in responses} == {
        (409, "this run is another agent's")
    }


@pytest.mark.parametrize("missing", ["starlette.applications", "sse_starlette"])
def test_without_the_extra_the_import_names_it(missing, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("safepoint.adapters.web")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(sp.MissingExtra, match=r"safepoint\[web\]"):
        importlib.import_module("safepoint.adapters.web")


async def test_bad_arguments(shop):
    with pytest.raises(TypeError, match="serve"):
        chat_app(shop.agent, authorize=lambda request, run_id: True)
    async with shop.agent.serve() as host:
        for options in ({}, {"authorize": True}, {"authorize": max, "labels": {"user": "u"}}):
            with pytest.raises(TypeError, match=r"authorize|labels"):
                chat_app(host, **options)
        for name in ("max_body", "keep_alive"):
            with pytest.raises(ValueError, match=name):
                chat_app(host, authorize=max, **{name: 0})
