"""`safepoint run` and `safepoint resume`."""

import math
import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import anyio
import click

from safepoint._api.agent import Agent
from safepoint._api.run import Run
from safepoint._cli import internals
from safepoint._cli.agent_options import DEFAULT_STOP_TIMEOUT, PROVIDERS, AgentOptions
from safepoint._cli.inputs import as_bad_input, read_answers, read_prompt
from safepoint._cli.keys import Keys
from safepoint._cli.options import Command, answer_options, require_store, store_option
from safepoint._cli.resume_command import resume_command, store_arguments
from safepoint._cli.terminal import json_option
from safepoint._errors import Refused, RunExists
from safepoint._journal.codec import records_in
from safepoint._messages import Model
from safepoint.stores import Store

_COUNT = {"type": click.IntRange(min=1), "metavar": "N"}
_OPTIONS: dict[str, dict[str, Any]] = {
    "--model": {
        "metavar": "PROVIDER:NAME",
        "help": "openai:NAME (also for compatible servers), openai-responses:NAME or "
        "anthropic:NAME. The key comes from $OPENAI_API_KEY or $ANTHROPIC_API_KEY.",
    },
    "--base-url": {"metavar": "URL", "help": "The model's server: http://localhost:8080/v1, say."},
    "--setting": {
        "metavar": "NAME=VALUE",
        "multiple": True,
        "help": "Goes into each request, such as temperature=0. VALUE is JSON or text. Repeatable.",
    },
    "--tools": {
        "metavar": "FILE.py",
        "multiple": True,
        "help": "Offer the @safepoint.tool functions of this file. Repeatable.",
    },
    "--mcp": {
        "metavar": "URL_OR_COMMAND",
        "multiple": True,
        "help": "Offer the tools of this MCP server. Repeatable.",
    },
    "--agent": {"metavar": "MODULE:NAME", "help": "An agent from your code; or FILE.py:NAME."},
    "--instructions": {"metavar": "TEXT", "help": "The system prompt. The run keeps it."},
    "--iterations": {
        "type": click.IntRange(1, 100),
        "metavar": "N",
        "help": "Make PROMPT the objective of a loop of N iterations.",
    },
    "--supervised": {"is_flag": True, "help": "Let `safepoint loop` update and stop the loop."},
    "--max-cost": {"metavar": "AMOUNT", "help": "Suspend once the whole run has cost this much."},
    "--price": {
        "metavar": "[MODEL=]IN/OUT",
        "multiple": True,
        "help": "For --max-cost: the price of a million tokens, such as 0.25/2. Repeatable.",
    },
    "--max-tokens": _COUNT | {"help": "Suspend once the whole run has used N tokens."},
    "--max-calls": _COUNT | {"help": "Suspend once the whole run has made N model calls."},
    "--max-rounds": _COUNT | {"help": "Suspend after N model calls from now. Default: 200."},
    "--attempts": _COUNT
    | {"help": "Make a model call that fails up to N times in all; 1 never retries. Default: 3."},
    "--stop-timeout": {
        "type": click.FloatRange(min=0),
        "metavar": "SECONDS",
        "help": f"How long Ctrl-C waits for a safe point. Default: {DEFAULT_STOP_TIMEOUT:g}.",
    },
}


def _shared_options(command: Command) -> Command:
    command = store_option(json_option(command))
    for flag, details in reversed(_OPTIONS.items()):
        command = click.option(flag, **details)(command)
    return command


@click.command()
@click.argument("prompt")
@click.option("--run-id", metavar="ID", help="A new id for the run. Default: a random one.")
@_shared_options
def run(
    prompt: str,
    run_id: str | None,
    instructions: str | None,
    iterations: int | None,
    store: Store,
    as_json: bool,
    **given: Any,
) -> None:
    """Run an agent on PROMPT (- reads it from standard input).

    The first Ctrl-C stops at the next safe point, the second at once, and the third exits. On a
    terminal, a typed line steers the run, and questions are asked in place.
    """
    options = _agent_options(given)
    if options.model is None and options.agent is None:
        raise Refused("give --model, such as openai:gpt-5-mini, or --agent MODULE:NAME")
    prompt = read_prompt(prompt)

    async def start(agent: Agent, model: Model | None) -> Run:
        _check_loop(options, iterations is not None or internals.has_loop(agent))
        agent = internals.copy_with(agent, instructions=instructions)
        return agent.start(prompt, run_id=run_id, iterations=iterations)

    try:
        _drive(options, store, as_json, start)
    except RunExists:
        raise RunExists(
            f"run {run_id!r} exists already; give another --run-id, or use `safepoint resume`"
        ) from None


