"""Derives a tool's description and argument schema from a function's hints and docstring."""

import inspect
import typing
from collections.abc import Callable, Collection
from typing import Annotated, Any, NamedTuple

from pydantic_core import SchemaValidator, ValidationError, core_schema

from safepoint._journal import codec
from safepoint._tools.context import ToolContext
from safepoint._tools.docstrings import split_docstring
from safepoint._tools.fingerprints import only
from safepoint._tools.values import Defaults, Normalizer

_SCALARS: dict[Any, tuple[str, core_schema.CoreSchema]] = {
    str: ("string", core_schema.str_schema()),
    int: ("integer", core_schema.int_schema()),
    float: ("number", core_schema.float_schema()),
    bool: ("boolean", core_schema.bool_schema()),
}


class Argument(NamedTuple):
    name: str
    hint: Any
    default: Any  # an Ellipsis if there is none
    note: dict[str, str]  # empty, or its "description"

    def is_scalar(self) -> bool:
        is_plain = type(self.hint) is type and self.hint in _SCALARS
        return is_plain and (self.default is ... or type(self.default) in _SCALARS)


class Signature:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        parameters = _parameters(function, name)
        self.description, notes = split_docstring(inspect.getdoc(function) or "", set(parameters))
        self.context: str | None = None  # the parameter that takes the ToolContext
        arguments = []
        for key, parameter in parameters.items():
            hint = Any if parameter.annotation is parameter.empty else parameter.annotation
            if ToolContext in (hint, *typing.get_args(hint)) or (key, hint) == ("ctx", Any):
                self.context = key
                continue
            default = ... if parameter.default is parameter.empty else parameter.default
            note = {"description": notes[key]} if key in notes else {}
            arguments.append(Argument(key, hint, default, note))
        # Loading pydantic's model machinery would be a third of a first run's time.
        by_core = all(argument.is_scalar() for argument in arguments)
        self.schema, checks = _by_core(arguments) if by_core else by_model(arguments, name)
        self._checks, self._validator = checks, SchemaValidator(checks)
        self._fields = {f"f{number}": one.name for number, one in enumerate(arguments)}

    def comparable(self, arguments: str, identity: Collection[str] | None) -> Any:
        defaults = Defaults(self._checks)
        model = self._checks.get("schema", {})
        model = model.get("schema", model) if model.get("type") == "definitions" else model
        varying = defaults.varying(model["cls"].model_construct(), set()) if model else set()
        left_out = {self._fields[field] for field in varying}
        values = only(identity, self.bind(arguments))
        return Normalizer(defaults).normal({k: v for k, v in values.items() if k not in left_out})

    def bind(self, arguments: str) -> dict[str, Any]:
        try:
            try:
                values = self._validator.validate_json(arguments)
            except ValidationError as error:
                if error.errors()[0]["type"] not in ("json_invalid", "string_unicode"):
                    raise
                # Its parser refuses lone surrogates.
                values = self._validator.validate_python(codec.parse_object(arguments))
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:10])
            raise ValueError("; ".join(faults)) from None
        return typing.cast("dict[str, Any]", values)


def _by_core(arguments: list[Argument]) -> tuple[dict[str, Any], Any]:
    """What `by_model` gives for scalars, from pydantic's core alone."""
    properties, fields = {}, {}
    for name, hint, default, note in arguments:
        kind, checks = _SCALARS[hint]
        properties[name] = {**note, "type": kind}
        if default is not ...:
            properties[name]["default"] = default
            checks = core_schema.with_default_schema(checks, default=default)
        fields[name] = core_schema.typed_dict_field(checks, required=default is ...)
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    if required := [argument.name for argument in arguments if argument.default is ...]:
        schema["required"] = required
    return schema, core_schema.typed_dict_schema(fields, extra_behavior="forbid")


def by_model(arguments: list[Argument], tool: str) -> tuple[dict[str, Any], Any]:
    from pydantic import ConfigDict, Field, PydanticUserError, create_model
    from pydantic.json_schema import GenerateJsonSchema

    class Untitled(GenerateJsonSchema):
        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

    # Fields are numbered, for pydantic reserves names such as `schema` and `_id`.
    names = {f"f{number}": argument.name for number, argument in enumerate(arguments)}
    fields: dict[str, Any] = {
        field: (Annotated[hint, Field(alias=name, **note)], default)  # type: ignore[call-overload]
        for field, (name, hint, default, note) in zip(names, arguments, strict=True)
    }
    try:
        model = create_model(tool, __config__=ConfigDict(extra="forbid"), **fields)
        schema = model.model_json_schema(schema_generator=Untitled)
    except PydanticUserError as error:
        reason = str(error).partition(". ")[0].partition("\n")[0]
        raise TypeError(f"tool {tool} has a parameter that JSON cannot give: {reason}") from error
    del schema["title"]

    def by_name(checked: Any) -> dict[str, Any]:
        return {name: getattr(checked, field) for field, name in names.items()}

    checks = core_schema.no_info_after_validator_function(by_name, model.__pydantic_core_schema__)
    return schema, checks


def _parameters(function: Callable[..., Any], name: str) -> dict[str, inspect.Parameter]:
    try:
        parameters = dict(inspect.signature(function, eval_str=True).parameters)
    except NameError as error:
        raise TypeError(f"tool {name} has a type hint that cannot be resolved: {error}") from error
    for parameter in parameters.values():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"tool {name} must take its arguments by name, unlike {parameter}")
    return parameters
