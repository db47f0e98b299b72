"""Makes the mutants of a machine: small changes to one function, or to one edge of its chart."""

import ast
import copy
import inspect
from collections.abc import Callable, Iterator
from enum import Enum
from types import CodeType, FunctionType
from typing import Any, get_type_hints

from safepoint.machines._chart import Edge, Machine, event_name

COMPARISONS = {
    ast.Eq: [ast.NotEq],
    ast.NotEq: [ast.Eq],
    ast.Is: [ast.IsNot],
    ast.IsNot: [ast.Is],
    ast.In: [ast.NotIn],
    ast.NotIn: [ast.In],
    ast.Lt: [ast.LtE, ast.GtE],
    ast.LtE: [ast.Lt, ast.Gt],
    ast.Gt: [ast.GtE, ast.LtE],
    ast.GtE: [ast.Gt, ast.Lt],
}
OPPOSITES = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.And: ast.Or, ast.Or: ast.And}
OPPOSITE_NAMES = {"min": "max", "max": "min", "any": "all", "all": "any"}


def function_mutants(function: FunctionType) -> Iterator[tuple[str, CodeType]]:
    """Each mutant's description, and the code to put in place of the function's."""
    (definition,) = ast.parse(inspect.getsource(function)).body
    seen = {ast.unparse(definition)}
    for index, node in enumerate(_nodes(definition)):
        for other in _replacements(node, function):
            mutated = copy.deepcopy(definition)
            _Replace(_nodes(mutated)[index], other).visit(mutated)
            source = ast.unparse(mutated)
            if source not in seen:
                seen.add(source)
                module = compile(source, f"<mutant of {function.__name__}>", "exec")
                code = next(found for found in module.co_consts if _is_code_of(found, function))
                yield f"{function.__name__}: {_show(node)} -> {_show(other)}", code


def chart_mutants(machine: Machine[Any]) -> Iterator[tuple[str, Edge, tuple[Edge, ...]]]:
    """Each mutant's description, the edge that it changes or adds, and all its edges."""
    edges, phases = machine.edges, [place.value for place in machine.chart.states]
    for index, edge in enumerate(edges):
        guards = "".join(f" [{'' if wanted else 'not '}{g.__name__}]" for g, wanted in edge.guards)
        name = f"{edge.source} -{event_name(edge.event)}{guards}-> {edge.target}"
        changes = {"removed": edge._replace(guards=((_never, True),))}
        if edge.guards:
            changes["unguarded"] = edge._replace(guards=())
        for phase in phases:
            if phase is not edge.target:
                changes[f"leads to {phase}"] = edge._replace(target=phase)
        for action in dict.fromkeys([None, *(e.action for e in edges if e.event is edge.event)]):
            if action is not edge.action:
                does = action.__name__ if action else "nothing"
                changes[f"does {does}"] = edge._replace(action=action)
        for change, other in changes.items():
            yield f"{name}: {change}", edge, (*edges[:index], other, *edges[index + 1 :])
    for event in machine.events.values():
        own = [edge for edge in edges if edge.event is event]
        for phase in phases:
            if all(edge.guards for edge in own if edge.source is phase):
                added = Edge(phase, event, (), None, phase)
                yield f"{phase} -{event_name(event)}-> {phase}: added", added, (*edges, added)


def _never(state: Any, event: Any) -> bool:
    return False


def _replacements(node: ast.AST, function: FunctionType) -> Iterator[ast.AST]:
    def but(**fields: Any) -> ast.AST:
        return type(node)(**dict(ast.iter_fields(node)) | fields)

    match node:
        case ast.Constant(bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(int(value)):
            yield from (ast.Constant(value + 1), ast.Constant(value - 1))
        case ast.Compare(ops=operators):
            for index, operator in enumerate(operators):
                for other in COMPARISONS[type(operator)]:
                    yield but(ops=[*operators[:index], other(), *operators[index + 1 :]])
            yield from (ast.Constant(True), ast.Constant(False))
        case ast.BoolOp(operator, values):
            yield but(op=OPPOSITES[type(operator)]())
            yield from (but(values=rest) if rest[1:] else rest[0] for rest in _less_one(values))
        case ast.BinOp(left, ast.Add() | ast.Sub() as operator, right):
            yield from (but(op=OPPOSITES[type(operator)]()), left, right)
        case ast.UnaryOp(ast.Not(), operand):
            yield operand
        case ast.If(test) | ast.IfExp(test):
            yield from (but(test=ast.Constant(value)) for value in (True, False))
            yield but(test=ast.UnaryOp(ast.Not(), test))
        case ast.Return(value) if value and get_type_hints(function).get("return") is bool:
            yield from (ast.Return(ast.Constant(value)) for value in (True, False))
            yield ast.Return(ast.UnaryOp(ast.Not(), value))
        case ast.Call(ast.Name(name), arguments) if name in OPPOSITE_NAMES:
            yield but(func=ast.Name(OPPOSITE_NAMES[name]))
            yield from arguments if arguments[1:] else ()
        case ast.Call(keywords=keywords):
            yield from (but(keywords=rest) for rest in _less_one(keywords))
        case ast.Dict(keys, values):
            for fewer_keys, fewer_values in zip(_less_one(keys), _less_one(values), strict=True):
                yield ast.Dict(fewer_keys, fewer_values)
        case ast.Tuple(ctx=ast.Load()):
            yield from (but(elts=other) for other in _other_members(node.elts, function))
        case ast.Attribute(ast.Name(owner), name):
            yield from (but(attr=other) for other in _siblings(owner, name, function))


def _less_one(items: list[Any]) -> Iterator[list[Any]]:
    return (items[:index] + items[index + 1 :] for index in range(len(items)))


def _other_members(items: list[ast.expr], function: FunctionType) -> Iterator[list[ast.expr]]:
    """For a tuple of effects or phases: one fewer, one more, or the same in reverse."""
    if not items:
        for effect in function.__globals__.get("Effect", ()):
            yield [ast.Attribute(ast.Name("Effect"), effect.name)]
    elif all(isinstance(item, ast.Attribute) for item in items):
        yield from (*_less_one(items), [*items, items[-1]], items[::-1])


def _siblings(owner: str, name: str, function: FunctionType) -> list[str]:
    """What a slip might name instead: an enum's next member, or a field of the same type."""
    kind = get_type_hints(function).get(owner) or function.__globals__.get(owner)
    if not isinstance(kind, type):
        return []
    if issubclass(kind, Enum):
        return _neighbours(list(kind.__members__), name)
    fields = get_type_hints(kind)
    return _neighbours([other for other in fields if fields[other] is fields.get(name)], name)


def _neighbours(names: list[str], name: str) -> list[str]:
    if name not in names:
        return []
    index = names.index(name)
    return [names[index - 1], names[(index + 1) % len(names)]]


def _nodes(definition: Any) -> list[ast.AST]:
    """Those of the body. An assertion is a check, and no behaviour."""
    statements = [found for found in definition.body if not isinstance(found, ast.Assert)]
    return [node for statement in statements for node in ast.walk(statement)]


class _Replace(ast.NodeTransformer):
    def __init__(self, old: ast.AST, new: ast.AST) -> None:
        self.old, self.new = old, new

    def visit(self, node: ast.AST) -> ast.AST:
        return self.new if node is self.old else self.generic_visit(node)


def _is_code_of(constant: Any, function: Callable[..., Any]) -> bool:
    return isinstance(constant, CodeType) and constant.co_name == function.__name__


def _show(node: ast.AST) -> str:
    return ast.unparse(ast.fix_missing_locations(node)).splitlines()[0]
