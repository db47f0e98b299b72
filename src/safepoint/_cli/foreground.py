"""Drives a run for `run` and `resume`: shows it, takes signals and typing, and reports its end."""

import json
import logging
import os
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TextIO, cast

import anyio

from safepoint._api.agent import Agent
from safepoint._api.results import Result
from safepoint._api.run import Run
from safepoint._cli import internals, keyboard
from safepoint._cli.agent_options import DEFAULT_STOP_TIMEOUT, AgentOptions
from safepoint._cli.inputs import Answer, answer_option, as_bad_input
from safepoint._cli.keys import MASK, Keys, MaskingStore
from safepoint._cli.options import named_store
from safepoint._cli.passwords import without_passwords
from safepoint._cli.render import errors, reports, waits
from safepoint._cli.render.screen import Screen
from safepoint._cli.render.transcript import Transcript
from safepoint._cli.resume_command import resume_command, store_arguments
from safepoint._cli.signals import SignalHandler, exit_soon
from safepoint._cli.terminal import CANCELLED, EXIT_CODES, FAILED
from safepoint._errors import Refused
from safepoint._eventloop import current_loop
from safepoint._messages import Model
from safepoint.machines.lifecycle import Status
from safepoint.stores import Store

_LONGEST_ERROR = 600


@contextmanager
def reserved_stdout(as_json: bool) -> Iterator[TextIO]:
    """Standard output. With --json, whatever a tool prints goes to standard error instead."""
    if not (as_json and sys.stdout and sys.stderr) or sys.stdout is not sys.__stdout__:
        yield sys.stdout
        return
    with open(os.dup(1), "w", encoding="ascii") as reserved:
        os.dup2(2, 1)
        yield reserved


class _LogLines(logging.Handler):
    """Shows a library's warning as one safe line, where Python would print a traceback."""

    def __init__(self, screen: Screen) -> None:
        super().__init__(logging.WARNING)
        self._screen = screen

    def emit(self, record: logging.LogRecord) -> None:
        text = without_passwords(f"{record.name}: {record.getMessage()}")
        self._screen.line((self._screen.brief(text), "dim"))


