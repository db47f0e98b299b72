"""All that the command line needs of an `Agent` or a `Run` beyond their public methods."""

from collections.abc import Iterable, Sequence

from safepoint._api.agent import Agent
from safepoint._api.prompts import read_answers
from safepoint._api.reader import Reader
from safepoint._api.results import Result, result_of
from safepoint._api.run import Run
from safepoint._api.seam import definition_of, driver_of, with_definition
from safepoint._engine.inputs import Edited, Opening
from safepoint._errors import Refused
from safepoint._hooks import StopHook
from safepoint._messages import Model
from safepoint._options import Retry
from safepoint._tools.policies import Edit
from safepoint._tools.tool import Tool
from safepoint.stores import Store


def store_of(agent: Agent) -> Store:
    return definition_of(agent).store


def models_of(agent: Agent) -> Sequence[Model]:
    """The agent's models. New runs use the first, and the fallbacks come last."""
    return (*definition_of(agent).models, *definition_of(agent).fallbacks)


def retry_of(agent: Agent) -> Retry | None:
    return definition_of(agent).retry


def has_loop(agent: Agent) -> bool:
    return definition_of(agent).loop is not None


def copy_with(
    agent: Agent,
    *,
    store: Store | None = None,
    model: Model | None = None,
    tools: Iterable[Tool] = (),
    stop_hooks: Iterable[StopHook] = (),
    max_rounds: int | None = None,
    instructions: str | None = None,
    retry: Retry | None = None,
) -> Agent:
    """A copy of the agent. Tools and hooks add to its own, and the other options replace them."""
    own = definition_of(agent)
    if own.session is not None and instructions is not None:
        raise Refused("a protected agent takes no instructions: its loop has them")
    return with_definition(
        agent,
        store=own.store if store is None else store,
        store_is_implicit=own.store_is_implicit and store is None,
        models=own.models if model is None else (model, *own.models),
        tools=tuple(dict.fromkeys([*own.tools, *tools])),
        hooks=(*own.hooks, *stop_hooks),
        max_rounds=max_rounds or own.max_rounds,
        instructions=own.instructions if instructions is None else instructions or None,
        retry=retry or own.retry,
    )


def save_options(run: Run, arguments: list[str]) -> None:
    """Have the run's first write hold the command's options, for a later `resume` to show."""
    driver = driver_of(run)
    driver.opening = driver.opening._replace(note={"options": arguments})


def model_name(run: Run) -> str:
    return str(driver_of(run).ledger.state.root.model)


def result_so_far(run: Run) -> Result:
    """The result of a run that has failed, or has not stopped yet."""
    return result_of(driver_of(run).ledger, run.run_id)


def problem_with_edit(run: Run, question_id: str, edit: Edit) -> str | None:
    """What the tool's validator says of this answer to a question that the run has left open."""
    driver, opening = driver_of(run), Opening(answers=read_answers({question_id: edit}))
    checked = driver.setting.definition.with_edits_checked(opening, driver.ledger.state)
    answer = (checked.answers or {})[question_id]
    return answer.problem if isinstance(answer, Edited) else None


def reader_of(run: Run) -> Reader:
    """Of all its events. It also tells which reply or call the last text came from."""
    return Reader(driver_of(run).setting.feed, children=True)
