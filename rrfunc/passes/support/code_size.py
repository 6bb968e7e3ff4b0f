"""How much code a kernel's element-wise work becomes. All of it is written out, once for each element of a lane.

Lengths count plain operations, such as an addition, which each take about 0.15 ms to compile.
"""

from collections.abc import Iterable
from typing import NamedTuple

from attrs import evolve

from rrfunc.dispatch import Visitor
from rrfunc.errors import ScheduleError
from rrfunc.ir import expressions as e
from rrfunc.ir.dimensions import VGPR, Storage
from rrfunc.ir.effects import effects
from rrfunc.ir.graph import SPILLS, KernelGraph, Statement, walk
from rrfunc.ir.operations import Assign
from rrfunc.ir.traversal import postorder
from rrfunc.passes.support.tensors import LOADS, STORES
from rrfunc.targets import Nvidia

EASY_LENGTH = 8000
"""Past this, the compiler gives up some of a kernel's speed to make it shorter."""
MOST_LENGTH = 60_000
"""Past this, it refuses a schedule that makes the kernel longer than it need be."""
LEAST_SLOTS = 16
"""Results for each lane that some tile of every target can do with."""
_ACCESS, _SPILLED = 3, 2
_TRANSCENDENTAL = (e.Exponential, e.Exponential2, e.Logarithm, e.Tanh, e.Sigmoid)
_LONG_FUNCTION, _ITS_REGISTERS = 40, 10
"""A function that expands to so many operations holds values of its own on the way."""
_MOST_REGISTERS, _FOR_OTHERS = 200, 16

_length = Visitor[int]("the length of an element function")
_length.register(e.Expr)(lambda expr, _: 5 if expr.dtype.is_float and expr.dtype.bits <= 8 else 1)
_length.register((e.Literal, e.DataFlowTag))(lambda *_: 0)
# ptxas makes each a call to a slow path, around which it must place every live register.
_length.register((e.Divide, e.SquareRoot))(lambda _, target: 32 if isinstance(target, Nvidia) else 6)
_length.register(e.SRConvert)(lambda *_: 15)
_length.register((e.FloorDivide, e.Modulo))(lambda expr, _: 80 if expr.dtype.bits == 64 else 35)
_length.register(_TRANSCENDENTAL)(lambda expr, _: 45 if expr.dtype.bits == 64 else 10)
_length.register(e.NormalCdf)(lambda expr, _: 100 if expr.dtype.bits == 64 else 10)


class ElementWork(NamedTuple):
    """For one element of the output."""

    length: int
    registers: int
    """For the values that are live at once, at the worst point."""

    @staticmethod
    def of(graph: KernelGraph, program: Iterable[Statement]) -> "ElementWork":
        nodes, length, held, most = graph.coordinates.nodes, 0, 0, 0
        live: dict[int, int] = {}
        for each in reversed(list(walk(tuple(program)))):
            reads, writes = effects(each)
            own = _ACCESS * isinstance(each.operation, LOADS + STORES)
            if isinstance(each.operation, Assign) and not isinstance(nodes[each.links["DEST"]], VGPR):
                own = sum(_length(expr, graph.target) for expr in postorder(each.operation.expression))
            held -= sum(live.pop(tag, 0) for tag, _ in writes)
            for tag, _ in reads:
                if tag not in live and isinstance(node := nodes[tag], Storage) and not isinstance(node, VGPR):
                    live[tag] = -(-node.dtype.bits // 32)
                    held += live[tag]
            length, most = length + own, max(most, held + _ITS_REGISTERS * (own >= _LONG_FUNCTION))
        return ElementWork(length * (_SPILLED if most > _MOST_REGISTERS else 1), most)

    def elements_at_once(self, registers: int) -> int:
        """How many a lane can work on without spilling, which may be none."""
        return min(registers - _FOR_OTHERS, _MOST_REGISTERS) // max(self.registers, 1)


def noting_spills(graph: KernelGraph, elements_at_once: int) -> KernelGraph:
    return graph if elements_at_once else evolve(graph, facts=graph.facts | {SPILLS})


def length_penalty(length: float) -> float:
    """What to multiply a schedule's estimated cycles by."""
    return max(length / EASY_LENGTH, 1) ** 3


def check_length(length: float, what: str, advice: str) -> None:
    if length > MOST_LENGTH:
        raise ScheduleError(
            f"with {what}, the kernel would be about {length:.0f} operations long, which is slow to compile; "
            f"the limit is {MOST_LENGTH}, so {advice}"
        )
