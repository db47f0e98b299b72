"""Derives a tool's description and argument schema from a function's hints and docstring."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from inspect import Parameter
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.errors import PydanticUndefinedAnnotation
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from safepoint._journal import codec
from safepoint._tools import callables, schemas
from safepoint._tools.context import ToolContext
from safepoint._tools.docstrings import split_docstring
from safepoint._tools.fingerprints import Budget, InDoubt, digest, rough, settled
from safepoint._tools.values import Defaults, Normalizer

_MAX_FAULTS = 10


class Signature:
    """A function's parameters, as one pydantic model.

    With `skip_self` the function is a method, and its first parameter is not the model's to give.
    """

    def __init__(self, function: Callable[..., Any], tool: str, skip_self: bool = False) -> None:
        parameters = callables.parameters_of(function)
        self.description, notes = split_docstring(callables.docstring_of(function), parameters)
        bound = callables.bound_keywords(function)
        free = [each for each in list(parameters.values())[skip_self:] if each.name not in bound]
        self._positional = [each.name for each in free if each.kind is each.POSITIONAL_ONLY]
        self.contexts: list[str] = []  # the parameters that take the ToolContext
        self._names: dict[str, str] = {}  # of the parameters, by those of the model's fields
        namespace = callables.namespace_of(function)
        fields: dict[str, Any] = {}
        for parameter in free:
            hint = _hint(parameter, namespace, tool)
            if _is_context(hint) or (parameter.name, hint) == ("ctx", Any):
                self.contexts.append(parameter.name)
                continue
            # Fields are numbered, for pydantic reserves names such as `schema` and `_id`.
            field = f"field {len(fields)}"
            self._names[field] = parameter.name
            fields[field] = _field(parameter, hint, notes.get(parameter.name))
        self._model, self.schema = _model_and_schema(tool, fields, namespace)
        self._keys = {field: _key(info) for field, info in self._model.model_fields.items()}
        if len(set(self._keys.values())) < len(self._keys):
            raise TypeError(f"tool {tool} has an alias that is the name of another parameter")

    def validate(self, arguments: str) -> dict[str, Any]:
        """The parameters' values, or a ValueError that tells the model what is wrong."""
        checked = self._check(arguments)
        return {name: getattr(checked, field) for field, name in self._names.items()}

    def bind(self, values: dict[str, Any], ctx: ToolContext) -> tuple[list[Any], dict[str, Any]]:
        """What to call the function with, by position and by keyword."""
        keywords = values.copy()
        for name in self.contexts:
            keywords[name] = ctx
        return list(map(keywords.pop, self._positional)), keywords

    def key_of(self, name: str) -> str:
        """What the model calls a parameter: its alias, if it has one."""
        keys = (key for field, key in self._keys.items() if self._names[field] == name)
        return name if name in self._keys.values() else next(keys, name)

    def fingerprints(self, arguments: str, identity: Collection[str] | None) -> list[str]:
        """Of the values that count, which are equal if the function would get the same."""

        def normal(*, with_varying: bool) -> Any:
            checked = self._check(arguments)
            values = {
                key: getattr(checked, field)
                for field, key in self._keys.items()
                if identity is None or key in identity
            }
            varying = map(self._keys.get, self._defaults.varying(checked, self._keys.keys()))
            normalizer = Normalizer(self._defaults, Budget(arguments), with_varying=with_varying)
            return normalizer.of_fields(values, set(varying))

        values = normal(with_varying=False)
        if values != normal(with_varying=False):  # a validator makes something up, such as an id
            raise InDoubt
        if not self._defaults.may_vary:
            return [digest("values", values)]
        # What the model has given in place of a made-up default may make it another effect.
        given = settled(normal(with_varying=True), normal(with_varying=True))
        return [digest("values", [values, given]), rough("values", values)]

    @cached_property
    def _defaults(self) -> Defaults:
        return Defaults(self._model.__pydantic_core_schema__)

    def _check(self, arguments: str) -> BaseModel:
        try:
            return self._parse(arguments)
        except ValidationError as error:
            faults = error
        given = codec.parse_object(arguments)
        if given is not None and (repaired := self._repair(given)) != given:
            try:
                return self._parse(json.dumps(repaired))
            except ValidationError as error:
                faults = error
        shown = faults.errors(include_url=False, include_input=False)[:_MAX_FAULTS]
        raise ValueError("; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in shown))

    def _parse(self, arguments: str) -> BaseModel:
        try:
            return self._model.model_validate_json(arguments)
        except ValidationError as error:
            if error.errors()[0]["type"] not in ("json_invalid", "string_unicode"):
                raise
        # pydantic's parser refuses lone surrogates.
        return self._model.model_validate(codec.parse_object(arguments))

    def _repair(self, given: dict[str, Any]) -> dict[str, Any]:
        """Undo two habits of models: JSON inside a string, and null for `limit: int = None`."""
        fields = self._model.model_fields
        none_by_default = [k for field, k in self._keys.items() if fields[field].default is None]
        kept = {k: v for k, v in given.items() if v is not None or k not in none_by_default}
        return schemas.decode_nested(self.schema, kept)


def _hint(parameter: Parameter, namespace: Mapping[str, Any], tool: str) -> Any:
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise TypeError(f"tool {tool} must take its arguments by name, unlike {parameter}")
    if parameter.annotation is parameter.empty:
        return Any
    try:
        return callables.resolve(parameter.annotation, namespace)
    except (NameError, AttributeError, SyntaxError) as error:
        if re.search(r"\bToolContext\b", str(parameter.annotation)):
            return ToolContext  # imported for type checkers only
        raise _unresolved(tool, f"{parameter.name}: {error}") from error


def _unresolved(tool: str, cause: str) -> TypeError:
    return TypeError(
        f"tool {tool} has a type hint that cannot be resolved ({cause}); "
        "define or import the type before the tool is made, and not only for type checkers"
    )


def _is_context(hint: Any) -> bool:
    return hint is ToolContext or any(map(_is_context, get_args(hint)))


def _field(parameter: Parameter, hint: Any, note: str | None) -> Any:
    """The definition of a parameter's field. Of two settings, pydantic takes the later."""
    kind, *metadata = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    settings: dict[str, Any] = {"alias": parameter.name}
    for item in metadata:
        if isinstance(text := getattr(item, "documentation", item), str):  # text, or a `Doc`
            settings["description"] = text
    metadata = [Field(**settings), *metadata, *([Field(description=note)] if note else [])]
    annotated = Annotated[kind, *metadata]  # type: ignore[valid-type]
    return annotated if parameter.default is parameter.empty else (annotated, parameter.default)


def _key(field: FieldInfo) -> str:
    """The field's name in the schema."""
    choices = getattr(field.validation_alias, "choices", [field.validation_alias])
    return next((choice for choice in choices if isinstance(choice, str)), str(field.alias))


def _model_and_schema(
    tool: str, fields: dict[str, Any], namespace: Mapping[str, Any]
) -> tuple[type[BaseModel], dict[str, Any]]:
    try:
        config = ConfigDict(extra="forbid", defer_build=True)
        model: type[BaseModel] = create_model(tool, __config__=config, **fields)
        model.model_rebuild(_types_namespace=namespace)
        schema = model.model_json_schema(schema_generator=_ToolSchema)
    except PydanticUndefinedAnnotation as error:
        raise _unresolved(tool, error.message) from error
    except PydanticUserError as error:
        reason = error.message.partition(". ")[0].partition("\n")[0].removesuffix(".")
        raise TypeError(
            f"tool {tool} has a parameter that JSON cannot give: {reason}. "
            "A value that is not the model's to choose can be bound with functools.partial"
        ) from error
    del schema["title"]
    return model, schema


class _ToolSchema(GenerateJsonSchema):
    """Leaves out titles, which cost tokens, and defaults that JSON cannot hold."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        result = super().default_schema(schema)
        try:
            json.dumps(result.get("default"), allow_nan=False)
        except ValueError:
            del result["default"]
        return result
