"""The command line. A command's module is imported only when it is used."""

import importlib
import io
import sys

import click

from safepoint._cli.terminal import BAD_INPUT, CANCELLED, FAILED, complain
from safepoint._errors import MissingExtra, Refused, SafepointError

# Each command, with the module of commands/ that defines it under that name.
_COMMANDS = {
    "demo": "demo",
    "run": "run",
    "resume": "run",
    "cancel": "control",
    "steer": "control",
    "signal": "signal",
    "loop": "loop",
    "runs": "runs",
    "show": "show",
    "checkpoint": "checkpoint",
    "delete": "delete",
    "prune": "delete",
    "worker": "temporal",
    "submit": "temporal",
    "verify": "verify",
    "vectors": "vectors",
    "conform": "conform",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.commands.{_COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="safepoint")
def cli() -> None:
    """Stop, steer and resume LLM agents without losing or repeating work.

    Exit codes: 0 done, 1 failed, 2 bad usage or input, 3 suspended, 130 cancelled.
    """


def main() -> None:
    """Run a command, and turn each expected error into one line and an exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal may not be UTF-8
    try:
        code = cli.main(prog_name="safepoint", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        code = BAD_INPUT
    except click.ClickException as error:
        complain(error.format_message())
        code = error.exit_code
    except click.Abort:
        code = CANCELLED
    except SafepointError as error:
        complain(str(error))
        code = BAD_INPUT if isinstance(error, Refused | MissingExtra) else FAILED
    except OSError as error:
        complain(str(error))
        code = FAILED
    sys.exit(code)
