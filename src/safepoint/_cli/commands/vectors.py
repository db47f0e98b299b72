"""`safepoint vectors`: replay vector files on the machines, or write new ones."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from safepoint._cli.inputs import read_file
from safepoint._cli.terminal import FAILED, json_option, print_json
from safepoint._errors import Refused
from safepoint._text import visible

if TYPE_CHECKING:
    from safepoint._verify.vectors.checking import Difference

_MAX_FILE_BYTES = 32 << 20  # a file is parsed whole before any case is played


@click.group()
def vectors() -> None:
    """Check or generate language-neutral test vectors."""


@vectors.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@json_option
def check(files: tuple[str, ...], as_json: bool) -> None:
    """Replay each FILE (- is standard input), and exit 1 if any case differs."""
    from safepoint._verify.vectors.checking import check_case
    from safepoint._verify.vectors.reading import read_cases

    results = [(file, [check_case(c) for c in read_cases(file, _read(file))]) for file in files]
    counts = [
        {"file": file, "cases": len(found), "matched": found.count(None)} for file, found in results
    ]
    differences = [difference for _, found in results for difference in found if difference]
    total = sum(len(found) for _, found in results)
    matched = total - len(differences)
    if as_json:
        listed = [difference._asdict() for difference in differences]
        print_json({"cases": total, "matched": matched, "files": counts, "differences": listed})
    else:
        for difference in differences:
            click.echo(visible(_describe(difference)))
        for count in counts if len(counts) > 1 else ():
            click.echo(visible("{file}: {matched} of {cases}".format(**count)))
        click.echo(f"{matched} of {total} cases match")
    if differences:
        raise click.exceptions.Exit(FAILED)


@vectors.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default="vectors")
@json_option
def generate(folder: Path, as_json: bool) -> None:
    """Write vectors that take every transition of every machine, and some for whole runs.

    They go to MACHINE.chart.jsonl, loop.manager.jsonl, engine.jsonl and fold.jsonl in FOLDER, in
    place of any such files. The default is ./vectors.
    """
    from safepoint._verify.vectors import generating

    written = []
    for name, text in generating.generate().items():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text.encode())
        except OSError as error:
            raise Refused(
                f"cannot write {folder / name}: {error.strerror}. Name another folder"
            ) from None
        written.append({"file": str(folder / name), "cases": text.count("\n")})
    if as_json:
        print_json({"files": written})
    else:
        for entry in written:
            click.echo(visible("{file}: {cases} cases".format(**entry)))


def _read(file: str) -> bytes:
    return read_file(file, limit=_MAX_FILE_BYTES, advice="Name a vector file, and split a long one")


def _describe(difference: "Difference") -> str:
    file, line, step, event, field, expected, got = difference
    return (
        f"{file}, line {line}, step {step}: {json.dumps(event)}\n"
        f"  {field}: expected {expected}, got {got}"
    )
