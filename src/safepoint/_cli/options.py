"""The options and arguments that several commands share."""

import math
import os
from collections.abc import Callable
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from safepoint._cli.keys import MaskingStore
from safepoint._errors import Refused
from safepoint.stores import SqliteStore, Store
from safepoint.stores._open import open_store

Command = TypeVar("Command", bound=Callable[..., Any])

DEFAULT_STORE = ".safepoint/runs.db"
_LOCATION = "safepoint.store"


def not_blank(ctx: click.Context, param: click.Parameter, value: Any) -> Any:
    """A callback for an option or argument that takes text."""
    for text in value if isinstance(value, tuple) else (value,):
        if text is not None and not text.strip():
            raise click.BadParameter("it is blank")
    return value


def not_nan(ctx: click.Context, param: click.Parameter, value: float | None) -> float | None:
    """A callback for an option that takes seconds. Click's ranges let "nan" through."""
    if value is not None and math.isnan(value):
        raise click.BadParameter("give a number of seconds")
    return value


run_argument = click.argument("run_id", metavar="ID", callback=not_blank)


def answer_options(command: Command) -> Command:
    for flag, metavar, meaning in (
        ("--edit", "ID=JSON", "Say yes to a call, with these arguments in place of all its own."),
        ("--deny", "ID[=REASON]", "Say no to one. The model is told the reason."),
        ("--approve", "ID", "Say yes to one."),
        ("--answer", "ID=TEXT", "Answer a question."),
    ):
        option = click.option(flag, metavar=metavar, multiple=True, help=f"{meaning} Repeatable.")
        command = option(command)
    return command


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
    """Refuse a SQLite file that does not exist, so that a typo does not read as an empty store."""
    if isinstance(store, MaskingStore):
        store = store.wrapped
    if isinstance(store, SqliteStore) and not os.path.lexists(store.path):
        raise Refused(
            f"there is no store at {store.path}. "
            "Name one with --store, or start with `safepoint run`"
        )
