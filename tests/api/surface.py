"""Lists all that is public. `python -m tests.api.surface` rewrites the pinned list."""

import enum
import importlib
import inspect
import pkgutil
from pathlib import Path

import click
import pydantic

import safepoint
from safepoint._api import messages, results, runs
from safepoint._cli import cli
from safepoint.machines.call import QuestionKind

PINNED = Path(__file__).with_name("surface.txt")

# Not exported, but users read their attributes.
RECEIVED = (
    results.ApprovedPlan,
    results.Suspension,
    results.Wait,
    results.CancelInfo,
    messages.MessageId,
    runs.RunSummary,
    runs.WaitingMessage,
    QuestionKind,
)
MADE_BY_SAFEPOINT = (
    "CancelHandle",
    "Checkpoint",
    "Host",
    "Progress",
    "Run",
    "Session",
    "ToolContext",
)
PROTOCOL_METHODS = ("__aenter__", "__aiter__", "__await__", "__call__")


def public_modules(package=safepoint):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", ())):
        if not found.name.startswith("_"):
            yield from public_modules(importlib.import_module(f"{package.__name__}.{found.name}"))


def parameters(function):
    """Names, kinds and defaults: what a caller can depend on."""
    signature = inspect.signature(function)
    bare = [
        one.replace(annotation=one.empty)
        for one in signature.parameters.values()
        if one.name not in ("self", "cls")
    ]
    text = str(signature.replace(parameters=bare, return_annotation=signature.empty))
    return text + " async" * inspect.iscoroutinefunction(function)


def members(name, kind):
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{key} = {one.value!r}" for key, one in kind.__members__.items())
        return
    ours = [base for base in kind.__mro__ if base.__module__.startswith("safepoint")]
    if issubclass(kind, BaseException):
        yield from (f"{name} is a {base.__name__}" for base in kind.__bases__)
    if issubclass(kind, pydantic.BaseModel):
        yield from (f"{name}.{field}" for field in kind.model_fields)
        return
    takes_arguments = hasattr(kind, "_fields") or any("__init__" in vars(base) for base in ours)
    is_protocol = getattr(kind, "_is_protocol", False)
    if takes_arguments and not is_protocol and kind.__name__ not in MADE_BY_SAFEPOINT:
        yield name + parameters(kind)
    for key, member in sorted(
        {k: v for base in reversed(ours) for k, v in vars(base).items()}.items()
    ):
        if key.startswith(("_", "test_")) and key not in PROTOCOL_METHODS:
            continue
        if (
            any(attribute.startswith("hypothesis") for attribute in dir(member))
            or key == "TestCase"
        ):
            continue
        is_method = inspect.isfunction(member) or isinstance(member, classmethod)
        yield f"{name}.{key}" + (parameters(getattr(kind, key)) if is_method else "")


def commands(path, command):
    for parameter in command.params:
        names = "/".join(parameter.opts + parameter.secondary_opts)
        yield f"{path} {names}" + " (required)" * parameter.required
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(f"{path} {name}", command.get_command(context, name))


def surface():
    for module in public_modules():
        for key in module.__all__:
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            yield name + (parameters(value) if inspect.isfunction(value) else "")
            if inspect.isclass(value):
                yield from members(name, value)
    for kind in RECEIVED:
        yield from (line for line in members(kind.__name__, kind) if "." in line.split("(")[0])
    yield from commands("$ safepoint", cli)


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
