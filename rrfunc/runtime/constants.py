"""Constants that keep changing become launch arguments, so that one kernel serves all their values.

x * 0.25, x * 0.5, x * 0.75, x * 1.25, ...   ->   x * s, with s an f32 argument if x holds f32
"""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from attrs import evolve

from rrfunc.errors import CommandError
from rrfunc.frontend import Command, Scalar
from rrfunc.frontend import operations as ops
from rrfunc.frontend.elements import apply
from rrfunc.frontend.parameters import PARAMETER_LIMIT
from rrfunc.frontend.promotion import Operand
from rrfunc.ir.expressions import DataFlowTag, Expr, Literal
from rrfunc.ir.traversal import postorder, rewrite

SETS_COMPILED = 3
"""How many sets of values a function's constants may have before those that differ become arguments."""
HISTORIES_KEPT = 4096

_TAG_FIELDS = ("source", "value", "tensor", "lhs", "rhs", "data", "scale", "seed", "like")
Key: TypeAlias = int | str
"""Which operand or field of an operation."""
Place: TypeAlias = tuple[int, Key]
"""Where a constant is read: the tag of an operation, and a key."""


class Lifted(NamedTuple):
    """`command` takes `numbers`, and then the function's own arguments."""

    command: Command
    numbers: tuple[Any, ...] = ()


class _History:
    """The values that the constants of one computation have had. Uses that were always equal are one group."""

    def __init__(self) -> None:
        self._sets: list[tuple[ops.Operation, ...]] = []
        self._groups: list[int] = []
        self._changed: frozenset[int] = frozenset()

    def changing(self, values: tuple[ops.Operation, ...]) -> dict[int, int]:
        """Notes these, and returns the group of each use that is to be an argument.

        Groups only split, and uses only join those that change, so the answers are few whatever the values are.
        """
        if len(self._sets) <= SETS_COMPILED and values not in self._sets:
            self._sets.append(values)
        self._changed |= {use for use, first in enumerate(self._sets[0]) if values[use] != first}
        numbering: dict[Hashable, int] = {}
        earlier = self._groups or [0] * len(values)
        self._groups = groups = [
            numbering.setdefault(pair, len(numbering)) for pair in zip(earlier, values, strict=True)
        ]
        return {use: groups[use] for use in sorted(self._changed)} if len(self._sets) > SETS_COMPILED else {}


@lru_cache(HISTORIES_KEPT)
def _history(origin: Hashable, skeleton: Hashable) -> _History:
    return _History()


def lift_changing_constants(command: Command, origin: Hashable) -> Lifted:
    """Commands of one `origin` that differ only in their constants share a history. The results do not change."""
    uses = {
        (tag, key): read
        for tag, operation in enumerate(command.operations)
        for key, read in _reads(operation)
        if isinstance(command.operations[read], ops.Literal)
    }
    if not uses:
        return Lifted(command)
    history = _history(origin, tuple(_rebuilt(command, [], dict.fromkeys(uses, -1))))
    changing = history.changing(tuple(command.operations[read] for read in uses.values()))
    places = list(uses)
    arguments = _arguments(command, {places[use]: group for use, group in changing.items()})
    if not arguments:
        return Lifted(command)
    distinct = list(dict.fromkeys(arguments.values()))[: PARAMETER_LIMIT - len(command.inputs) - len(command.outputs)]
    head: list[ops.Operation] = []
    loads = {}
    for group, number in distinct:
        head += Scalar(number.dtype, weak=number.weak, label="a captured number"), ops.LoadScalar(len(head))
        loads[group, number] = len(head) - 1
    redirected = {place: loads[argument] for place, argument in arguments.items() if argument in loads}
    lifted = Command(_rebuilt(command, head, redirected), command.name)
    return Lifted(lifted, tuple(number.number for _, number in distinct))


def _reads(operation: ops.Operation) -> Iterator[tuple[Key, int]]:
    if isinstance(operation, ops.Execute):
        yield from enumerate(operation.operands)
    elif not isinstance(operation, ops.Literal):
        yield from ((name, tag) for name in _TAG_FIELDS if type(tag := getattr(operation, name, None)) is int)


def _rebuilt(command: Command, head: list[ops.Operation], redirected: dict[Place, int]) -> list[ops.Operation]:
    """The operations after `head`. Each constant that is still read comes just before its reader, shared with none."""
    operations, new_tags = list(head), dict[int, int]()
    for tag, operation in enumerate(command.operations):
        if isinstance(operation, ops.Literal):
            continue
        reads: dict[Any, int] = {}
        for key, read in _reads(operation):
            if (tag, key) in redirected:
                reads[key] = redirected[tag, key]
            elif read in new_tags:
                reads[key] = new_tags[read]
            else:
                reads[key] = len(operations)
                operations.append(command.operations[read])
        fields = {"operands": reads.values()} if isinstance(operation, ops.Execute) else reads
        new_tags[tag] = len(operations)
        operations.append(evolve(operation, **fields) if fields else operation)
    return operations


def _arguments(command: Command, groups: dict[Place, int]) -> dict[Place, tuple[int, Operand]]:
    """The group of each place, and the number that can be passed for it. An array's exponent, for one, has none."""
    numbers: dict[Place, Operand] = {}
    for tag in dict.fromkeys(tag for tag, _ in groups):
        operation = command.operations[tag]
        operands = {key: _operand(command, read) for key, read in _reads(operation)}
        found = {key: operand for key, operand in operands.items() if (tag, key) in groups}
        if isinstance(operation, ops.Execute) and not command.types[tag].weak:
            found = _as_converted(operation, operands, list(found))
        elif isinstance(operation, ops.Execute) and operation.function == "power" and (operands[1].number or 0) < 0:
            found.pop(1, None)  # Its sign decides the type of the result.
        numbers |= {(tag, key): number for key, number in found.items()}
    return {place: (groups[place], number) for place, number in numbers.items()}


def _operand(command: Command, tag: int) -> Operand:
    value = command.types[tag]
    return value.constant or Operand(DataFlowTag(tag, value.dtype), value.weak)


def _as_converted(execute: ops.Execute, operands: dict[Key, Operand], wanted: list[Key]) -> dict[Key, Operand]:
    """A typed number will do if, put in the place of its argument, it gives the expression that the constant gave."""

    def applied(numbers: dict[Key, Operand]) -> Operand:
        unknown = {key: DataFlowTag(-1 - int(key), number.dtype) for key, number in numbers.items()}
        values: dict[Expr, Expr] = {unknown[key]: number.expr for key, number in numbers.items()}
        given = operands | {key: Operand(argument) for key, argument in unknown.items()}
        result = apply(execute.function, tuple(given.values()), execute.dtype)
        return result._replace(expr=rewrite(result.expr, lambda expr: values.get(expr, expr)))

    original, found = applied({}), dict[Key, Operand]()
    for key in wanted:
        for number in (Operand(each) for each in postorder(original.expr) if isinstance(each, Literal)):
            with suppress(CommandError):
                if applied(found | {key: number}) == original:
                    found[key] = number
                    break
    return found