class Foreground:
    """Runs an agent in this process, through as many activations as the person answers for."""

    def __init__(
        self,
        options: AgentOptions,
        agent: Agent,
        model: Model | None,
        stdout: TextIO,
        as_json: bool,
    ) -> None:
        self._options = options
        self._keys = keys = Keys.of_this_process()
        if keys.known:
            store = MaskingStore(internals.store_of(agent), keys)
            agent = internals.copy_with(agent, store=cast(Store, store))
        self._agent = agent
        self._model = model
        self._as_json = as_json
        self._out, self._err = Screen(stdout, keys), Screen(sys.stderr, keys)
        self._err.share_cursor(self._out)
        is_interactive = keyboard.is_terminal() and not as_json
        self._keyboard = keyboard.Keyboard(self._err) if is_interactive else None
        timeout = DEFAULT_STOP_TIMEOUT if options.stop_timeout is None else options.stop_timeout
        self._signals = SignalHandler(timeout, self._show_notice, self._report_forced_exit)
        self._out.on_closed = self._signals.output_closed
        self._store_arguments = store_arguments()
        self._store_is_masked = self._store_arguments[1:] not in ([], [named_store()])
        self._run: Run | None = None  # the last one that opened
        self._has_reported = False
        self._unsent: dict[str, tuple[str, str]] = {}  # answers as options, by question id

    async def drive(self, make_run: Callable[[Agent, Model | None], Awaitable[Run]]) -> int:
        """Run to the end, and return the exit code."""
        logging.lastResort = _LogLines(self._err)
        async with AsyncExitStack() as stack:
            agent, model = await self._connect(stack), self._model
            with as_bad_input():
                first = await make_run(agent, model)
            stack.enter_context(self._signals.listening())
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

    async def _connect(self, stack: AsyncExitStack) -> Agent:
        """The agent with its MCP tools. The stack closes their servers, and the models."""
        agent = self._agent
        for model in internals.models_of(agent):
            if hasattr(model, "aclose"):
                stack.push_async_callback(model.aclose)
        for server in self._options.mcp:
            from safepoint.adapters.mcp import mcp_tools

            tools = await stack.enter_async_context(mcp_tools(server))
            try:
                agent = internals.copy_with(agent, tools=tools)
            except ValueError as error:
                raise Refused(f"with the MCP server's, {error}") from None
        return agent

    async def _activate(self, run: Run) -> tuple[Result, BaseException | None]:
        """One activation's result and error. It raises only if the run could not be opened."""
        internals.save_options(run, self._options.arguments(self._keys))
        with self._signals.controlling(run):
            async with run:
                if self._run is None:
                    self._show_header(run)
                self._run = run
                if self._options.supervised:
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
            async for _ in Transcript(self._out, self._err).events(run):
                pass
            group.cancel_scope.cancel()

    async def _ask(self, result: Result) -> dict[str, Answer] | None:
        """The person's answers, or None if the run is to stay as it is."""
        has_questions = result.suspension is not None and result.suspension.reason == "question"
        if self._keyboard is None or self._run is None or not has_questions:
            return None
        answers: dict[str, Answer] = {}
        ask, check = self._keyboard.ask, partial(internals.problem_with_edit, self._run)
        loop = current_loop()
        with anyio.CancelScope() as scope:
            self._signals.on_request = lambda: loop.call_soon(scope.cancel)
            if not self._signals.requests and await ask(result.questions, answers, check):
                return answers
        # The answers so far go into the printed command. One that holds a key would be masked
        # there and reach its tool changed, so its question is shown as still open.
        for question_id, answer in answers.items():
            flag, value = answer_option(question_id, answer)
            if self._keys.mask(value) == value:
                self._unsent[question_id] = flag, value
        return None

    def _show_header(self, run: Run) -> None:
        if not self._as_json:
            parts = [f"Run {run.run_id}", internals.model_name(run)]
            if self._keyboard is not None:
                parts.append("type a line to steer, Ctrl-C to stop")
            self._err.line((f" {self._err.mark('dot')} ".join(parts), "dim"))

    def _show_notice(self, notice: str) -> None:
        if self._err.is_terminal and self._err.cursor.source is None:
            self._err.write("\n")  # past the echoed ^C
        self._err.line((notice, "yellow"))

    def _report_forced_exit(self) -> None:
        if self._run is not None and not self._has_reported:
            self._show_notice("Exiting.")
            cause = "exited before the run had stopped; a call in flight has an unknown outcome"
            self._report(_failed(self._run), Refused(cause))

    def _report(self, result: Result, error: BaseException | None) -> None:
        self._has_reported = True
        err = self._err
        problem = None
        if error is not None:
            problem = " ".join(self._keys.mask(errors.explain(error)).split())[:_LONGEST_ERROR]
            err.line((f"safepoint: {problem}", "red"))
        arguments = [
            *self._options.arguments(self._keys),
            *self._store_arguments,
            *(word for option in self._unsent.values() for word in option),
        ]
        if self._as_json:
            command = resume_command(result.run_id, arguments)
            document = reports.result_json(result) | {"error": problem, "resume": command}
            self._out.write(json.dumps(self._keys.mask_json(document)) + "\n")
            return
        if error is None:
            if reports.has_unstreamed_output(result):
                output = self._keys.mask_json(reports.output_json(result))
                self._out.write(json.dumps(output) + "\n")
            status = result.status.value
            err.line(
                (f"{status.capitalize()}{reports.ending(result)}", reports.status_style(status)),
                (f" ({reports.tokens(result.usage)})", "dim"),
            )
            if result.truncated:
                err.line((reports.TRUNCATED, "yellow"))
        if result.loop is not None:
            err.line((reports.loop_progress(result.loop), "magenta"))
        for question in result.questions:
            if question.id not in self._unsent:
                reports.show_question(err, question)
        for line in waits.lines(result, err.encoding):
            err.line((line, "yellow"))
        err.line((self._resume_hint(result, arguments), "dim"))
        err.line("  ", (resume_command(result.run_id, arguments, err.encoding), "bold"))

    def _resume_hint(self, result: Result, arguments: list[str]) -> str:
        needs = []
        if result.status is Status.COMPLETED:
            needs.append("add a prompt")
        elif result.questions:
            needs.append("add the answers")
        elif result.suspension is not None and result.suspension.reason == "wait":
            needs.append(waits.way_on(result))
        elif result.suspension is not None and result.suspension.hook in ("Budget", "MaxCalls"):
            needs.append("raise the cap")
        if any(MASK in argument for argument in arguments):
            needs.append(f"put the secrets back for {MASK}")
        elif self._store_is_masked:
            needs.append("set PGPASSWORD")
        return f"To go on, {', '.join(needs)} and run:" if needs else "To go on, run:"


def _failed(run: Run) -> Result:
    result = internals.result_so_far(run)
    return replace(result, status=Status.FAILED, cancel=None, suspension=None, wake_at=None)
