"""Runs statements in order. Where lanes disagree, each branch runs for the lanes that take it."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

import numpy as np

from rrfunc.dispatch import Visitor
from rrfunc.errors import Error, InterpreterError, LimitError
from rrfunc.interpreter.data import Data
from rrfunc.interpreter.indices import Binding
from rrfunc.interpreter.machine import Lanes, Machine
from rrfunc.ir import operations as ops
from rrfunc.ir.dimensions import FreeAxis, User
from rrfunc.ir.evaluate import Array
from rrfunc.ir.forms.infix import Notation
from rrfunc.ir.forms.text import describe_operation
from rrfunc.ir.graph import Program, Statement
from rrfunc.ir.indexing import coordinate_of

ITERATION_LIMIT = 1 << 16
"""A `DoWhileOp` that makes more iterations than this is taken never to end."""
COUNTED_ITERATION_LIMIT = 1 << 20

execute = Visitor[None]("the interpreter", arity=2)
"""(operation, machine, its statement)"""


def run(program: Program, machine: Machine) -> None:
    for each in program:
        if not machine.active.any():
            return
        try:
            execute(each.operation, machine, each)
        except (Error, ValueError) as error:  # NumPy raises ValueError for shapes that do not broadcast.
            if hasattr(error, "__notes__"):  # A statement inside this one has named itself already.
                raise
            text = describe_operation(each.operation, each.links, Notation(machine.graph.coordinates.nodes))
            kind = LimitError if isinstance(error, LimitError) else InterpreterError
            located = kind(f"operation {each.tag}: {error}\n    {text}")
            located.add_note("print(graph) lists every operation with its tag")
            raise located from None


@contextmanager
def _setting(machine: Machine, tag: int, values: Array) -> Iterator[None]:
    """The simplifier relies on a coordinate's range, and the code generator on its uniformity."""
    high = coordinate_of(tag, machine.graph.coordinates.node(tag, FreeAxis)).high
    if (machine.active & ((values < 0) | (values > high))).any():
        raise InterpreterError(f"{machine.name(tag)} leaves its range, 0 to {high}")
    machine.check_uniform(values, machine.name(tag), in_workgroup=False)
    outer = machine.scope
    machine.scope = {**outer, tag: Binding.of(values.astype(np.int64))}
    yield
    machine.scope = outer


@execute.register(ops.ForLoopOp, Machine)
def _for(loop: ops.ForLoopOp, machine: Machine, statement: Statement) -> None:
    start, stop, step = map(machine.control_value, (loop.start, loop.stop, loop.step))
    entered = machine.active
    if (entered & (step == 0)).any():
        raise InterpreterError("its step is 0")
    if (entered & ((stop - start) // step > COUNTED_ITERATION_LIMIT)).any():
        raise LimitError(
            f"the interpreter runs at most {COUNTED_ITERATION_LIMIT} iterations of a loop; use smaller arguments"
        )
    for iteration in count():
        index = np.asarray(start + iteration * step)
        machine.active = machine.active & np.where(step > 0, index < stop, index > stop)
        if not machine.active.any():
            break
        with _setting(machine, statement.links["COORDINATE"], index):
            run(statement.body, machine)
    machine.active = entered


@execute.register(ops.DoWhileOp, Machine)
def _do_while(loop: ops.DoWhileOp, machine: Machine, statement: Statement) -> None:
    entered = machine.active
    for _ in range(ITERATION_LIMIT):
        run(statement.body, machine)
        machine.active = machine.active & machine.control_value(loop.condition)
        if not machine.active.any():
            machine.active = entered
            return
    raise InterpreterError(f"it has not ended after {ITERATION_LIMIT} iterations")


@execute.register(ops.Break, Machine)
def _break(leave: ops.Break, machine: Machine, _: Statement) -> None:
    holds = machine.control_value(leave.condition)
    machine.check_uniform(holds, "its condition", in_workgroup=True)
    machine.active = machine.active & ~holds


@execute.register(ops.ConditionalOp, Machine)
def _branch(branch: ops.ConditionalOp, machine: Machine, statement: Statement) -> None:
    entered, holds = machine.active, machine.control_value(branch.condition)
    if branch.uniform:
        machine.check_uniform(holds, "its condition is marked uniform, but", in_workgroup=True)
    for block, taken in ((statement.body, holds), (statement.orelse, ~holds)):
        machine.active = entered & taken
        run(block, machine)
    machine.active = entered


@execute.register(ops.AssertOp, Machine)
def _assert(check: ops.AssertOp, machine: Machine, _: Statement) -> None:
    if (machine.active & ~machine.control_value(check.condition)).any():
        raise InterpreterError(f"the assertion failed: {check.message}")


@execute.register(ops.SetCoordinate, Machine)
def _set(operation: ops.SetCoordinate, machine: Machine, statement: Statement) -> None:
    with _setting(machine, statement.links["COORDINATE"], machine.control_value(operation.value)):
        run(statement.body, machine)


@execute.register(ops.Assign, Machine)
def _assign(assign: ops.Assign, machine: Machine, statement: Statement) -> None:
    tag = statement.links["DEST"]
    if assign.expression.dtype is not machine.dtype(tag):
        raise InterpreterError(f"it assigns {assign.expression.dtype} to {machine.name(tag)}, of {machine.dtype(tag)}")
    slots = range(assign.slot, assign.slot + assign.count)
    machine.write(tag, machine.value(assign.expression, count=assign.count), slots)


@execute.register(ops.LoadVGPR, Machine)
def _load_scalar(_: ops.LoadVGPR, machine: Machine, statement: Statement) -> None:
    user = machine.graph.coordinates.node(statement.links["USER"], User)
    data = machine.memory(user).load(np.zeros(1, np.int64), user.bits)
    machine.write(statement.links["TILE"], Data(data.codes.reshape(()), data.poison.max()))


@execute.register(ops.Wait, Lanes)
def _wait(wait: ops.Wait, machine: Lanes, _: Statement) -> None:
    if machine.races:
        machine.races.wait(machine.active_waves(), wait.lds, wait.copies)


@execute.register(ops.Barrier, Lanes)
def _barrier(barrier: ops.Barrier, machine: Lanes, _: Statement) -> None:
    if machine.races:
        machine.races.barrier(machine.active_waves(), barrier.waves)


@execute.register(ops.Fence, Lanes)
def _fence(_: ops.Fence, machine: Lanes, __: Statement) -> None:
    for memory in machine.memories.values():
        memory.publish(machine.identities[machine.active_waves().any(1)])
