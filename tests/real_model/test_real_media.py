"""Files on a real server that has no vision."""

import pytest

import safepoint as sp

pytestmark = [pytest.mark.anyio, pytest.mark.service, pytest.mark.slow]

IMAGE = sp.Media(b"\x89PNG\r\n\x1a\n", "image/png")
PDF = sp.Media(b"%PDF-1.7", "application/pdf")


@pytest.fixture
def model(connect, protocol, monkeypatch):
    """Keeps the body of each of its requests in `bodies`."""
    model = connect(protocol, limit=4)
    model.bodies, post = [], model._post

    def record(client, options, body):
        model.bodies.append(body)
        return post(client, options, body)

    monkeypatch.setattr(model, "_post", record)
    return model


async def test_an_image_that_it_cannot_take_becomes_a_note(model):
    agent = sp.Agent(model, retry=sp.Retry(attempts=1))
    assert (await agent.run(["What is this?", IMAGE], run_id="r")).text
    assert (await agent.resume("r", ["And this?", IMAGE])).text
    assert [body.count(b"left out") for body in model.bodies] == [0, 1, 2]


async def test_a_run_goes_on_after_a_result_with_files(model, protocol):
    history = [
        sp.Message("user", [sp.Text("Look.")]),
        sp.Message("assistant", [sp.ToolCall("x", "look", "{}")]),
        sp.Message("tool", [sp.ToolResult("x", "look", "Seen.", media=(IMAGE, PDF))]),
    ]
    agent = sp.Agent(model, retry=sp.Retry(attempts=1))
    assert (await agent.run("What did you see?", history=history)).status == "completed"
    # Over Messages it drops a result's files and says nothing, so there is no refusal to act on.
    assert model.bodies[-1].count(b"left out") == (0 if protocol == "messages" else 2)
