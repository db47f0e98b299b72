"""The tools of a loop that is not ours, which are known by name and met one by one (X1)."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NoReturn

from safepoint._journal import codec
from safepoint._tools import schemas
from safepoint._tools.fingerprints import (
    Budget,
    InDoubt,
    digest,
    fingerprints,
    only,
    rough,
    settled,
)
from safepoint._tools.tool import Implementation, Options, Tool, implementation_of
from safepoint._tools.values import Defaults, Normalizer

Validate = Callable[[dict[str, Any]], Mapping[str, Any] | Iterable[tuple[str, Any]]]


class ForeignTool(Tool):
    """The loop validates its arguments and lends its body, so this holds only its options."""

    def __init__(self, name: str, parameters: Mapping[str, Any], options: Options) -> None:
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"a tool has no option {min(unknown)!r}")
        self._label = name
        super().__init__("tool", "", parameters, _lent, **options)
        self.name = name  # whatever the loop's provider takes

    def _check_identity(self, identity: Iterable[str] | None) -> tuple[str, ...] | None:
        if identity is None or not isinstance(identity, Iterable):
            return super()._check_identity(identity)
        names = (identity,) if isinstance(identity, str) else tuple(identity)
        known = schemas.argument_names(self.parameters)
        if self.parameters and (unknown := [name for name in names if name not in known]):
            raise ValueError(
                f"identity names {unknown[0]!r}, which is no argument of the tool {self._label}; "
                f"it has {', '.join(known) or 'none'}"
            )
        return names

    def _given_body(self) -> None:
        """Its loop has the body."""

    def _fingerprints(self, arguments: str) -> Iterable[str]:
        if not (self.parameters or self._prepare(arguments).keys() >= set(self.identity or ())):
            raise InDoubt  # no schema vouches for the names in its identity
        return super()._fingerprints(arguments)


class ForeignTools:
    def __init__(self, options: Mapping[str, Options]) -> None:
        self._options = options
        self.named = {name: ForeignTool(name, {}, each) for name, each in options.items()}
        self._met: dict[str, ForeignTool] = {}

    def get(self, name: str, parameters: Mapping[str, Any] | None) -> Tool:
        parameters = parameters or {}
        if (tool := self._met.get(name)) is None or tool.parameters != parameters:
            tool = ForeignTool(name, parameters, self._options.get(name, {}))
            if parameters:  # a name that a model has made up is not remembered
                self._met[name] = tool
        return tool


def with_validator(tool: Tool, validate: Validate | None) -> Implementation:
    """Where the loop's own validation changes a call's values, it has the last word."""
    if validate is None:
        return implementation_of(tool)
    of_values = partial(_validated_fingerprints, tool, validate)
    compare = partial(fingerprints, of_values=of_values, identity=tool.identity)
    return implementation_of(tool)._replace(fingerprints=compare)


def _validated_fingerprints(tool: Tool, validate: Validate, arguments: str) -> Iterator[str]:
    def normal(values: Mapping[str, Any]) -> Any:
        if not values.keys() >= set(tool.identity or ()) and values != given:
            raise InDoubt  # validation has given an argument another name
        return Normalizer(Defaults({}), Budget(arguments)).normal(only(tool.identity, values))

    given = codec.parse_object(arguments) or {}
    by_schema = schemas.comparable(tool.parameters, arguments, tool.identity)
    yield rough("values", by_schema)
    # Each gets a copy, for a validator may change what it is given.
    first, second = (dict(validate(codec.parse_object(arguments) or {})) for _ in range(2))
    values = settled(normal(first), again := normal(second))
    if values != again:  # something is made up, and it is not known from what
        yield from (digest("both", [by_schema, values]), rough("validated", values))
        return
    yield digest("validated", values)
    if first == given:  # as with a tool that has only a schema, whose defaults then count
        yield digest("values", by_schema)


def _lent(*_: object) -> NoReturn:
    raise AssertionError("a session lends the body of each call")
