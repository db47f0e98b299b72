"""The one way by which the command line, adapters and the simulator get behind the public API."""

import copy
from dataclasses import replace
from typing import Any

from safepoint._api.agent import Agent
from safepoint._api.host import Host
from safepoint._api.run import Run
from safepoint._api.runs import Runs
from safepoint._driver.definition import Definition
from safepoint._driver.driver import Driver
from safepoint.stores import Store


def definition_of(agent: Agent) -> Definition:
    return agent._definition


def with_definition(agent: Agent, **fields: Any) -> Agent:
    """A copy of the agent, with other values for some fields of its definition."""
    other = copy.copy(agent)
    other._definition = replace(agent._definition, **fields)
    return other


def driver_of(run: Run) -> Driver:
    """Its `opening` may be replaced until the run is entered."""
    return run._driver


def name_of(host: Host) -> str:
    """That under which its agent's runs are served."""
    return host._sweeper.name


def store_of(runs: Runs) -> Store:
    return runs._store
