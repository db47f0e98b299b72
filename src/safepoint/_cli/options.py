"""The options that several commands share: the store, and an agent from the user's code."""

import copy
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
from click.core import ParameterSource

from safepoint._errors import Refused, SafepointError
from safepoint._runtime.agent import Agent
from safepoint.stores import MemoryStore, Store
from safepoint.stores._open import open_store

DEFAULT_STORE = ".safepoint/runs.db"
_LOCATION = "safepoint.store"


def _open(ctx: click.Context, param: click.Parameter, location: str) -> Store:
    if not location.strip():
        raise click.BadParameter("it is empty; give a file path or postgresql://...")
    ctx.meta[_LOCATION] = location
    store = open_store(location)
    ctx.call_on_close(store.close)
    return store


store_option = click.option(
    "--store",
    metavar="PATH_OR_URL",
    envvar="SAFEPOINT_STORE",
    default=DEFAULT_STORE,
    callback=_open,
    help=f"A SQLite file or a postgresql:// URL. Default: $SAFEPOINT_STORE, else {DEFAULT_STORE}.",
)


def named_store() -> str | None:
    """What --store or $SAFEPOINT_STORE says, if either is given. It may hold a password."""
    ctx = click.get_current_context()
    is_default = ctx.get_parameter_source("store") is ParameterSource.DEFAULT
    return None if is_default else str(ctx.meta[_LOCATION])


def require_store(store: Store) -> None:
    """For a command that only reads: a mistyped path is an error, not an empty store."""
    path = getattr(store, "_path", None)
    if path is not None and not os.path.lexists(path):
        raise Refused(
            f"there is no store at {path}. Name one with --store, or start with `safepoint run`"
        )


def load_agent(target: str, store: Store | None = None) -> Agent:
    """The agent that MODULE:NAME or FILE.py:NAME names.

    Pass the command's `store` to get a copy of the agent that uses it. The agent keeps a durable
    store of its own, unless --store or $SAFEPOINT_STORE names another.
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
    if store is None:
        return agent
    agent = copy.copy(agent)
    if named_store() is None and not isinstance(agent._store, MemoryStore):
        click.get_current_context().call_on_close(agent._store.close)
    else:
        agent._store, agent._store_is_implicit = store, False
    return agent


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
        raise Refused(f"cannot load {source}: {cause}{_place(error)}") from None


def describe(error: BaseException) -> str:
    """An exception's kind and message."""
    if isinstance(error, SystemExit):
        return f"it called sys.exit({error.code!r})"
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def _place(error: BaseException) -> str:
    """The innermost line of the user's own code. A SyntaxError names its own."""
    ours = str(Path(__file__).parent.parent)
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(("<", ours, sys.prefix, sys.base_prefix)):
            return f" ({os.path.basename(frame.filename)}, line {frame.lineno})"
    return ""
