"""A computation as an immutable list of operations."""

from collections.abc import Iterable, Sequence

from attrs import field, frozen
from pyrsistent import pvector
from pyrsistent.typing import PVector

from rrfunc.errors import CommandError, LimitError
from rrfunc.frontend.inference import ValueType, infer
from rrfunc.frontend.operations import Operation, Store
from rrfunc.frontend.specs import Spec, Tensor

OPERATION_LIMIT = 1 << 16


def check_length(operations: int) -> None:
    if operations > OPERATION_LIMIT:
        raise LimitError(f"a command holds at most {OPERATION_LIMIT} operations; split it into several kernels")


@frozen(init=False, repr=False)
class Command:
    """An operation's tag is its position. Each is checked as it comes, so a command is always well typed.

    The tensors that it stores to are its outputs, and all else that it declares are its arguments, in order.
    """

    operations: PVector[Operation]
    name: str
    types: PVector[ValueType] = field(eq=False)

    def __init__(self, operations: Iterable[Operation] = (), name: str = "kernel") -> None:
        if not isinstance(operations, Iterable):
            raise CommandError(f"a Command is made from a list of operations, not from {operations!r}")
        listed: list[Operation] = []
        types: list[ValueType] = []
        for operation in operations:
            check_length(len(listed) + 1)
            types.append(infer(operation, types, listed))
            listed.append(operation)
        self.__attrs_init__(pvector(listed), str(name), pvector(types))

    def add(self, operation: Operation) -> "tuple[Command, int]":
        """The command with one more operation, and that operation's tag."""
        tag = len(self.operations)
        check_length(tag + 1)
        types = self.types.append(infer(operation, self.types, self.operations))
        return Command.of_known_types(self.operations.append(operation), self.name, types), tag

    @staticmethod
    def of_known_types(operations: PVector[Operation], name: str, types: PVector[ValueType]) -> "Command":
        """Nothing is checked again."""
        command = Command.__new__(Command)
        command.__attrs_init__(operations, name, types)
        return command

    @property
    def outputs(self) -> dict[int, Tensor]:
        """By tag, in order."""
        stored = {each.tensor for each in self.operations if isinstance(each, Store)}
        return {tag: each for tag, each in enumerate(self.operations) if tag in stored and isinstance(each, Tensor)}

    @property
    def inputs(self) -> dict[int, Spec]:
        """By tag, in order."""
        outputs = self.outputs
        return {tag: each for tag, each in enumerate(self.operations) if isinstance(each, Spec) and tag not in outputs}

    def with_outputs(self, tensors: Sequence[Tensor]) -> "Command":
        """The same computation, with other assumptions of the arrays that it writes."""
        outputs = self.outputs
        if not isinstance(tensors, Sequence) or not all(isinstance(each, Tensor) for each in tensors):
            raise CommandError(f"with_outputs takes a list with a Tensor for each output, not {tensors!r}")
        if len(tensors) != len(outputs):
            raise CommandError(
                f"the command has {len(outputs)} outputs, so it needs as many Tensors, not {len(tensors)}"
            )
        replaced = dict(zip(outputs, tensors, strict=True))
        return Command([replaced.get(tag, each) for tag, each in enumerate(self.operations)], self.name)

    def __repr__(self) -> str:
        lines = [f"    {operation!r},  # {tag}\n" for tag, operation in enumerate(self.operations)]
        return f"Command([\n{''.join(lines)}], name={self.name!r})"
