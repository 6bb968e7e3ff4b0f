"""How much code a kernel's element-wise work becomes. All of it is written out, once for each element of a lane.

Lengths count plain operations, such as an addition, which each take about 0.15 ms to compile.
"""

from collections.abc import Iterable
from typing import NamedTuple

from attrs import evolve

from rrfunc.analysis.tensors import LOADS, STORES
from rrfunc.dispatch import Visitor
from rrfunc.errors import LimitError, ScheduleError
from rrfunc.ir import expressions as e
from rrfunc.ir.dimensions import VGPR, Storage
from rrfunc.ir.effects import effects
from rrfunc.ir.graph import SPILLS, KernelGraph, Statement, walk
from rrfunc.ir.operations import Assign
from rrfunc.ir.traversal import postorder
from rrfunc.targets import Nvidia

EASY_LENGTH = 8000
"""Past this, the compiler gives up some of a kernel's speed to make it shorter."""
MOST_LENGTH = 60_000
"""Past this, it refuses a schedule that makes the kernel longer than it need be."""
LEAST_SLOTS = 16
"""Results for each lane that some tile of every target can do with."""
_MOST_SPILLED_BYTES = 100_000
"""Past 128 KiB for a lane, LLVM ends the process."""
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
    waiting_bytes: int
    """Of all the values that wait for their last use, and so may be spilled."""

    @staticmethod
    def of(graph: KernelGraph, program: Iterable[Statement]) -> "ElementWork":
        nodes, length, held, most, waiting = graph.coordinates.entries[0], 0, 0, 0, 0
        live: dict[int, tuple[int, int]] = {}
        for place, each in enumerate(reversed(list(walk(tuple(program))))):
            reads, writes = effects(each)
            own = _ACCESS * isinstance(each.operation, LOADS + STORES)
            if isinstance(each.operation, Assign) and not isinstance(nodes[each.links["DEST"]], VGPR):
                own = sum(_length(expr, graph.target) for expr in postorder(each.operation.expression))
            for words, last_use in (live.pop(tag) for tag, _ in writes if tag in live):
                held, waiting = held - words, waiting + 4 * words * (place - last_use > 2)
            for tag, _ in reads:
                if tag not in live and isinstance(node := nodes[tag], Storage) and not isinstance(node, VGPR):
                    live[tag] = -(-node.dtype.bits // 32), place
                    held += live[tag][0]
            length, most = length + own, max(most, held + _ITS_REGISTERS * (own >= _LONG_FUNCTION))
        return ElementWork(length * (_SPILLED if most > _MOST_REGISTERS else 1), most, waiting)

    def elements_at_once(self, registers: int) -> int:
        """How many a lane can work on without spilling, which may be none."""
        return min(registers - _FOR_OTHERS, _MOST_REGISTERS) // max(self.registers, 1)

    def noting_spills(self, graph: KernelGraph, registers: int, slots: int) -> KernelGraph:
        """The lowered graph, in which each lane has `slots` elements."""
        if self.elements_at_once(registers):
            return graph
        if (needed := self.waiting_bytes * slots) > _MOST_SPILLED_BYTES:
            raise LimitError(
                f"this function keeps {self.registers} registers live, and could spill {needed} bytes in each lane; "
                f"the limit is {_MOST_SPILLED_BYTES}, so split it into several kernels"
            )
        return evolve(graph, facts=graph.facts | {SPILLS})


def length_penalty(length: float) -> float:
    """What to multiply a schedule's estimated cycles by."""
    return max(length / EASY_LENGTH, 1) ** 3


def check_length(length: float, what: str, advice: str) -> None:
    if length > MOST_LENGTH:
        raise ScheduleError(
            f"with {what}, the kernel would be about {length:.0f} operations long, which is slow to compile; "
            f"the limit is {MOST_LENGTH}, so {advice}"
        )
