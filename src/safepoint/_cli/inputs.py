"""Reads what a command is given: files, standard input, prompts and answers."""

import codecs
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from safepoint._checks import check_text
from safepoint._errors import Refused
from safepoint._tools.policies import Deny, Edit, text_of

MAX_PROMPT_BYTES = 64 << 20

Answer = str | bool | Deny | Edit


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


def read_json(text: str, what: str) -> Any:
    try:
        return json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise Refused(
            f"{what} is not valid JSON ({cause}); text and keys need double quotes"
        ) from None


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"JSON has no {name}")


def read_edit(text: str) -> Edit:
    arguments = read_json(text, "the edit")
    if not isinstance(arguments, dict):
        raise Refused('an edit is a JSON object of all the arguments, such as {"amount": 5}')
    with as_bad_input():
        text_of(arguments)
    return Edit(arguments)


def read_answers(
    texts: Sequence[str], approved: Sequence[str], denied: Sequence[str], edits: Sequence[str]
) -> dict[str, Answer]:
    """The answers that --answer, --approve, --deny and --edit give, by question id."""
    pairs: list[tuple[str, Answer]] = [(question_id, True) for question_id in approved]
    for given in denied:
        question_id, _, reason = given.partition("=")
        pairs.append((question_id, Deny(reason) if reason.strip() else False))
    pairs += [_split("--answer takes ID=TEXT", given) for given in texts]
    for given in edits:
        question_id, text = _split("--edit takes ID=JSON", given)
        pairs.append((question_id, read_edit(text)))
    answers: dict[str, Answer] = {}
    for question_id, answer in pairs:
        if answers.setdefault(question_id, answer) != answer:
            raise Refused(f"question {question_id!r} is given two different answers; give one")
    return answers


def _split(usage: str, given: str) -> tuple[str, str]:
    question_id, equals, text = given.partition("=")
    if not equals:
        raise Refused(f"{usage}, with the question's id first, not {given!r}")
    return question_id, text


def answer_option(question_id: str, answer: Answer) -> tuple[str, str]:
    """The option that `read_answers` reads as this answer."""
    match answer:
        case bool():
            return "--approve" if answer else "--deny", question_id
        case Deny():
            return "--deny", f"{question_id}={answer.reason}"
        case Edit():
            return "--edit", f"{question_id}={text_of(answer.arguments)}"
    return "--answer", f"{question_id}={answer}"


@contextmanager
def as_bad_input() -> Iterator[None]:
    """Turn the ValueError with which the library rejects an argument into a refusal."""
    try:
        yield
    except ValueError as error:
        raise Refused(str(error)) from None
