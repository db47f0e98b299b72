"""Drives a run for `run` and `resume`: shows it, takes signals and typing, and reports its end."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import replace
from typing import TextIO

import anyio

from safepoint._api.agent import Agent
from safepoint._api.results import Result, result_of
from safepoint._api.run import Run
from safepoint._cli import keyboard, options
from safepoint._cli.agent_options import DEFAULT_STOP_TIMEOUT, Recipe, add_tools, resume_command
from safepoint._cli.render import errors, reports
from safepoint._cli.render.screen import Screen
from safepoint._cli.render.transcript import Transcript
from safepoint._cli.secrets import HIDDEN, Keys, without_passwords
from safepoint._cli.signals import Stopper, exit_soon
from safepoint._cli.terminal import CANCELLED, EXIT_CODES, FAILED
from safepoint._errors import Refused
from safepoint._eventloop import current_loop
from safepoint._messages import Model
from safepoint.machines.lifecycle import Status

_LONGEST_ERROR = 600


@contextmanager
def reserved_stdout(as_json: bool) -> Iterator[TextIO]:
    """For JSON, standard output to ourselves: what a tool prints goes to standard error."""
    if not (as_json and sys.stdout and sys.stderr) or sys.stdout is not sys.__stdout__:
        yield sys.stdout
        return
    with open(os.dup(1), "w", encoding="ascii") as ours:
        os.dup2(2, 1)
        yield ours


def store_words() -> list[str]:
    location = options.named_store()
    if location is None:
        return []
    public = without_passwords(location) if "://" in location else location
    if public != location and location == os.environ.get("SAFEPOINT_STORE"):
        return []
    return ["--store", public]


class _LogLines(logging.Handler):
    """A library's warning as one safe line, where Python would print a traceback."""

    def __init__(self, screen: Screen) -> None:
        super().__init__(logging.WARNING)
        self._screen = screen

    def emit(self, record: logging.LogRecord) -> None:
        words = without_passwords(f"{record.name}: {record.getMessage()}")
        self._screen.line((self._screen.brief(words), "dim"))


