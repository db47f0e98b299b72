"""Writes the commands that a run prints when it ends: `resume`, and `signal` for a wait."""

import os
import shlex
from collections.abc import Sequence

from safepoint._cli.options import named_store
from safepoint._cli.passwords import without_passwords


def resume_command(run_id: str, options: Sequence[str], encoding: str = "utf-8") -> str:
    """The command as one line, quoted so that a shell reads back the same arguments."""
    return _command("resume", [run_id], options, encoding)


def signal_command(run_id: str, name: str, encoding: str) -> str:
    return _command("signal", [run_id, name], store_arguments(), encoding)


def _command(name: str, operands: Sequence[str], options: Sequence[str], encoding: str) -> str:
    has_dash = any(operand.startswith("-") for operand in operands)
    words = [*options, "--", *operands] if has_dash else [*operands, *options]
    return " ".join(["safepoint", name, *(_quote(word, encoding) for word in words)])


def _quote(word: str, encoding: str) -> str:
    if word.isprintable() and word.encode(encoding, "replace").decode(encoding) == word:
        return shlex.quote(word)
    try:
        data = os.fsencode(word)
    except UnicodeError:
        data = word.encode("utf-8", "surrogatepass")
    plain = set(range(32, 127)) - set(b"'\\")
    return "$'" + "".join(chr(b) if b in plain else f"\\x{b:02x}" for b in data) + "'"


def store_arguments() -> list[str]:
    """The --store option, if the command needs one, without its password."""
    location = named_store()
    if location is None:
        return []
    public = without_passwords(location) if "://" in location else location
    if public != location and location == os.environ.get("SAFEPOINT_STORE"):
        return []
    return ["--store", public]
