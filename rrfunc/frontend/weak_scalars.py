"""Makes a parameter of each Python number that a kernel reads, in the type that it is read in.

f(x, n) = x * (1 / n), with x of f16   ->   the host computes 1 / n, and passes it as an f16
"""

from attrs import evolve

from rrfunc.errors import LimitError
from rrfunc.frontend.graph_builder import GraphBuilder
from rrfunc.frontend.parameters import Key
from rrfunc.frontend.promotion import Operand
from rrfunc.frontend.uses import Use
from rrfunc.ir.dimensions import User
from rrfunc.ir.expressions import DataFlowTag, Expr
from rrfunc.ir.scratch import user_of
from rrfunc.ir.signature import Parameter, Step
from rrfunc.ir.traversal import rewrite
from rrfunc.numerics.dtypes import DataType, bool_

DERIVED_LIMIT = 256
"""Of 8 bytes at most, they leave half of the 4 KiB that a kernel's arguments may take."""


class WeakScalars:
    """Until it is loaded, the result of step i stands in expressions as a `DataFlowTag` of the tag ~i."""

    def __init__(self, builder: GraphBuilder) -> None:
        self._draft = builder
        self._steps: dict[Step, int] = {}
        self._loaded: dict[DataFlowTag, tuple[int, DataFlowTag]] = {}
        """By stand-in: the tag of its `User`, and its value in the kernel."""
        self._keys: dict[int, Key] = {}
        """Of each argument, by its step."""
        self._types: dict[int, DataType] = {}

    def argument(self, key: Key) -> Operand:
        parameter = self._draft.parameters[key]
        number = self._step(Step("argument", value=parameter.position))
        self._keys[number] = key
        return self._stand_in(number, parameter.dtype)

    def computed(self, function: str, operands: tuple[Operand, ...], dtype: DataType) -> Operand:
        return self._stand_in(self._step(Step(function, tuple(map(self._step_of, operands)))), dtype)

    def loaded(self, expr: Expr) -> Expr:
        """With a parameter in place of each stand-in."""
        return rewrite(expr, self._load) if self._steps else expr

    def declare(self) -> None:
        """An argument that is read as it is, in one type, takes that type. All else is derived from arguments."""
        builder, steps = self._draft, list(self._steps)
        formulas = {stand_in: _needed(steps, ~stand_in.tag) for stand_in in self._loaded}
        readers = [number for needed in formulas.values() for number in needed if number in self._keys]
        derived = 0
        for stand_in, (user, _) in self._loaded.items():
            bits, own = max(stand_in.dtype.bits, 8), ~stand_in.tag
            if own in self._keys and readers.count(own) == 1:
                key = self._keys[own]
                parameter = builder.parameters[key]
            else:
                key, derived = (~derived, None), derived + 1
                places = {number: place for place, number in enumerate(formulas[stand_in])}
                formula = tuple(evolve(steps[n], operands=tuple(places[i] for i in steps[n].operands)) for n in places)
                labels = [builder.parameters[self._keys[n]].label for n in places if n in self._keys]
                label = (
                    labels[0] if own in self._keys else f"the number computed from {', '.join(labels or ['constants'])}"
                )
                parameter = Parameter(f"Derived_{derived}", label, "derived", bool_, 8, by_value=True, formula=formula)
            builder.parameters[key] = evolve(parameter, dtype=stand_in.dtype, bits=bits, align=bits // 8)
            builder.coordinates.nodes[user] = user_of(builder.parameters[key])

    def _step(self, step: Step) -> int:
        return self._steps.setdefault(step, len(self._steps))

    def _step_of(self, operand: Operand) -> int:
        if isinstance(operand.expr, DataFlowTag):
            return ~operand.expr.tag
        return self._step(Step("constant", value=operand.number))

    def _stand_in(self, number: int, dtype: DataType) -> Operand:
        self._types[number] = dtype
        return Operand(DataFlowTag(~number, dtype), weak=True)

    def _load(self, expr: Expr) -> Expr:
        if not isinstance(expr, DataFlowTag) or expr.tag >= 0:
            return expr
        if expr.dtype is bool_ and self._types[~expr.tag] is not bool_:
            truth = Step("not_equal", (~expr.tag, self._step(Step("constant", value=0))))
            return self._load(self._stand_in(self._step(truth), bool_).expr)
        if expr not in self._loaded:
            if len(self._loaded) >= DERIVED_LIMIT:
                raise LimitError(
                    f"a kernel reads at most {DERIVED_LIMIT} Python numbers, given or computed; "
                    "pass NumPy scalars, whose arithmetic the kernel does"
                )
            user = self._draft.coordinates.next_tag
            self._loaded[expr] = user, self._draft.load(User(None, expr.dtype, 8), (), Use(expr.tag))
        return self._loaded[expr][1]


def _needed(steps: list[Step], last: int) -> list[int]:
    needed = {last}
    for number in range(last, -1, -1):
        if number in needed:
            needed.update(steps[number].operands)
    return sorted(needed)
