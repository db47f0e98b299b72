"""Looks through partials, methods and decorators for a callable's parameters and their types."""

import builtins
import inspect
import sys
import typing
from collections import ChainMap
from collections.abc import Callable, Mapping
from functools import partial
from types import FrameType, SimpleNamespace
from typing import Any

_MAX_LAYERS = 100

if sys.version_info >= (3, 14):
    from annotationlib import Format

    _signature = partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    _signature = inspect.signature


def layers(function: Any) -> list[Any]:
    """The callable, and each that it wraps, down to the one that its author wrote."""
    found = [function]
    while len(found) < _MAX_LAYERS:
        if isinstance(function, partial):
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        else:
            break
        found.append(function)
    return found


def name_of(function: Any) -> str:
    names = (getattr(layer, "__name__", None) for layer in layers(function))
    return next(filter(None, names), None) or type(function).__name__


def docstring_of(function: Any) -> str:
    for layer in layers(function):
        if (docstring := inspect.getdoc(layer)) and docstring != inspect.getdoc(partial):
            return docstring
    written = _as_function(layers(function)[-1])
    return (written.__doc__ and inspect.cleandoc(written.__doc__)) or ""


def is_unbound_method(function: Any) -> bool:
    """Whether it is defined in a class, and still needs its `self`."""
    scopes = getattr(function, "__qualname__", "").split(".")[:-1]
    if not inspect.isfunction(function) or not scopes or scopes[-1] == "<locals>":
        return False
    first = next(iter(_signature(function).parameters.values()), None)
    return first is not None and first.name in ("self", "cls") and first.annotation is first.empty


def parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """All its parameters, those that a partial binds by keyword included."""
    # `inspect` would follow an updated partial's `__wrapped__`, and miss what is bound.
    unwrapped = inspect.unwrap(
        function,
        stop=lambda f: isinstance(f, partial) or inspect.ismethod(f) or hasattr(f, "__signature__"),
    )
    if isinstance(unwrapped, partial) and not hasattr(unwrapped, "__signature__"):
        unwrapped = partial(unwrapped.func, *unwrapped.args, **unwrapped.keywords)
    return dict(_signature(unwrapped).parameters)


def bound_keywords(function: Any) -> set[str]:
    partials = (layer for layer in layers(function) if isinstance(layer, partial))
    return {name for layer in partials for name in layer.keywords}


def namespace_of(function: Any) -> Mapping[str, Any]:
    """The names that its type hints may use. Take it while the function's scope still runs."""
    inner = layers(function)[-1]
    written = inspect.unwrap(_as_function(inner))
    module = getattr(sys.modules.get(getattr(inner, "__module__", "")), "__dict__", {})
    module = getattr(written, "__globals__", module)
    place = getattr(written, "__qualname__", "")
    functions: list[Any] = [
        {each.__name__: each for each in getattr(written, "__type_params__", ())}
    ]
    classes: list[Any] = []
    frame: FrameType | None = inspect.currentframe()
    while frame is not None:
        if frame.f_globals is module and place.startswith(frame.f_code.co_qualname + "."):
            is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
            (functions if is_function else classes).append(dict(frame.f_locals))
        frame = frame.f_back
    for layer in layers(function):
        owner = getattr(layer, "__self__", layer)
        classes += map(vars, (owner if isinstance(owner, type) else type(owner)).__mro__)
    # A class comes last, so that its method `list` does not hide the type.
    return ChainMap(*functions, _closure(written), module, vars(builtins), *classes)


def resolve(hint: Any, namespace: Mapping[str, Any]) -> Any:
    """The hint, with all that is quoted in it evaluated. Raises what evaluating it raises."""
    holder = SimpleNamespace(__annotations__={"hint": hint})
    return typing.get_type_hints(holder, {}, namespace, include_extras=True)["hint"]


def _as_function(inner: Any) -> Any:
    """The function that runs when a class or an object is called."""
    if inspect.isroutine(inner):
        return inner
    if isinstance(inner, type):
        initializer = inspect.getattr_static(inner, "__init__")
        return initializer if inspect.isfunction(initializer) else inner
    return type(inner).__call__


def _closure(function: Any) -> dict[str, Any]:
    names = {}
    for position, cell in enumerate(getattr(function, "__closure__", None) or ()):
        try:
            names[function.__code__.co_freevars[position]] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    return names
