"""Splits a docstring into a description and a note for each parameter."""

import re
import textwrap
from collections.abc import Iterable, Iterator

_TITLE = r"^(?:Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments)"


def split_docstring(docstring: str, names: Iterable[str]) -> tuple[str, dict[str, str]]:
    """The description, and each parameter's note in Google, NumPy or Sphinx style.

    The parser sees the parameters' sections alone. It would drop the text that follows them, and
    sections that it does not know, and the model must read a warning wherever it stands.
    """
    description, notes = docstring + "\n", {}
    for style, written, section in _sections(description, names):
        import docstring_parser  # it takes long to load, and many tools have no such section

        try:
            parsed = docstring_parser.parse(section, docstring_parser.DocstringStyle[style])
        except docstring_parser.ParseError:
            continue  # the model reads it as it was written
        description = description.replace(written, "", 1)
        for parameter in parsed.params:
            for name in parameter.arg_name.split(","):
                notes[name.strip()] = " ".join((parameter.description or "").split())
    return description.strip(), {name: note for name, note in notes.items() if note}


def _sections(docstring: str, names: Iterable[str]) -> Iterator[tuple[str, str, str]]:
    """Each section on parameters: its style, its text, and that text as the parser wants it."""
    name = "|".join(map(re.escape, names))
    entries = rf"((?:(?:[ \t].*|(?:{name})(?: *[:(,].*)?|)\n)+)"
    for found in re.finditer(rf"{_TITLE}:[ \t]*\n{entries}", docstring, re.MULTILINE):
        yield "GOOGLE", found[0], "\nArgs:\n" + textwrap.indent(textwrap.dedent(found[1]), "    ")
    for found in re.finditer(rf"{_TITLE}\n-{{3,}}[ \t]*\n{entries}", docstring, re.MULTILINE):
        yield "NUMPYDOC", found[0], "\nParameters\n----------\n" + textwrap.dedent(found[1])
    for found in re.finditer(r"^:(?:param|type) .*\n(?:[ \t].*\n)*", docstring, re.MULTILINE):
        yield "REST", found[0], "\n" + found[0]