@click.command()
@click.argument("run_id", metavar="ID")
@click.argument("prompt", required=False)
@answer_options
@_shared_options
def resume(
    run_id: str,
    prompt: str | None,
    answer: Sequence[str],
    approve: Sequence[str],
    deny: Sequence[str],
    edit: Sequence[str],
    instructions: str | None,
    iterations: int | None,
    store: Store,
    as_json: bool,
    **given: Any,
) -> None:
    """Go on with run ID, and do nothing again that has finished.

    Give the options again, for a store never chooses what code runs or where a key goes. Without
    them, this shows the last ones. A PROMPT closes the open calls instead of running them.
    """
    options = _agent_options(given)
    answers = read_answers(answer, approve, deny, edit)
    prompt = None if prompt is None else read_prompt(prompt)
    if options.agent is None:  # an agent may bring its own store
        _check_resume(options, run_id, anyio.run(_read_last_command, store, run_id))

    async def go_on(agent: Agent, model: Model | None) -> Run:
        needs_a_loop = options.supervised and iterations is None and not internals.has_loop(agent)
        if options.agent is not None or needs_a_loop:
            last = await _read_last_command(internals.store_of(agent), run_id)
            if options.agent is not None:
                _check_resume(options, run_id, last)
            if needs_a_loop:
                _check_loop(options, last.has_loop)
        return agent.resume(
            run_id,
            prompt,
            answers=answers,
            model=model,
            instructions=instructions,
            iterations=iterations,
        )

    _drive(options, store, as_json, go_on)


def _drive(
    options: AgentOptions,
    store: Store,
    as_json: bool,
    make_run: Callable[[Agent, Model | None], Awaitable[Run]],
) -> None:
    from safepoint._cli.foreground import Foreground, reserved_stdout
    from safepoint._cli.render.errors import for_command_line

    with reserved_stdout(as_json) as stdout:
        try:
            with as_bad_input():
                agent, model = options.build(store)
            foreground = Foreground(options, agent, model, stdout, as_json)
            code = anyio.run(foreground.drive, make_run)
        except Refused as error:
            error.args = (Keys.of_this_process().mask(for_command_line(str(error))),)
            raise
    raise click.exceptions.Exit(code)


def _agent_options(given: dict[str, Any]) -> AgentOptions:
    options = AgentOptions(**{name: given[name] for name in AgentOptions.__annotations__})
    if options.stop_timeout is not None and not math.isfinite(options.stop_timeout):
        raise Refused("--stop-timeout takes a finite number of seconds")
    return options


def _check_loop(options: AgentOptions, has_loop: bool) -> None:
    if options.supervised and not has_loop:
        raise Refused("--supervised needs a loop; give --iterations too")


@dataclass
class _LastCommand:
    """The options with which a run last ran. They are only shown and compared, never used."""

    arguments: list[str] = field(default_factory=list)
    has_loop: bool = False

    def value(self, flag: str) -> str | None:
        return dict(pairwise(self.arguments)).get(flag)


async def _read_last_command(store: Store, run_id: str) -> _LastCommand:
    require_store(store)
    last = _LastCommand()
    for record in records_in((await store.read(run_id)).entries, run_id):
        match record:
            case {"k": "begin", "note": {"options": [*arguments]}}:
                last.arguments = list(map(str, arguments))
            case {"k": "loop"}:
                last.has_loop = True
    return last


def _check_resume(options: AgentOptions, run_id: str, last: _LastCommand) -> None:
    """Refuse a resume that lacks a model, and warn of other options that it has dropped."""
    last_ran = f"It last ran as: {resume_command(run_id, [*last.arguments, *store_arguments()])}"
    if options.model is None and options.agent is None:
        hint = last_ran if last.arguments else "It was started from Python, so name its agent"
        raise Refused(f"resuming run {run_id!r} needs --model or --agent. {hint}")
    if options.model is not None and options.model == last.value("--model"):
        variable = f"{PROVIDERS.get(options.model.partition(':')[0])}_BASE_URL"
        if last.value("--base-url") and not (options.base_url or os.environ.get(variable)):
            # Without it, a conversation with a local server would go to the provider's own.
            raise Refused(f"resuming run {run_id!r} on this model needs --base-url. {last_ran}")
    flags = {flag for flag, _ in options.given()}
    watched = ("--agent", "--tools", "--mcp", "--max-cost", "--max-tokens", "--max-calls")
    if dropped := [flag for flag in watched if flag in last.arguments and flag not in flags]:
        click.echo(f"Resuming without {' and '.join(dropped)}, which this run had.", err=True)
