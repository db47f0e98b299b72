"""`Tool`: what a model is told of a tool, its options, and how the runtime calls it."""

import copy
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypedDict, Unpack

from safepoint._checks import check_seconds, check_span
from safepoint._journal import codec
from safepoint._tools import schemas
from safepoint._tools.context import ToolContext
from safepoint._tools.fingerprints import digest, fingerprints

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Options(TypedDict, total=False):
    idempotent: bool
    read_only: bool
    needs_approval: bool
    approval_timeout: float | None
    shield: bool
    identity: Iterable[str] | None
    timeout: float | None
    sequential: bool
    resumable: bool


class Implementation(NamedTuple):
    """All of a tool that runs its author's code."""

    prepare: Callable[[str], dict[str, Any]]
    """The values for `call`, or an exception that tells the model what is wrong."""
    call: Callable[[dict[str, Any], ToolContext], Awaitable[Any]]
    fingerprints: Callable[[str], tuple[str, ...]]
    """What the repeat guard compares. Never raises."""


class Scheduling(NamedTuple):
    """Options that are kept apart, for a user's subclass may have a `timeout` of its own."""

    timeout: float | None = None
    sequential: bool = False
    resumable: bool = False


class _Scheduled:
    """Shows one of those options, unless the tool has such an attribute itself."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, tool: "Tool | None", owner: type) -> Any:
        return self if tool is None else getattr(scheduling_of(tool), self._name)


class Tool:
    """A tool with a ready JSON Schema. Use `@tool` to make one from a function.

    `call(arguments, ctx)` is awaited with the decoded arguments, which it must check itself.
    The options are those of `tool`.
    """

    _is_fixed = False  # true of a method's tool, which each access makes anew
    _scheduling = Scheduling()
    timeout, sequential, resumable = _Scheduled(), _Scheduled(), _Scheduled()

    def __init__(
        self,
        name: str,
        description: str,
        parameters: Mapping[str, Any],
        call: Callable[[dict[str, Any], ToolContext], Awaitable[Any]],
        *,
        idempotent: bool = False,
        read_only: bool = False,
        needs_approval: bool = False,
        approval_timeout: float | None = None,
        shield: bool = False,
        identity: Iterable[str] | None = None,
        timeout: float | None = None,
        sequential: bool = False,
        resumable: bool = False,
    ) -> None:
        self.name = _check_name(name)
        self.description = description
        self.parameters = parameters
        self.idempotent = idempotent
        self.read_only = read_only
        self.needs_approval = needs_approval
        self.approval_timeout = approval_timeout
        self.shield = shield
        self.identity = self._check_identity(identity)
        self._call = call
        self._schedule(timeout=timeout, sequential=sequential, resumable=resumable)

    def with_options(
        self, *, name: str | None = None, description: str | None = None, **options: Unpack[Options]
    ) -> Self:
        """A copy of this tool with some options changed. They are those of `tool`."""
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"a tool has no option {min(unknown)!r}")
        changed = copy.copy(self)
        vars(changed).pop("_is_fixed", None)
        if name is not None:
            changed.name = _check_name(name)
        if description is not None:
            changed.description = description
        given: dict[str, Any] = dict(options)
        scheduled = {name: given.pop(name) for name in Scheduling._fields if name in given}
        if "timeout" in scheduled:  # so that a shield can take its place
            changed._schedule(timeout=None)  # noqa: SLF001
        for option, value in given.items():
            setattr(changed, option, value)
        changed._schedule(**scheduled)  # noqa: SLF001
        return changed

    if not TYPE_CHECKING:  # a type checker would take any attribute for declared

        def __setattr__(self, name: str, value: Any) -> None:
            if name not in Scheduling._fields:
                is_an_option = name in Options.__optional_keys__
                super().__setattr__(
                    name, self._check_option(name, value) if is_an_option else value
                )
            elif type(self).__module__.startswith("safepoint."):
                self._schedule(**{name: value})
            else:
                super().__setattr__(name, value)

    def _schedule(self, **options: Any) -> None:
        checked = {name: self._check_option(name, value) for name, value in options.items()}
        self._scheduling = self._scheduling._replace(**checked)

    def _check_option(self, option: str, value: Any) -> Any:
        if option == "identity":
            value = self._check_identity(value)
        elif option == "timeout":
            value = value if value is None else check_span(option, value)
        elif option != "approval_timeout":
            value = check_flag(option, value)
        elif value is not None:
            check_seconds(option, value)
        self._check_together(**{option: value})
        if self._is_fixed and value != getattr(self, option):
            raise AttributeError(
                f"the options of the tool {self.name} are fixed, as it is a method; "
                f"give an agent the copy that tool.with_options({option}=...) makes"
            )
        return value

    def _check_together(self, **new: Any) -> None:
        has_timeout = new.get("timeout", self._scheduling.timeout) is not None
        if has_timeout and new.get("shield", self.shield):
            raise ValueError(
                f"the tool {self.name} cannot have both shield and timeout: "
                "a shielded call is never cut"
            )

    def _check_identity(self, identity: Iterable[str] | None) -> tuple[str, ...] | None:
        if identity is None:
            return None
        if not isinstance(identity, Iterable):
            raise TypeError(f"identity must be the names of arguments, not {identity!r}")
        given = (identity,) if isinstance(identity, str) else identity
        names = tuple(map(self._argument_name, given))
        known = schemas.argument_names(self.parameters)
        for name in names:
            if name not in known:
                raise ValueError(
                    f"identity names {name!r}, which is no argument of the tool {self.name}; "
                    f"it has {', '.join(known) or 'none'}"
                )
        return names

    def _argument_name(self, name: str) -> str:
        return name

    def _given_body(self) -> Callable[..., Any] | None:
        return self._call

    def _implementation(self) -> Implementation:
        compare = partial(fingerprints, of_values=self._fingerprints, identity=self.identity)
        return Implementation(self._prepare, self._call, compare)

    def _prepare(self, arguments: str) -> dict[str, Any]:
        values = codec.parse_object(arguments)
        if values is None:
            raise ValueError("they are not a JSON object")
        return values

    def _fingerprints(self, arguments: str) -> Iterable[str]:
        """Of the values that count."""
        self._prepare(arguments)  # a subclass may refuse more
        return [digest("values", schemas.comparable(self.parameters, arguments, self.identity))]

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"


def implementation_of(tool: Tool) -> Implementation:
    return tool._implementation()  # noqa: SLF001


def source_of(tool: Tool) -> Callable[..., Any] | None:
    """What its author gave as its body."""
    return tool._given_body()  # noqa: SLF001


def scheduling_of(tool: Tool) -> Scheduling:
    return tool._scheduling  # noqa: SLF001


def arguments_of(tool: Tool, arguments: str) -> dict[str, Any]:
    """Their validated values, by the names that the model knows."""
    values = implementation_of(tool).prepare(arguments)
    return {tool._argument_name(name): value for name, value in values.items()}  # noqa: SLF001


def check_flag(option: str, value: object) -> bool:
    if callable(value):
        raise TypeError(f"{option} must be True or False; a function is not called for each call")
    if isinstance(value, str) and value.strip().lower() in ("false", "no", "never", "off", "0"):
        raise TypeError(f"{option} must be True or False; the text {value!r} would count as true")
    return bool(value)


def _check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(
            f"providers refuse the tool name {name!r}; use 1 to 64 letters, digits, _ or -"
        )
    return name
