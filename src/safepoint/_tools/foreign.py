"""The tools of a loop that is not ours, which are known by name and met one by one (X1)."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NoReturn

from safepoint._journal import codec
from safepoint._tools import schemas
from safepoint._tools.fingerprints import Budget, digest, only
from safepoint._tools.tool import Implementation, Options, Tool, implementation_of
from safepoint._tools.values import Defaults, Normalizer

Validate = Callable[[dict[str, Any]], Mapping[str, Any]]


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
    """Two calls are then also the same if the loop's own validation gives them equal values."""
    plain = implementation_of(tool)
    if validate is None:
        return plain

    def fingerprints(arguments: str) -> tuple[str, ...]:
        found = plain.fingerprints(arguments)
        with suppress(Exception, SystemExit):  # the comparison by the schema still stands
            values = only(tool.identity, validate(codec.parse_object(arguments) or {}))
            # Under an alias a value has another name, and no values at all would equal any.
            if values and values.keys() >= set(tool.identity or ()):
                normal = Normalizer(Defaults({}), Budget(arguments)).normal(values)
                found += (digest("validated", normal),)
        return found

    return plain._replace(fingerprints=fingerprints)


def _lent(*_: object) -> NoReturn:
    raise AssertionError("a session lends the body of each call")
