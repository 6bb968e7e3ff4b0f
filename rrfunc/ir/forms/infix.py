"""Expressions in Python's infix notation, and the short names of coordinates."""

from collections import Counter
from collections.abc import Iterable, Mapping

import attrs

from rrfunc.dispatch import Visitor
from rrfunc.ir import dimensions as d
from rrfunc.ir import expressions as e
from rrfunc.ir.expressions import Expr
from rrfunc.ir.traversal import postorder
from rrfunc.numerics.dtypes import bool_, i64

_PREFIXES: dict[type, str] = {
    d.VGPR: "v",
    d.Linear: "linear",
    d.MacroTile: "tile",
    d.ThreadTile: "r",
    d.SubDimension: "axis",
    d.TileIndex: "index",
    d.FlatTileNumber: "number",
    d.MatrixTileNumber: "number",
    d.RowTileNumber: "row",
    d.ColumnTileNumber: "column",
    d.MacroTileNumber: "number",
    d.Adhoc: "x",
    d.Workgroup: "group",
    d.Workitem: "item",
    d.Wavefront: "wave",
    d.ForLoop: "i",
    d.ElementNumber: "e",
    d.Variable: "var",
}
_LEVELS: tuple[dict[type, str], ...] = (
    {
        e.Equal: "==",
        e.NotEqual: "!=",
        e.LessThan: "<",
        e.LessThanEqual: "<=",
        e.GreaterThan: ">",
        e.GreaterThanEqual: ">=",
    },
    {e.BitwiseOr: "|"},
    {e.BitwiseXor: "^"},
    {e.BitwiseAnd: "&"},
    {e.ShiftLeft: "<<", e.ShiftRight: ">>"},
    {e.Add: "+", e.Subtract: "-"},
    {e.Multiply: "*", e.Divide: "/", e.FloorDivide: "//", e.Modulo: "%"},
)
_OPERATORS = {kind: (level, sign) for level, signs in enumerate(_LEVELS) for kind, sign in signs.items()}
_ATOMIC = len(_LEVELS)
_LONG = 40
"""A repeated subexpression with more characters than this is written once, and named."""


def spans(numbers: Iterable[int]) -> str:
    """(0, 1, 2, 3, 8) -> "0:4, 8" """
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][1] == number:
            runs[-1][1] += 1
        else:
            runs.append([number, number + 1])
    return ", ".join(str(start) if stop == start + 1 else f"{start}:{stop}" for start, stop in runs)


class Notation:
    """Writes expressions and records, calling each coordinate by its kind and its tag."""

    def __init__(self, dimensions: Mapping[int, d.Dimension]) -> None:
        self.dimensions = dimensions

    def name(self, tag: int) -> str:
        node = self.dimensions.get(tag)
        if isinstance(node, d.User):
            return f"{node.parameter or 'iota'}@{tag}"
        return f"{'missing' if node is None else _PREFIXES.get(type(node), type(node).__name__.lower())}{tag}"

    def slots(self, tag: int, slots: Iterable[int]) -> str:
        is_tile = isinstance(self.dimensions.get(tag), d.ThreadTile)
        return f"{self.name(tag)}[{spans(slots)}]" if is_tile else self.name(tag)

    def __call__(self, root: Expr) -> str:
        order = list(postorder(root))
        uses = Counter(operand for expr in order for operand in expr.operands)
        written: dict[Expr, tuple[int, str]] = {}
        named: list[str] = []
        for expr in order:
            level, text = _infix(expr, self, *(written[operand] for operand in expr.operands))
            if uses[expr] > 1 and len(text) > _LONG:
                named.append(f"${len(named)} = {text}")
                level, text = _ATOMIC, f"${len(named) - 1}"
            written[expr] = level, text
        return f"({text} where {', '.join(named)})" if named else text

    def value(self, value: object) -> str:
        """Any field of a node."""
        if isinstance(value, Expr):
            return self(value)
        if isinstance(value, tuple):
            return f"({', '.join(map(self.value, value))})"
        if not attrs.has(type(value)) or type(value).__eq__ is object.__eq__:
            return repr(value)
        if type(value).__str__ is not object.__str__:
            return str(value)
        return f"{type(value).__name__}({', '.join(self.fields(value))})"

    def fields(self, node: object, *left_out: str) -> list[str]:
        """`name=value` for each field that does not have its default."""
        given = ((field, getattr(node, field.name)) for field in attrs.fields(type(node)))  # type: ignore[arg-type]
        return [
            f"{field.name}={self.value(value)}"
            for field, value in given
            if value != field.default and field.name not in left_out
        ]


_infix = Visitor[tuple[int, str]]("infix")
_infix.register(e.Argument)(lambda expr, _: (_ATOMIC, expr.name))
_infix.register(e.Coordinate)(lambda expr, notation: (_ATOMIC, notation.name(expr.tag)))
_infix.register(e.Convert)(lambda expr, _, operand: (_ATOMIC, f"{expr.dtype}({operand[1]})"))


@_infix.register(e.Literal)
def _literal(expr: e.Literal, _: Notation) -> tuple[int, str]:
    value = expr.value
    text = hex(expr.bits) if value != value else repr(value)
    return _ATOMIC, text if expr.dtype in (i64, bool_) else f"{text}:{expr.dtype}"


@_infix.register(e.DataFlowTag)
def _stored(expr: e.DataFlowTag, notation: Notation) -> tuple[int, str]:
    if not isinstance(notation.dimensions.get(expr.tag), d.ThreadTile):
        return _ATOMIC, notation.name(expr.tag)
    step = {0: "", 1: ":"}.get(expr.step, f"::{expr.step}")
    return _ATOMIC, f"{notation.name(expr.tag)}[{expr.slot}{step}]"


@_infix.register(Expr)
def _operator_or_call(expr: Expr, _: Notation, *operands: tuple[int, str]) -> tuple[int, str]:
    if type(expr) not in _OPERATORS:
        others = [repr(value) for value in expr.values() if not isinstance(value, Expr)]
        return _ATOMIC, f"{type(expr).__name__}({', '.join([text for _, text in operands] + others)})"
    level, sign = _OPERATORS[type(expr)]
    (left_level, left), (right_level, right) = operands
    left = left if left_level >= max(level, 1) else f"({left})"
    return level, f"{left} {sign} {right if right_level > level else f'({right})'}"
