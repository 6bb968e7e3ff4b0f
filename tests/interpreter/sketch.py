"""Kernels written by hand: the graph of y = x + n, before or after lowering, with other statements for its Assign."""

import numpy as np

import rrfunc as rr
from rrfunc import ir
from rrfunc.ir import statement
from rrfunc.ir.chains import hardware

LANES = 128
SIZE = 2 * LANES
X = np.arange(SIZE, dtype=np.int32) * 7 % 23


class Sketch:
    """`x` is the loaded value, `y` the stored one and `n` a scalar argument. Lowered, each lane has one element."""

    def __init__(self, lowered=True, target="gfx950"):
        self.command = rr.trace(lambda x, n: x + n, rr.Tensor(rr.i32, 1), rr.Scalar(rr.i32))
        graph = rr.translate(self.command, target, rr.Schedule(vector=1, waves=(2, 1)))
        self.rest = rr.default_pipeline()
        if lowered:
            graph, self.rest = self.rest.until("lower_lanes")(graph), self.rest.after("lower_lanes")
        self.editor = ir.Editor(graph)
        (self._assign,) = (each for each in ir.walk(graph.program) if isinstance(each.operation, ir.Assign))
        self.x, self.n = self._assign.operation.expression.operands
        self.y = ir.DataFlowTag(self._assign.links["DEST"], rr.i32)
        self.count = ir.Convert(self.n, rr.i64)
        if lowered:
            self.item, self.wave = (
                self.editor.coordinate(hardware(self.editor, kind)) for kind in (ir.Workitem, ir.Wavefront)
            )
            self.group = self.editor.coordinate(graph.coordinates.tags_of(ir.Workgroup)[0])

    def like(self, variable):
        """Another variable of the same kind."""
        return ir.DataFlowTag(self.editor.add(self.editor.nodes[variable.tag]), variable.dtype)

    def axis(self, kind, size=64):
        return self.editor.coordinate(self.editor.add(kind(ir.literal(size))))

    def find(self, kind):
        return next(each for each in ir.walk(self.editor.graph.program) if isinstance(each.operation, kind))

    def graph(self, *statements, facts=()):
        program = ir.transform(self.editor.graph.program, lambda each: statements if each == self._assign else [each])
        return self.editor.finish(program, facts=self.editor.graph.facts | set(facts))


class Shared:
    """An LDS of one i32 for each lane, which accesses index by any expression."""

    def __init__(self, sketch, **fields):
        add, self._sketch = sketch.editor.add, sketch
        self.tag, self._place = add(ir.LDS(rr.i32, LANES * 4, **fields)), sketch.axis(ir.Variable, LANES)
        read, written = (add(ir.SubDimension(0, ir.literal(LANES), ir.literal(32))) for _ in range(2))
        add(ir.Split((self.tag,), (read,)))
        add(ir.PassThrough((read,), (self._place.tag,)))
        add(ir.PassThrough((self._place.tag,), (written,)))
        add(ir.Join((written,), (self.tag,)))

    def _access(self, kind, variable, place, **fields):
        element = self._sketch.axis(ir.ElementNumber, 1).tag
        access = kind((0,), at=((self._place, place),), **fields)
        return statement(access, LDS=self.tag, TILE=variable.tag, ELEMENT=element)

    def load(self, variable, place, **fields):
        return self._access(ir.LoadLDSTile, variable, place, **fields)

    def store(self, variable, place, **fields):
        return self._access(ir.StoreLDSTile, variable, place, **fields)

    def copy(self, place, **fields):
        """Loads each lane's x straight into LDS."""
        load = self._sketch.find(ir.LoadGlobal)
        copy = ir.LoadTileDirect2LDS(load.operation, self.store(self._sketch.x, place, **fields).operation)
        return statement(copy, USER=load.links["USER"], LDS=self.tag, ELEMENT=load.links["ELEMENT"])


def assign(variable, expression):
    return statement(ir.Assign(expression), DEST=variable.tag)


def branch(condition, body, orelse=(), uniform=False):
    return statement(ir.ConditionalOp(condition, uniform), *body)._replace(orelse=tuple(orelse))


def as_i32(index):
    return ir.Convert(index, rr.i32)
