"""Unrolls the K loop, which makes each LDS buffer's address a constant.

for i < n: body(i)   ->   for j < ceil(n / 2): body(2j); if n <= 2j + 1: break; body(2j + 1)
"""

from attrs import evolve

from rrfunc.analysis.contiguity import with_parts
from rrfunc.ir.dimensions import ForLoop
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import ONE, ZERO, ceil_divide
from rrfunc.ir.graph import KernelGraph, Statement, statement
from rrfunc.ir.operations import Break, ForLoopOp, LDSAccess, MatrixMultiply
from rrfunc.ir.reindex import Reindexer
from rrfunc.ir.simplify import simplify
from rrfunc.passes.declaration import declare_pass
from rrfunc.passes.lane.main_loops import rewrite_main_loops


@declare_pass(needs=("lower_lanes",), precedes=("unroll_loops", "add_barriers"), left_out={"unroll": 1})
def unroll_loops(graph: KernelGraph) -> KernelGraph:
    copies = graph.schedule.unroll or 1
    if copies == 1:
        return graph
    editor = Editor(graph)

    def unrolled(loop: Statement) -> list[Statement]:
        operation = loop.operation
        assert isinstance(operation, ForLoopOp)
        if (operation.start, operation.step) != (ZERO, ONE):
            return [loop]
        old = loop.links["COORDINATE"]
        counter = editor.add(ForLoop(simplify(ceil_divide(editor.node(old, ForLoop).size, copies))))
        stop, body = simplify(ceil_divide(operation.stop, copies)), []
        for copy in range(copies):
            iteration = editor.coordinate(counter) * copies + copy
            if copy and simplify(operation.stop % copies) is not ZERO:
                body.append(statement(Break(simplify(operation.stop <= iteration))))
            renamed = Reindexer(values={editor.coordinate(old): simplify(iteration)})
            for each in loop.body:
                if not isinstance(each.operation, MatrixMultiply):  # It holds no expression.
                    each = with_parts(renamed([each])[0], _in_known_buffer)
                body.append(each)
        editor.remove([old])
        return [statement(evolve(operation, stop=stop), *body, COORDINATE=counter)]

    return rewrite_main_loops(editor, unrolled)


def _in_known_buffer(access: object) -> object:
    return evolve(access, buffer=simplify(access.buffer)) if isinstance(access, LDSAccess) else access
