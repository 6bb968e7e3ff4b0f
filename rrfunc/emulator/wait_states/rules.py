"""The form in which a hazard between two instructions is written down, and the search for it along every path."""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from operator import or_

from attrs import frozen

from rrfunc.emulator.listing import Statement
from rrfunc.emulator.wait_states.code import Code, Op


@frozen(order=True)
class Hazard:
    """An instruction that the hardware may get wrong where it stands."""

    line: int
    instruction: str
    rule: str
    detail: str

    def __str__(self) -> str:
        return f"line {self.line}: `{self.instruction}`: hazard: {self.rule}; {self.detail}"


def hazard_at(statement: Statement, rule: str, detail: str) -> Hazard:
    return Hazard(statement.line, statement.text, rule, detail)


Check = Callable[[Code], Iterable[Hazard]]
Registers = Callable[[Op], int]


def wait_states(op: Op) -> int:
    return op.number % 16 + 1 if op.opcode == "s_nop" else 1


@frozen
class Rule:
    """After an instruction that exposes the registers `first`, none may touch them as `second` too soon.

    The distance is the sum of `counts` over the instructions between. A later instruction that exposes the same
    registers takes them over.
    """

    text: str
    first: Registers
    second: Registers
    distance: int
    """Enough for any pair."""
    needed: Callable[[Op, Op], int] | None = None
    """What a given pair needs, if that may be less."""
    counts: Callable[[Op], int] = wait_states
    unit: str = "wait state"
    ends: Callable[[Op, int], bool] | None = None
    """Whether an instruction at this distance clears the hazard. If so, `unit` names such an instruction."""
    where: Callable[[Code], Iterable[int]] | None = None
    """For each position, the registers that can be exposed there."""

    def __call__(self, code: Code) -> Iterator[Hazard]:
        touched = list(map(self.second, code.ops))
        if not (ever_touched := reduce(or_, filter(None, touched), 0)):
            return
        exposed = list(map(self.first, code.ops))
        if self.where and any(exposed):
            exposed = [bits & possible for bits, possible in zip(exposed, self.where(code), strict=True)]
        for start, bits in enumerate(exposed):
            if bits & ever_touched:
                yield from self._after(code, start, exposed, touched)

    def _after(self, code: Code, start: int, exposed: list[int], touched: list[int]) -> Iterator[Hazard]:
        paths = [(at, 0, exposed[start]) for at in code.following[start]]
        seen = set()
        while paths:
            at, distance, bits = paths.pop()
            op = code.ops[at]
            if bits & touched[at]:
                needed = self.needed(code.ops[start], op) if self.needed else self.distance
                if distance < needed:
                    yield hazard_at(
                        code.statements[at], self.text, self._lack(needed, distance, code.statements[start])
                    )
                    continue
            if self.ends and self.ends(op, distance):
                continue
            distance, bits = distance + self.counts(op), bits & ~exposed[at]
            for successor in code.following[at] if bits and distance < self.distance else ():
                if successor == at + 1:
                    paths.append((successor, distance, bits))
                elif (successor, distance, bits) not in seen:
                    seen.add((successor, distance, bits))
                    paths.append((successor, distance, bits))

    def _lack(self, needed: int, found: int, cause: Statement) -> str:
        if self.ends:
            return f"it needs {self.unit} after {cause}"
        return f"it needs {needed} {self.unit}{'s' * (needed > 1)} after {cause}, and has {found}"