class Session:
    def __init__(self, recipe: Recipe, keys: Keys, stdout: TextIO, as_json: bool) -> None:
        self._recipe = recipe
        self._keys = keys
        self._as_json = as_json
        self._out, self._aside = Screen(stdout, keys), Screen(sys.stderr, keys)
        self._aside.follow(self._out)
        is_interactive = keyboard.is_terminal() and not as_json
        self._keyboard = keyboard.Keyboard(self._aside) if is_interactive else None
        timeout = DEFAULT_STOP_TIMEOUT if recipe.stop_timeout is None else recipe.stop_timeout
        self._stopper = Stopper(timeout, self._say_stopping, self._last_words)
        self._out.on_closed = self._stopper.output_closed
        self._store_words = store_words()
        self._store_is_masked = self._store_words[1:] not in ([], [options.named_store()])
        self._run: Run | None = None  # the last one that opened
        self._has_reported = False
        self._unsent: dict[str, str | bool] = {}

    async def drive(self, agent: Agent, model: Model | None, first: Run) -> int:
        """Run to the end, and return the exit code."""
        logging.lastResort = _LogLines(self._aside)
        async with AsyncExitStack() as stack:
            await self._connect(agent, stack)
            stack.enter_context(self._stopper.listening())
            result, error = await self._activate(first)
            while error is None and (answers := await self._ask(result)) is not None:
                try:
                    run = agent.resume(result.run_id, answers=answers, model=model)
                    result, error = await self._activate(run)
                except Exception as refusal:  # another process has taken the run meanwhile
                    error = refusal
            self._report(result, error)
        code = FAILED if error is not None else EXIT_CODES[result.status]
        if code in (CANCELLED, FAILED):
            exit_soon(code)
        self._out.check()
        return code

    async def _connect(self, agent: Agent, stack: AsyncExitStack) -> None:
        for model in agent._models:
            if hasattr(model, "aclose"):
                stack.push_async_callback(model.aclose)
        for server in self._recipe.mcp:
            from safepoint.adapters.mcp import mcp_tools

            tools = await stack.enter_async_context(mcp_tools(server))
            try:
                add_tools(agent, tools)
            except ValueError as error:
                raise Refused(f"with the MCP server's, {error}") from None

    async def _activate(self, run: Run) -> tuple[Result, BaseException | None]:
        """Raises only if the run could not be opened, and is then as it was."""
        run._activation.asked.note = {"options": self._recipe.words(self._keys)}
        with self._stopper.guarding(run):
            async with run:
                if self._run is None:
                    self._greet(run)
                self._run = run
                if self._recipe.supervised:
                    with suppress(Exception):  # the run is over, or fails with the same error
                        await run.grant()
                await self._watch(run)
                try:
                    return await run.wait(), None
                except (Exception, SystemExit, KeyboardInterrupt) as error:
                    return _failed(run), error

    async def _watch(self, run: Run) -> None:
        if self._as_json:
            return
        async with anyio.create_task_group() as group:
            if self._keyboard is not None:
                group.start_soon(self._keyboard.steer, run)
            async for _ in Transcript(self._out, self._aside).events(run):
                pass
            group.cancel_scope.cancel()

    async def _ask(self, result: Result) -> dict[str, str | bool] | None:
        """The person's answers, or None if the run is to stay as it is."""
        waits = result.suspension is not None and result.suspension.reason == "question"
        if self._keyboard is None or not waits:
            return None
        answers: dict[str, str | bool] = {}
        loop = current_loop()
        with anyio.CancelScope() as scope:
            self._stopper.on_request = lambda: loop.call_soon(scope.cancel)
            if not self._stopper.requests and await self._keyboard.ask(result.questions, answers):
                return answers
        # Those who leave halfway keep what they have answered: it goes into the printed command.
        self._unsent = answers
        return None

    def _greet(self, run: Run) -> None:
        if not self._as_json:
            parts = [f"Run {run.run_id}", str(run._activation.ledger.root.model)]
            if self._keyboard is not None:
                parts.append("type a line to steer, Ctrl-C to stop")
            self._aside.line((f" {self._aside.mark('dot')} ".join(parts), "dim"))

    def _say_stopping(self, notice: str) -> None:
        if self._aside.is_terminal and self._aside.cursor.speaker is None:
            self._aside.write("\n")  # past the echoed ^C
        self._aside.line((notice, "yellow"))

    def _last_words(self) -> None:
        if self._run is not None and not self._has_reported:
            self._say_stopping("Exiting.")
            cause = "exited before the run had stopped; a call in flight has an unknown outcome"
            self._report(_failed(self._run), Refused(cause))

    def _report(self, result: Result, error: BaseException | None) -> None:
        self._has_reported = True
        aside = self._aside
        problem = None
        if error is not None:
            problem = " ".join(self._keys.hide(errors.explain(error)).split())[:_LONGEST_ERROR]
            aside.line((f"safepoint: {problem}", "red"))
        words = [*self._recipe.words(self._keys), *self._store_words, *self._unsent_words()]
        if self._as_json:
            command = resume_command(result.run_id, words)
            document = reports.result_json(result) | {"error": problem, "resume": command}
            self._out.write(json.dumps(self._keys.hide_in(document)) + "\n")
            return
        if error is None:
            status = result.status.value
            aside.line(
                (f"{status.capitalize()}{reports.ending(result)}", reports.status_style(status)),
                (f" ({reports.tokens(result.usage)})", "dim"),
            )
        if result.loop is not None:
            aside.line((reports.loop_progress(result.loop), "magenta"))
        for question in result.questions:
            if question.id not in self._unsent:
                reports.show_question(aside, question)
        aside.line((self._invitation(result, words), "dim"))
        aside.line("  ", (resume_command(result.run_id, words, aside.encoding), "bold"))

    def _unsent_words(self) -> Iterator[str]:
        for question_id, answer in self._unsent.items():
            if isinstance(answer, str):
                yield from ("--answer", f"{question_id}={answer}")
            else:
                yield from ("--approve" if answer else "--deny", question_id)

    def _invitation(self, result: Result, words: list[str]) -> str:
        needs = []
        if result.status is Status.COMPLETED:
            needs.append("add a prompt")
        elif result.questions:
            needs.append("add the answers")
        elif result.suspension is not None and result.suspension.hook in ("Budget", "MaxCalls"):
            needs.append("raise the cap")
        if any(HIDDEN in word for word in words):
            needs.append(f"put the secrets back for {HIDDEN}")
        elif self._store_is_masked:
            needs.append("set PGPASSWORD")
        return f"To go on, {', '.join(needs)} and run:" if needs else "To go on, run:"


def _failed(run: Run) -> Result:
    result = result_of(run._activation.ledger, run.run_id)
    return replace(result, status=Status.FAILED, cancel=None, suspension=None)
