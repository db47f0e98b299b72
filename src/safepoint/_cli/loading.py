"""Imports the user's code: an agent, or a file of tools."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import click

from safepoint._api.agent import Agent
from safepoint._cli import internals
from safepoint._cli.options import named_store
from safepoint._cli.render.errors import describe
from safepoint._errors import Refused, SafepointError
from safepoint.stores import MemoryStore, Store


def load_agent(target: str, store: Store) -> Agent:
    """The agent that MODULE:NAME or FILE.py:NAME names.

    It uses `store`, unless it has a durable store of its own and neither --store
    nor $SAFEPOINT_STORE names another.
    """
    source, _, name = target.rpartition(":")
    if not source or not name.isidentifier():
        raise Refused(
            f"--agent takes MODULE:NAME or FILE.py:NAME, such as app:agent, not {target!r}"
        )
    module = load_file(source) if source.endswith(".py") else _load_module(source)
    agent = getattr(module, name, None)
    if not isinstance(agent, Agent):
        found = [key for key, value in vars(module).items() if isinstance(value, Agent)]
        hint = f"Its agents are: {', '.join(found)}" if found else "It must make a safepoint.Agent"
        raise Refused(f"{source} has no agent named {name!r}. {hint}")
    own_store = internals.store_of(agent)
    if named_store() is None and not isinstance(own_store, MemoryStore):
        click.get_current_context().call_on_close(own_store.close)
        return agent
    return internals.copy_with(agent, store=store)


def load_file(file: str) -> ModuleType:
    """Import a Python file. It can import its neighbours, and modules in the current folder."""
    path = Path(file).absolute()
    if not path.is_file():
        raise Refused(f"cannot load {file}: there is no such file. Name a Python file")
    _make_importable(Path.cwd(), path.parent)
    name = path.stem
    # A file called json.py must not take the place of the module of that name.
    while name in sys.modules or not name.isidentifier() or name in sys.stdlib_module_names:
        if getattr(sys.modules.get(name), "__file__", None) == str(path):
            return sys.modules[name]
        name = f"{name}_" if name.isidentifier() else "_loaded"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with loading(file):
        loader.exec_module(module)
    return module


def _load_module(name: str) -> ModuleType:
    _make_importable(Path.cwd())
    with loading(name):
        return importlib.import_module(name)


def _make_importable(*folders: Path) -> None:
    for folder in map(str, folders):
        if folder not in sys.path:
            sys.path.insert(0, folder)


@contextmanager
def loading(source: str) -> Iterator[None]:
    """Turn whatever the user's code raises into one line that says where."""
    try:
        yield
    except (Exception, SystemExit) as error:
        cause = str(error) if isinstance(error, SafepointError) else describe(error)
        raise Refused(f"cannot load {source}: {cause}{_location(error)}") from None


def _location(error: BaseException) -> str:
    """The innermost line of the user's own code. A SyntaxError names its own."""
    package = str(Path(__file__).parent.parent)
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(("<", package, sys.prefix, sys.base_prefix)):
            return f" ({os.path.basename(frame.filename)}, line {frame.lineno})"
    return ""
