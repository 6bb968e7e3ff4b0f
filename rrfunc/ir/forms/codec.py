"""Expressions and attrs records as JSON. Decoding builds only known classes, and imports and runs nothing else.

A record is {"@": class, field: value, ...} and may leave out fields that have defaults, so adding such a field
keeps old files readable. Each distinct expression is written once, in a table, after its operands.
"""

import types
import typing
from collections.abc import Iterator
from typing import Any, TypeVar

import attrs
from pyrsistent import PMap, pmap

from rrfunc.errors import Error, FormatError
from rrfunc.ir.dimensions import Dimension
from rrfunc.ir.edges import Edge
from rrfunc.ir.expressions import Expr
from rrfunc.ir.graph import Hypergraph, KernelGraph
from rrfunc.ir.hopper_layouts import Descriptor, TensorMap
from rrfunc.ir.layouts import LDSLayout, TileDigit, TileLayout
from rrfunc.ir.operations import Address, Operation
from rrfunc.ir.schedule import Schedule
from rrfunc.ir.signature import Assumption, Parameter, Step
from rrfunc.ir.tiles import Path
from rrfunc.ir.traversal import postorder
from rrfunc.numerics.dtypes import DataType, as_dtype
from rrfunc.numerics.layouts import Digit, Layout
from rrfunc.targets import Instruction, Mma, Target, as_target

Kind = TypeVar("Kind")

_FAMILIES = (Expr, Dimension, Edge, Operation)
_RECORDS: tuple[type, ...] = (
    Address,
    Assumption,
    Digit,
    Hypergraph,
    Instruction,
    KernelGraph,
    Layout,
    Mma,
    LDSLayout,
    Path,
    TileDigit,
    TileLayout,
    Parameter,
    Schedule,
    Step,
    Descriptor,
    TensorMap,
)


def _descendants(kind: type) -> Iterator[type]:
    children: list[type] = kind.__subclasses__()
    for child in children:
        yield child
        yield from _descendants(child)


def _known(records: tuple[type, ...]) -> dict[str, type]:
    """Every kind of node that is defined so far. Ours keep their names if a user's class has the same."""
    nodes = [kind for family in _FAMILIES for kind in _descendants(family)]
    nodes.sort(key=lambda kind: kind.__module__.startswith("rrfunc."))
    return {kind.__name__: kind for kind in (*nodes, *_RECORDS, *records)}


def encode(value: object, *records: type) -> dict[str, Any]:
    """Plain data for `json.dumps`. `records` are further attrs classes that `value` may hold."""
    known, table = _known(records), []
    numbers: dict[Expr, int] = {}

    def record(node: Any, fields: dict[str, Any]) -> dict[str, Any]:
        if known.get(type(node).__name__) is not type(node):
            raise FormatError(f"a {type(node).__module__}.{type(node).__name__} cannot be saved")
        return {"@": type(node).__name__, **{name: plain(each) for name, each in fields.items()}}

    def plain(node: Any) -> Any:
        if node is None or isinstance(node, bool | int | float | str):
            return node
        if isinstance(node, Expr):
            for expr in postorder(node, numbers):
                table.append(record(expr, dict(zip(expr.__match_args__, expr.values(), strict=True))))
                numbers[expr] = len(numbers)
            return {"expr": numbers[node]}
        if isinstance(node, DataType | Target):
            return {"dtype" if isinstance(node, DataType) else "target": node.name}
        if isinstance(node, PMap):
            return {"map": [[key, plain(each)] for key, each in sorted(node.items())]}
        if isinstance(node, frozenset):
            return {"set": sorted(node)}
        if isinstance(node, Digit):
            return record(node, node._asdict())
        if isinstance(node, tuple):
            return [plain(each) for each in node]
        fields = attrs.fields(type(node)) if attrs.has(type(node)) else ()
        return record(node, {each.name: getattr(node, each.name) for each in fields})

    return {"value": plain(value), "expressions": table}


def decode(data: Any, expected: type[Kind], *records: type) -> Kind:
    """The inverse of `encode`. Data that is not an `expected` raises `FormatError`."""
    known, table = _known((expected, *records)), list[Expr]()

    def built(node: Any) -> Any:
        match node:
            case list():
                return tuple(map(built, node))
            case {"@": str(name), **fields}:
                if name not in known:
                    raise FormatError(f"it holds a {name}, which is unknown; import what defines it first")
                return _record(known[name], {str(field): built(each) for field, each in fields.items()})
            case {"expr": int(number)} if number >= 0:
                return table[number]
            case {"dtype": name}:
                return as_dtype(name)
            case {"target": name}:
                return as_target(name)
            case {"map": pairs}:
                return pmap({key: built(each) for key, each in pairs})
            case {"set": members}:
                return frozenset(members)
            case dict():
                raise FormatError(f"an object with the keys {sorted(node)} means nothing")
        return node

    try:
        for entry in data["expressions"]:
            table.append(built(entry))
        value = built(data["value"])
    except (Error, LookupError, TypeError, ValueError, RecursionError) as error:
        raise FormatError(f"the saved {expected.__name__} cannot be read: {error}") from None
    if not isinstance(value, expected):
        raise FormatError(f"it holds a {type(value).__name__}, where a {expected.__name__} is expected")
    return value


def _record(kind: type, fields: dict[str, Any]) -> Any:
    declared = {each.name: each.type for each in attrs.fields(kind)} if attrs.has(kind) else kind.__annotations__
    for name, value in fields.items():
        if name not in declared:
            raise FormatError(f"{kind.__name__} has no field {name!r}; a newer rrfunc may have written it")
        if not _conforms(value, declared[name]):
            raise FormatError(f"{kind.__name__}.{name} cannot be {value!r:.80}")
    return kind(**fields)


def _conforms(value: Any, annotation: Any) -> bool:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        return any(_conforms(value, each) for each in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is tuple:
        kinds = arguments[:1] * len(value) if isinstance(value, tuple) and arguments[-1] is ... else arguments
        return isinstance(value, tuple) and len(value) == len(kinds) and all(map(_conforms, value, kinds))
    kind = origin or annotation
    if getattr(kind, "__name__", None) == "PMap":
        return isinstance(value, PMap) and all(_conforms(key, arguments[0]) for key in value)
    return not isinstance(kind, type) or isinstance(value, (int, float) if kind is float else kind)
