"""Splits a docstring into a description and a note for each parameter."""

import re

_SECTION = re.compile(r"^(?:Args|Arguments|Parameters)(?::|\n-{3,})[ \t]*\n", re.MULTILINE)
_SPHINX = re.compile(r"^:param (?:[^:\n]* )?(\w+): *(.*(?:\n[ \t]+.*)*)\n?", re.MULTILINE)
_ENTRY = re.compile(r"(\w+)(?: *\(.*?\))? *(?::(.*))?")


def split_docstring(docstring: str, names: set[str]) -> tuple[str, dict[str, str]]:
    """The description, and each parameter's note in Google, NumPy or Sphinx style."""
    notes = dict(_SPHINX.findall(docstring))
    description = _SPHINX.sub("", docstring)
    if section := _SECTION.search(description):
        lines = description[section.end() :].splitlines()
        is_numpy = "---" in section[0]
        margin = _indent(lines[0]) if lines else 0
        current = None
        while lines:
            line = lines[0]
            if line.strip() and _indent(line) <= margin:
                entry = _ENTRY.fullmatch(line.strip())
                if _indent(line) < margin or entry is None or (is_numpy and entry[1] not in names):
                    break
                current = entry[1]
                notes[current] = "" if is_numpy else entry[2] or ""
            elif current is not None:
                notes[current] += line + " "
            del lines[0]
        description = description[: section.start()] + "\n".join(lines)
    return description.strip(), {name: " ".join(note.split()) for name, note in notes.items()}


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
