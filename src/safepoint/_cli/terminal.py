"""What every command shares: exit codes, `--json`, and the printing of errors and JSON."""

import json
from typing import Any

import click

from safepoint._text import visible

FAILED, BAD_INPUT, SUSPENDED, CANCELLED = 1, 2, 3, 130
EXIT_CODES = {"completed": 0, "suspended": SUSPENDED, "cancelled": CANCELLED}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")


def complain(message: str) -> None:
    """Print an error as one line."""
    click.echo(f"safepoint: {visible(' '.join(message.split()))}", err=True)


def print_json(document: Any) -> None:
    click.echo(json.dumps(document))
