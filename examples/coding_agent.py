"""A coding agent for the current folder, on any OpenAI-compatible server. It needs openai.

    python coding_agent.py "Fix the failing test." --model NAME --url http://127.0.0.1:8080/v1

Stop it in any way, even with `kill -9`. Without a task it goes on where it was, and repeats no
command or edit unasked. A hosted model needs OPENAI_API_KEY. The commands run in no sandbox.
"""

import argparse
import logging
import os
import shutil
import signal
from contextlib import aclosing, closing, suppress
from pathlib import Path
from subprocess import DEVNULL, STDOUT

import anyio
from anyio.streams.text import TextReceiveStream

import safepoint as sp
from safepoint.adapters.openai import OpenAIChat

STORE = Path(".safepoint/runs.db")


@sp.tool(sequential=True)
async def shell(command: str):
    """Run a shell command, and give its output. Background jobs end with it."""
    process = await anyio.open_process(
        command, stdin=DEVNULL, stderr=STDOUT, start_new_session=True
    )
    async with process:
        try:
            async for text in TextReceiveStream(process.stdout, errors="replace"):
                yield text
            yield f"[exit status {await process.wait()}]"
        finally:  # a timeout or a stop cancels this function, and the whole group must end
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@sp.tool(read_only=True, timeout=30)
def read(path: str) -> str:
    """Give the text of a file."""
    return Path(path).read_text(errors="replace")


@sp.tool(sequential=True, timeout=30)
def edit(path: str, old: str, new: str) -> str:
    """Replace the one occurrence of `old` in a file. With an empty `old`, make a new file."""
    file = Path(path).resolve()
    text = file.read_bytes().decode() if file.exists() else ""
    if text.count(old) != 1:
        raise ValueError(f"`old` occurs {text.count(old)} times in {path}, and must occur once")
    draft = file.with_name(f".{file.name}.draft")  # so that a crash leaves no half of a file
    draft.write_bytes(text.replace(old, new).encode())
    if file.exists():
        shutil.copymode(file, draft)
    draft.replace(file)
    return "Edited."


def stay_in_the_project(call: sp.PendingCall):
    if call.name == "shell":
        return None
    with suppress(ValueError):  # it is no path, or it leads elsewhere
        path = Path(os.path.realpath(call.arguments["path"])).relative_to(Path.cwd())
        if not path.is_relative_to(STORE.parent):
            return None
    return sp.Deny("That file is no part of this project.")


def make_agent(model, store, options):
    return sp.Agent(
        model,
        instructions="You are a careful programmer. Read before you edit, and test afterwards.",
        tools=[shell.with_options(timeout=options.timeout, needs_approval=options.ask), read, edit],
        before_call=[stay_in_the_project],
        retry=sp.Retry(attempts=10, backoff=0.25),
        max_result=options.window // 2,  # in characters, so about an eighth of the window
        compact=sp.Summarize(at_tokens=options.window * 3 // 4, keep=8),
        max_rounds=1000,
        store=store,
    )


def show(event):
    match event:
        case sp.TextDelta():
            print(event.text, end="", flush=True)
        case sp.ToolStarted():
            print(f"\n> {event.call.name} {event.call.arguments:.200}", flush=True)
        case sp.ToolFinished() if event.result.outcome != "ok":
            print(f"  {event.result.text:.300}", flush=True)
        case sp.ReplyDiscarded():
            print(f"\n[trying again: {event.reason}]", flush=True)


async def work(store, options, task=None, answers=None):
    async with aclosing(OpenAIChat(options.model, base_url=options.url)) as model:
        agent = make_agent(model, store, options)
        if task and options.run not in [each.run_id for each in await agent.runs.list()]:
            run = agent.start(task, run_id=options.run)
        else:
            run = agent.resume(options.run, task, answers=answers)
        async with run:
            async for event in run:
                show(event)
            return await run.wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", nargs="?", help="leave it out to go on")
    parser.add_argument("--model", required=True)
    parser.add_argument("--url", required=True, help="the server's base URL")
    parser.add_argument("--run", default="coding", help="the conversation's name")
    parser.add_argument("--window", type=int, default=32_000, help="the model's, in tokens")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for a command")
    parser.add_argument("--yes", dest="ask", action="store_false", help="run commands unasked")
    options = parser.parse_args()
    logging.basicConfig(level=logging.ERROR)  # a tool's failure is shown without its traceback
    with closing(sp.SqliteStore(STORE)) as store:
        result = anyio.run(work, store, options, options.task)
        while result.questions:
            answers = {q.id: input(f"\n{q.question} [y/N] ") == "y" for q in result.questions}
            result = anyio.run(work, store, options, None, answers)
        print(f"\n[{result.status}]")


if __name__ == "__main__":
    try:
        main()
    except (KeyboardInterrupt, EOFError, sp.SafepointError) as error:
        raise SystemExit(f"\n[stopped] {error}") from None
