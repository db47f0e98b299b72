"""`safepoint demo`."""

import signal
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import anyio
import click

from safepoint._cli.keys import Keys
from safepoint._cli.terminal import FAILED, json_option, print_json


@click.command()
@json_option
def demo(as_json: bool) -> None:
    """Stop a run in three ways and resume it, with no key or server.

    The effects are counted from real files, and a wrong count exits 1.
    """
    from safepoint._cli.demo.scenes import Demo
    from safepoint._cli.render.screen import Screen

    signal.signal(signal.SIGTERM, _interrupt)  # so that the folder is removed then too
    screen = Screen(None if as_json else sys.stdout, Keys.of_this_process())
    with tempfile.TemporaryDirectory(prefix="safepoint-demo-") as folder:
        player = Demo(screen, Path(folder), is_shown=not as_json)
        anyio.run(player.play)
    ok = all(outcome.ok for outcome in player.outcomes)
    if as_json:
        scenes = [asdict(outcome) | {"ok": outcome.ok} for outcome in player.outcomes]
        print_json({"ok": ok, "model": "scripted", "scenes": scenes})
    if not ok:
        raise click.exceptions.Exit(FAILED)


def _interrupt(*_: object) -> None:
    signal.raise_signal(signal.SIGINT)
