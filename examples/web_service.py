"""A web service in which Stop and a dropped connection both end in a run that can be resumed.

Run it with `python examples/web_service.py [PORT]`. It needs starlette and uvicorn, and no key.

    curl -N 127.0.0.1:8000/runs/r1 -d "Refund order 7."    # Ctrl-C drops the connection
    curl -X POST 127.0.0.1:8000/runs/r1/stop
    curl 127.0.0.1:8000/runs/r1
    curl -N -X POST 127.0.0.1:8000/runs/r1/resume          # a body is a new prompt

It has no authentication: whoever knows a run's id controls that run.
"""

import json
import sys
from contextlib import suppress
from functools import partial

import anyio
import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

import safepoint as sp
from safepoint.testing import ScriptedModel, call

SAFE_POINTS = sp.Mode.AFTER_MODEL | sp.Mode.AFTER_TOOLS


async def lines(run):
    async for event in run:
        match event:
            case sp.TextDelta():
                yield json.dumps({"text": event.text}) + "\n"
            case sp.ToolStarted():
                yield json.dumps({"tool": event.call.name}) + "\n"
            case sp.RunEnded():
                yield json.dumps({"status": event.status}) + "\n"


def create_app(agent, *, patience=5.0):
    """`patience` is the seconds that a stop waits for a safe point before it interrupts."""

    def streaming(run):
        # The block goes around the response and not inside `lines`: a generator that the server
        # abandons is closed only when it is collected, and its run would go on until then.
        async def respond(scope, receive, send):
            async with run:
                response = StreamingResponse(lines(run), media_type="application/x-ndjson")
                with suppress(ClientDisconnect):
                    await response(scope, receive, send)
                # The run has ended, and this does nothing, or else the client has gone.
                run.cancel(SAFE_POINTS, timeout=patience, recursive=True)

        return respond

    async def prompt_of(request):
        return (await request.body()).decode(errors="replace").strip() or None

    async def start(request):
        if (prompt := await prompt_of(request)) is None:
            return JSONResponse({"error": "send the prompt as the request's body"}, 400)
        return streaming(agent.start(prompt, run_id=request.path_params["id"]))

    async def resume(request):
        return streaming(agent.resume(request.path_params["id"], await prompt_of(request)))

    async def stop(request):
        # This goes through the store, so it may reach any of the service's processes.
        outcome = await agent.runs.cancel(request.path_params["id"], SAFE_POINTS, timeout=patience)
        return JSONResponse({"outcome": outcome})

    async def show(request):
        result = await agent.runs.result(request.path_params["id"])
        return JSONResponse({"status": result.status, "text": result.text})

    async def refuse(request, error):
        code = 404 if isinstance(error, sp.UnknownRun) else 409
        return JSONResponse({"error": str(error)}, code)

    routes = [
        Route("/runs/{id}", start, methods=["POST"]),
        Route("/runs/{id}", show),
        Route("/runs/{id}/resume", resume, methods=["POST"]),
        Route("/runs/{id}/stop", stop, methods=["POST"]),
    ]
    return Starlette(routes=routes, exception_handlers={sp.Refused: refuse})


def demo_agent(store, *, delay=3.0):
    async def refund(order: str) -> str:
        """Refund an order."""
        await anyio.sleep(delay)
        return f"Order {order} is refunded."

    def reply(request):
        if request.messages[-1].role == "tool":
            return [partial(anyio.sleep, delay), request.messages[-1].text]
        return ["One moment. ", call("refund", order="7")]

    return sp.Agent(ScriptedModel(reply), tools=[refund], store=store)


if __name__ == "__main__":
    app = create_app(demo_agent(sp.SqliteStore("runs.db")))
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8000)
