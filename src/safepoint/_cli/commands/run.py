"""`safepoint run` and `safepoint resume`."""

import codecs
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import anyio
import click

from safepoint._api.agent import Agent
from safepoint._api.run import Run
from safepoint._checks import check_text
from safepoint._cli.agent_options import DEFAULT_STOP_TIMEOUT, PROVIDERS, Recipe, resume_command
from safepoint._cli.options import require_store, store_option
from safepoint._cli.secrets import Keys
from safepoint._cli.terminal import json_option
from safepoint._engine.ledger import records_in
from safepoint._errors import Refused, RunExists
from safepoint._messages import Model
from safepoint.stores import Store

Command = TypeVar("Command", bound=Callable[..., Any])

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
    "--stop-timeout": {
        "type": click.FloatRange(min=0),
        "metavar": "SECONDS",
        "help": f"How long Ctrl-C waits for a safe point. Default: {DEFAULT_STOP_TIMEOUT:g}.",
    },
}


def answer_options(command: Command) -> Command:
    for flag, metavar, words in (
        ("--deny", "ID", "Say no to one."),
        ("--approve", "ID", "Say yes to one."),
        ("--answer", "ID=TEXT", "Answer a question."),
    ):
        option = click.option(flag, metavar=metavar, multiple=True, help=f"{words} Repeatable.")
        command = option(command)
    return command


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
    recipe = _recipe(given)
    if recipe.model is None and recipe.agent is None:
        raise Refused("give --model, such as openai:gpt-5-mini, or --agent MODULE:NAME")
    prompt = read_prompt(prompt)

    def prepare(agent: Agent, model: Model | None) -> Run:
        _check_loop(recipe, iterations is not None or agent._loop is not None)
        if instructions is not None:
            agent._instructions = instructions or None
        return agent.start(prompt, run_id=run_id, iterations=iterations)

    try:
        _drive(recipe, store, as_json, prepare)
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
    recipe = _recipe(given)
    answers = read_answers(answer, approve, deny)
    prompt = None if prompt is None else read_prompt(prompt)
    if recipe.agent is None:  # an agent may bring its own store
        _compare(recipe, run_id, _Past(store, run_id))

    def prepare(agent: Agent, model: Model | None) -> Run:
        if recipe.agent is not None:
            _compare(recipe, run_id, _Past(agent._store, run_id))
        if recipe.supervised and iterations is None and agent._loop is None:
            _check_loop(recipe, _Past(agent._store, run_id).has_loop)
        return agent.resume(
            run_id,
            prompt,
            answers=answers,
            model=model,
            instructions=instructions,
            iterations=iterations,
        )

    _drive(recipe, store, as_json, prepare)


def _drive(
    recipe: Recipe, store: Store, as_json: bool, prepare: Callable[[Agent, Model | None], Run]
) -> None:
    from safepoint._cli.foreground import Session, reserved_stdout
    from safepoint._cli.render.errors import in_options

    keys = Keys()
    with reserved_stdout(as_json) as stdout:
        try:
            with _as_bad_input():
                agent, model = recipe.build(store, keys)
                first = prepare(agent, model)
            session = Session(recipe, keys, stdout, as_json)
            code = anyio.run(partial(session.drive, agent, model, first))
        except Refused as error:
            error.args = (keys.hide(in_options(str(error))),)
            raise
    raise click.exceptions.Exit(code)


@contextmanager
def _as_bad_input() -> Iterator[None]:
    """The library reports a bad argument as a ValueError."""
    try:
        yield
    except ValueError as error:
        raise Refused(str(error)) from None


def _recipe(given: dict[str, Any]) -> Recipe:
    recipe = Recipe(**{name: given[name] for name in Recipe.__annotations__})
    if recipe.stop_timeout is not None and not math.isfinite(recipe.stop_timeout):
        raise Refused("--stop-timeout takes a finite number of seconds")
    return recipe


def read_prompt(argument: str) -> str:
    if argument == "-":
        data = sys.stdin.buffer.read() if sys.stdin else b""
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        try:
            argument = data.decode("utf-16" if is_wide else "utf-8-sig")
            if "\0" in argument:
                raise UnicodeError
        except UnicodeError:
            raise Refused("standard input is not UTF-8 text; convert it, with iconv say") from None
        argument = argument.replace("\r\n", "\n").replace("\r", "\n").strip("\n")
    with _as_bad_input():
        return check_text("the prompt", argument)


def read_answers(
    texts: Sequence[str], approved: Sequence[str], denied: Sequence[str]
) -> dict[str, str | bool]:
    pairs: list[tuple[str, str | bool]] = [(one, True) for one in approved]
    pairs += [(one, False) for one in denied]
    for given in texts:
        question_id, equals, text = given.partition("=")
        if not equals:
            raise Refused(f"--answer takes ID=TEXT, with the question's id first, not {given!r}")
        pairs.append((question_id, text))
    answers: dict[str, str | bool] = {}
    for question_id, answer in pairs:
        if answers.setdefault(question_id, answer) != answer:
            raise Refused(f"question {question_id!r} is given two different answers; give one")
    return answers


def _check_loop(recipe: Recipe, has_loop: bool) -> None:
    if recipe.supervised and not has_loop:
        raise Refused("--supervised needs a loop; give --iterations too")


class _Past:
    """What the journal says of earlier commands. It is only ever shown, never obeyed."""

    def __init__(self, store: Store, run_id: str) -> None:
        require_store(store)
        self.words: list[str] = []
        self.has_loop = False
        for record in records_in(anyio.run(store.read, run_id).entries, run_id):
            match record:
                case {"k": "begin", "note": {"options": [*words]}}:
                    self.words = list(map(str, words))
                case {"k": "loop"}:
                    self.has_loop = True

    def value(self, flag: str) -> str | None:
        return dict(zip(self.words, self.words[1:], strict=False)).get(flag)


def _compare(recipe: Recipe, run_id: str, past: _Past) -> None:
    """Stop a resume that lacks what it needs, and point out whatever else it has dropped."""
    from safepoint._cli.foreground import store_words

    before = f"It last ran as: {resume_command(run_id, [*past.words, *store_words()])}"
    if recipe.model is None and recipe.agent is None:
        hint = before if past.words else "It was started from Python, so name its agent"
        raise Refused(f"resuming run {run_id!r} needs --model or --agent. {hint}")
    if recipe.model is not None and recipe.model == past.value("--model"):
        variable = f"{PROVIDERS.get(recipe.model.partition(':')[0])}_BASE_URL"
        if past.value("--base-url") and not (recipe.base_url or os.environ.get(variable)):
            # Without it, a conversation with a local server would go to the provider's own.
            raise Refused(f"resuming run {run_id!r} on this model needs --base-url. {before}")
    flags = {flag for flag, _ in recipe.given()}
    watched = ("--agent", "--tools", "--mcp", "--max-cost", "--max-tokens", "--max-calls")
    if dropped := [flag for flag in watched if flag in past.words and flag not in flags]:
        click.echo(f"Resuming without {' and '.join(dropped)}, which this run had.", err=True)
