"""The driver's side of spec/conformance.md. It adds no dependency to the runtime under test."""

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, TextIO
from urllib.parse import urlsplit

Status = Literal["completed", "cancelled", "suspended", "failed", "refused"]


class Driver:
    """Translates the harness's commands into calls on a runtime.

    Subclass it, describe the runtime in the class attributes, write `activate`, and call `main`.
    A process makes one instance for each run, so keep a run's state on `self`.

    Attributes:
        runtime: The runtime's name.
        version: Its version.
        features: What it can do, such as "cancel" and "resume".
        promises: The choices to which it wants to be held.
        apis: Which of "chat", "responses" and "messages" it can speak. `api` names one of them.
        not_run: Phrases by which it tells the model that a call had no effect.
        outcome_unknown: Phrases by which it tells the model that a call may have taken effect.
        run_id: The run's id.
        store: A directory that all processes share for this run.
        depth: How many levels of sub-agents the agent needs.
        api: The API to use, or None if that is left to the driver.
        model_url: The model's base URL, which differs in each activation.
        tools_url: Where `call_tool` posts, for a tool that cannot await it.
        is_new: Whether this activation starts the run.
        answers: Whether a person approves each call, by its `mark`.
    """

    runtime: ClassVar[str]
    version: ClassVar[str] = ""
    features: ClassVar[Sequence[str]] = ()
    promises: ClassVar[Sequence[str]] = ()
    apis: ClassVar[Sequence[str]] = ()
    not_run: ClassVar[Sequence[str]] = ()
    outcome_unknown: ClassVar[Sequence[str]] = ()

    run_id: str
    store: Path
    depth: int
    api: str | None
    model_url: str
    tools_url: str
    is_new: bool
    answers: dict[str, bool]

    __out: ClassVar[TextIO]
    __activation: str
    __task: asyncio.Task[None]

    async def activate(self, prompt: str | None) -> Status:
        """Run the agent until it stops, and say how it ended. With no prompt, go on where it was.

        An exception is reported as "failed", and asyncio's cancellation as "cancelled".
        """
        raise NotImplementedError("a driver must have `activate`")

    async def cancel(self, after: Sequence[str], timeout: float | None) -> None:
        """Ask for a stop at the first of these safe points, "model" and "tools", or else at once.

        Return without waiting for the stop. By default this cancels the task of `activate`.
        """
        if after:
            raise NotImplementedError("a stop at a safe point needs a `cancel` of the driver's own")
        self.__task.cancel()

    async def steer(self, text: str) -> None:
        """Give the running agent a user message, and return once the runtime has accepted it."""
        raise NotImplementedError("the feature steer needs the method `steer`")

    async def follow_up(self, text: str) -> None:
        """Like `steer`, for a message that is to wait until the agent has answered."""
        raise NotImplementedError("the feature follow-up needs the method `follow_up`")

    async def close(self) -> None:
        """The run is over for good. Free what was kept for it."""

    async def call_tool(self, name: str, mark: str, key: str | None = None) -> str:
        """Be the body of `charge`, `upsert` or `payout`. `key` is the runtime's idempotency key.

        Raises:
            OSError: The tool failed, and may have taken effect.
        """
        url = urlsplit(f"{self.tools_url}/{name}")
        body = json.dumps({"mark": mark, "key": key})
        reader, writer = await asyncio.open_connection(url.hostname, url.port)
        with contextlib.closing(writer):
            # In HTTP/1.0 the response is all that comes before the connection closes.
            request = f"POST {url.path} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}"
            writer.write(request.encode())
            head, _, text = (await reader.read()).decode().partition("\r\n\r\n")
        if head.split()[1:2] != ["200"]:
            raise OSError(text or "the connection closed")
        return text

    def output(self, text: str) -> None:
        """Pass on a piece of the root agent's text, or one of its tool results."""
        Driver.__say("output", activation=self.__activation, text=text)

    @classmethod
    def main(cls) -> None:
        """Serve commands until stdin closes. Whatever else is printed goes to stderr."""
        with os.fdopen(os.dup(1), "w") as Driver.__out:
            os.dup2(2, 1)
            asyncio.run(cls.__serve())

    @classmethod
    async def __serve(cls) -> None:
        # Read on the event loop: a thread that waits for stdin would hold up the exit on an error.
        commands = asyncio.StreamReader()
        await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(commands), sys.stdin
        )
        runs: dict[str, Driver] = {}
        activations: dict[str, Driver] = {}
        async for line in commands:
            command = json.loads(line)
            match command["type"]:
                case "init":
                    Driver.__say("ready", **cls.__describe())
                case "start" | "resume":
                    if command["run"] not in runs:
                        runs[command["run"]] = cls()
                    activations[command["activation"]] = runs[command["run"]]
                    Driver.__begin(runs[command["run"]], command)
                case "cancel":
                    await activations[command["activation"]].cancel(
                        command["after"], command["timeout"]
                    )
                case "steer":
                    await activations[command["activation"]].steer(command["text"])
                case "follow-up":
                    await activations[command["activation"]].follow_up(command["text"])
                case "close" if over := runs.pop(command["run"], None):
                    activations = {name: d for name, d in activations.items() if d is not over}
                    await over.close()
            if "id" in command:
                Driver.__say("ok", id=command["id"])

    @classmethod
    def __describe(cls) -> dict[str, Any]:
        lists = ("features", "promises", "apis", "not_run", "outcome_unknown")
        about = {"protocol": 1, "runtime": cls.runtime, "version": cls.version, "close": True}
        return about | {name: getattr(cls, name) for name in lists}

    def __begin(self, command: dict[str, Any]) -> None:
        self.__activation = command["activation"]
        self.run_id, self.store = command["run"], Path(command["store"])
        self.depth, self.api = command["depth"], command["api"]
        self.model_url, self.tools_url = command["model_url"], command["tools_url"]
        self.is_new, self.answers = command["type"] == "start", command["answers"]
        self.__task = asyncio.create_task(self.__activate(command))

    async def __activate(self, command: dict[str, Any]) -> None:
        error = None
        try:
            status = await self.activate(command["prompt"])
        except asyncio.CancelledError:
            status = "cancelled"
        except Exception as failure:
            status, error = "failed", repr(failure)
        Driver.__say("ended", activation=command["activation"], status=status, error=error)

    @staticmethod
    def __say(type: str, **fields: Any) -> None:
        # One write, so that lines from two threads do not mix.
        Driver.__out.write(json.dumps({"type": type, **fields}, default=list) + "\n")
        Driver.__out.flush()
