"""Reads what a command is given: files, standard input, prompts and answers."""

import codecs
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

from safepoint._checks import check_text
from safepoint._errors import Refused

MAX_PROMPT_BYTES = 64 << 20


def read_file(file: str, *, limit: int, advice: str) -> bytes:
    """The bytes of a file, or of standard input for "-". The limit stops an endless one."""
    name = file_name(file)
    if file == "-" and sys.stdin is None:
        raise Refused(f"cannot read {name}: it is closed. {advice}")
    try:
        with click.open_file(file, "rb") as stream:
            data: bytes = stream.read(limit + 1)
    except OSError as error:
        raise Refused(f"cannot read {name}: {error.strerror}. {advice}") from None
    if len(data) > limit:
        raise Refused(f"{name} is larger than {limit >> 20} MiB. {advice}")
    return data


def file_name(file: str) -> str:
    return "standard input" if file == "-" else file


def read_prompt(argument: str) -> str:
    """The prompt that an argument gives: itself, or for "-" the text on standard input."""
    if argument == "-":
        data = read_file("-", limit=MAX_PROMPT_BYTES, advice="Pipe in the prompt's text")
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        try:
            argument = data.decode("utf-16" if is_wide else "utf-8-sig")
            if "\0" in argument:
                raise UnicodeError
        except UnicodeError:
            raise Refused("standard input is not UTF-8 text; convert it, with iconv say") from None
        argument = argument.replace("\r\n", "\n").replace("\r", "\n").strip("\n")
    with as_bad_input():
        return check_text("the prompt", argument)


def read_answers(
    texts: Sequence[str], approved: Sequence[str], denied: Sequence[str]
) -> dict[str, str | bool]:
    """The answers that --answer, --approve and --deny give, by question id."""
    pairs: list[tuple[str, str | bool]] = [(question_id, True) for question_id in approved]
    pairs += [(question_id, False) for question_id in denied]
    for given in texts:
        question_id, equals, text = given.partition("=")
        if not equals:
            raise Refused(f"--answer takes ID=TEXT, with the question's id first, not {given!r}")
        pairs.append((question_id, text))
    answers: dict[str, str | bool] = {}
    for question_id, answer in pairs:
        if answers.setdefault(question_id, answer) != answer:
            raise Refused(f"question {question_id!r} is given two different answers; give one")
    return answers


@contextmanager
def as_bad_input() -> Iterator[None]:
    """Turn the ValueError with which the library rejects an argument into a refusal."""
    try:
        yield
    except ValueError as error:
        raise Refused(str(error)) from None
