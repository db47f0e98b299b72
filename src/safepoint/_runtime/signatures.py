"""Derives a tool's description and argument schema from a function's hints and docstring."""

import inspect
import re
import typing
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import ConfigDict, Field, ValidationError, create_model
from pydantic.errors import PydanticUserError
from pydantic.json_schema import GenerateJsonSchema

from safepoint._runtime import codec
from safepoint._runtime.context import ToolContext

_SECTION = re.compile(r"^(?:Args|Arguments|Parameters)(?::|\n-{3,})[ \t]*\n", re.MULTILINE)
_SPHINX = re.compile(r"^:param (?:[^:\n]* )?(\w+): *(.*(?:\n[ \t]+.*)*)\n?", re.MULTILINE)
_ENTRY = re.compile(r"(\w+)(?: *\(.*?\))? *(?::(.*))?")


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Signature:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        parameters = _parameters(function, name)
        self.description, notes = split_docstring(inspect.getdoc(function) or "", set(parameters))
        self.context: str | None = None  # the parameter that takes the ToolContext
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        for parameter in parameters.values():
            hint = Any if parameter.annotation is parameter.empty else parameter.annotation
            if ToolContext in (hint, *typing.get_args(hint)) or (parameter.name, hint) == (
                "ctx",
                Any,
            ):
                self.context = parameter.name
                continue
            # Fields are numbered, for pydantic reserves names such as `schema` and `_id`.
            self._names[field := f"f{len(fields)}"] = parameter.name
            note = {"description": notes[parameter.name]} if parameter.name in notes else {}
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[field] = (Annotated[hint, Field(alias=parameter.name, **note)], default)  # type: ignore[call-overload]
        try:
            self._model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
            self.schema = self._model.model_json_schema(schema_generator=_Untitled)
        except PydanticUserError as error:
            reason = str(error).partition(". ")[0].partition("\n")[0]
            raise TypeError(
                f"tool {name} has a parameter that JSON cannot give: {reason}"
            ) from error
        del self.schema["title"]

    def bind(self, arguments: str) -> dict[str, Any]:
        validator = self._model.__pydantic_validator__
        try:
            try:
                values = validator.validate_json(arguments).__dict__
            except ValidationError as error:
                if error.errors()[0]["type"] not in ("json_invalid", "string_unicode"):
                    raise
                # Its parser refuses lone surrogates.
                values = validator.validate_python(codec.parse_object(arguments)).__dict__
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:10])
            raise ValueError("; ".join(faults)) from None
        return {name: values[field] for field, name in self._names.items()}


def _parameters(function: Callable[..., Any], name: str) -> dict[str, inspect.Parameter]:
    try:
        parameters = dict(inspect.signature(function, eval_str=True).parameters)
    except NameError as error:
        raise TypeError(f"tool {name} has a type hint that cannot be resolved: {error}") from error
    for parameter in parameters.values():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"tool {name} must take its arguments by name, unlike {parameter}")
    return parameters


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
