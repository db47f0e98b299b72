"""A chat page on loopback. Reload it, or `kill -9` this server and start it again: it goes on.

    pip install ".[web]"
    python examples/chat/server.py
    python examples/chat/server.py --model NAME --url http://127.0.0.1:8080/v1

The first is scripted. A real model needs the extra `openai`, and a hosted one OPENAI_API_KEY.
"""

import argparse
import json
import re
import socket
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path

import anyio
import uvicorn
from starlette.applications import Starlette
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import JSONResponse
from starlette.staticfiles import StaticFiles

import safepoint as sp
from safepoint.adapters.web import chat_app
from safepoint.testing import ScriptedModel, call


@sp.tool(read_only=True)
async def look_up_order(order: str) -> dict:
    """Give an order's item and its price in dollars."""
    await anyio.sleep(0.5)
    return {"order": order, "item": "kettle", "price": 40}


@sp.tool(needs_approval=True)
async def refund(order: str, amount: int) -> str:
    """Pay back this many dollars."""
    print(f"Paying back ${amount} for order {order}", flush=True)
    return f"Refunded ${amount} for order {order}."


def reply_to(last):
    """A text, and any calls that follow it."""
    if last.role == "tool":
        result = last.content[0]
        if result.outcome != "ok":
            return ["That did not go through, so I'll leave it there."]
        if result.name == "refund":
            return [f"Done. {result.text.splitlines()[-1]}"]
        order = json.loads(result.text)
        text = f"That is a {order['item']} for ${order['price']}. The refund needs your approval."
        return [text, call("refund", order=order["order"], amount=order["price"])]
    if found := re.search(r"refund\D*(\d+)", last.text, re.I):
        return ["I'll look that order up.", call("look_up_order", order=found[1])]
    if found := re.search(r"count\D*(\d{1,4})", last.text, re.I):
        return [" ".join(str(number + 1) for number in range(int(found[1])))]
    said = f"You said “{last.text:.200}”. "
    return [said + "I am a script, not a real model: ask me to count, or to refund an order."]


def scripted_reply(request):
    messages, written = [*request.messages], 0
    while messages[-1].synthetic or messages[-1].role == "assistant":  # a shutdown cut the reply
        message = messages.pop()
        written += 0 if message.synthetic else len(message.text)
    text, *calls = reply_to(messages[-1])
    words = re.findall(r"\S+\s*", text[written:])
    return [step for word in words for step in (partial(anyio.sleep, 0.04), word)] + calls


def make_app(agent, model_name):
    @asynccontextmanager
    async def lifespan(app):
        async with agent.serve(drain=1) as host:
            # Whoever can reach this port may use every chat. docs/web.md shows how to check users.
            app.mount("/chat", chat_app(host, authorize=lambda request, run_id: True))
            app.add_route("/model", lambda request: JSONResponse(model_name))
            app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
            yield

    app = Starlette(lifespan=lifespan)
    # Or else a web site could reach it, by pointing a name of its own at 127.0.0.1.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    return app


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one")
    parser.add_argument("--store", default=".safepoint/chat.db", help="the SQLite file")
    parser.add_argument("--model", help="a real model's name")
    parser.add_argument("--url", help="the base URL of its OpenAI-compatible server")
    options = parser.parse_args()
    if bool(options.model) != bool(options.url):
        parser.error("--model and --url go together")
    model = ScriptedModel(scripted_reply)
    if options.model:
        from safepoint.adapters.openai import OpenAIChat

        model = OpenAIChat(options.model, base_url=options.url)
    with (
        socket.create_server(("127.0.0.1", options.port)) as listener,
        closing(sp.SqliteStore(options.store)) as store,
    ):
        agent = sp.Agent(
            model,
            name="support",
            instructions="You help the customers of a shop. Look an order up before you refund it.",
            tools=[look_up_order, refund],
            retry=sp.Retry(attempts=3),
            store=store,
        )
        app = make_app(agent, options.model or "A scripted model, not a real one")
        print(f"Open http://127.0.0.1:{listener.getsockname()[1]}/", flush=True)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)
        uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    try:
        with suppress(KeyboardInterrupt):
            main()
    except (OSError, OverflowError, sp.SafepointError) as error:
        raise SystemExit(f"The server cannot start: {error}") from None
