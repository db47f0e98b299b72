"""All that the command line needs of an `Agent` or a `Run` beyond their public methods."""

import copy
from collections.abc import Iterable, Sequence

from safepoint._api.agent import Agent, _toolbox
from safepoint._api.hooks import StopHook
from safepoint._api.results import Result, result_of
from safepoint._api.run import Run
from safepoint._driver.events import Event, Flow, Reader
from safepoint._messages import Model
from safepoint._tools.tool import Tool
from safepoint.stores import Store


def store_of(agent: Agent) -> Store:
    return agent._store


def models_of(agent: Agent) -> Sequence[Model]:
    """The agent's models. New runs use the first."""
    return agent._models


def has_loop(agent: Agent) -> bool:
    return agent._loop is not None


def copy_with(
    agent: Agent,
    *,
    store: Store | None = None,
    model: Model | None = None,
    tools: Iterable[Tool] = (),
    stop_hooks: Iterable[StopHook] = (),
    max_rounds: int | None = None,
    instructions: str | None = None,
) -> Agent:
    """A copy of the agent. Tools and hooks add to its own, and the other options replace them."""
    agent = copy.copy(agent)
    if store is not None:
        agent._store, agent._store_is_implicit = store, False
    if model is not None:
        agent._models = (model, *agent._models)
    added = [tool for tool in dict.fromkeys(tools) if tool not in agent._toolbox(False).offered]
    as_child, as_root = (_toolbox([*box.offered, *added]) for box in agent._toolboxes)
    agent._toolboxes = (as_child, as_root)
    agent._hooks = (*agent._hooks, *stop_hooks)
    agent._has_hooks |= bool(agent._hooks)
    agent._max_rounds = max_rounds or agent._max_rounds
    if instructions is not None:
        agent._instructions = instructions or None
    return agent


def save_options(run: Run, arguments: list[str]) -> None:
    """Have the run's first write hold the command's options, for a later `resume` to show."""
    run._activation.asked.note = {"options": arguments}


def model_name(run: Run) -> str:
    return str(run._activation.ledger.root.model)


def result_so_far(run: Run) -> Result:
    """The result of a run that has failed, or has not stopped yet."""
    return result_of(run._activation.ledger, run.run_id)


class EventReader(Reader):
    """Reads a run's events, and tells which reply or call the last text came from."""

    source: Flow

    def __init__(self, run: Run) -> None:
        super().__init__(run._opened().feed, children=True)

    def _take(self, flow: Flow) -> Event | None:
        self.source = flow
        return super()._take(flow)
