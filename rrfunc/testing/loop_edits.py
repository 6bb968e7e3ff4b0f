"""Passes that add work to a main loop, as a user's might. Each keeps sums exact, and makes no negative zero."""

from collections.abc import Callable, Iterable, Iterator

from attrs import evolve, frozen
from hypothesis import strategies as st

from rrfunc.analysis.loops import is_main_loop
from rrfunc.ir import expressions as e
from rrfunc.ir import operations as ops
from rrfunc.ir.dimensions import LDS, VGPR, Storage, ThreadTile
from rrfunc.ir.editor import Editor
from rrfunc.ir.effects import effects
from rrfunc.ir.expressions import Expr, literal
from rrfunc.ir.graph import KernelGraph, Statement, statement, transform, walk
from rrfunc.ir.tiles import ChangeLayout, LoadTile
from rrfunc.numerics.dtypes import bool_, e8m0, f32, i32

_STAGES = ("lower_tiles", "add_lds", "lower_lanes")


def _widened(x: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Narrow types have no arithmetic of their own."""
    if x.dtype.bits >= 16:
        return change(x)
    return e.Convert(change(e.Convert(x, f32 if x.dtype.is_float else i32)), x.dtype)


class _Loop:
    """A main loop, with what runs ahead of it and behind it. Each public method is one change."""

    def __init__(self, editor: Editor, loop: Statement) -> None:
        assert isinstance(loop.operation, ops.ForLoopOp)
        self._editor, self._loop, self._stop = editor, loop, loop.operation.stop
        self._ahead, self._body, self._behind = list[Statement](), list(loop.body), list[Statement]()
        self._counter = editor.coordinate(loop.links["COORDINATE"])
        self._multiply = next(each for each in walk(loop.body) if isinstance(each.operation, ops.Accumulate))
        self._total = self._read(self._multiply.links["DEST"])

    def _statements(self) -> list[Statement]:
        return [*self._ahead, self._loop._replace(body=tuple(self._body)), *self._behind]

    def _read(self, tag: int) -> e.DataFlowTag:
        node = self._editor.node(tag, Storage)
        return e.DataFlowTag(tag, node.dtype) if isinstance(node, ThreadTile) else e.DataFlowTag(tag, node.dtype, 0, 0)

    def _set(self, dest: e.DataFlowTag, value: Expr | int) -> Statement:
        expr = value if isinstance(value, Expr) else literal(value, dest.dtype)
        return statement(ops.Assign(expr, 0, getattr(self._editor.nodes[dest.tag], "slots", 1)), DEST=dest.tag)

    def _multiplies(self) -> slice:
        """The part of the body from the first multiply to the last."""
        places = [
            place
            for place, each in enumerate(self._body)
            if any(isinstance(it.operation, ops.Accumulate) for it in walk([each]))
        ]
        return slice(places[0], places[-1] + 1)

    def _negated(self) -> Statement:
        return self._set(self._total, literal(0, self._total.dtype) - self._total)

    def negate_before(self) -> None:
        self._body.insert(self._multiplies().start, self._negated())

    def negate_after(self) -> None:
        self._body.append(self._negated())

    def double_once(self) -> None:
        second = ops.ConditionalOp(e.Equal(self._counter, e.ONE))
        self._body.append(statement(second, self._set(self._total, self._total * 2)))

    def add_counter(self) -> None:
        self._body.append(self._set(self._total, self._total + e.Convert(self._counter, self._total.dtype)))

    def start_at_three(self) -> None:
        self._ahead.append(self._set(self._total, 3))

    def count(self) -> None:
        count = self._read(self._editor.add(VGPR(self._total.dtype)))
        self._carry(count, count + 1)

    def keep_maximum(self) -> None:
        peak = self._read(self._editor.add(self._editor.nodes[self._total.tag]))
        self._carry(peak, e.Maximum(peak, self._total))

    def _carry(self, value: e.DataFlowTag, following: Expr) -> None:
        self._ahead.append(self._set(value, 0))
        self._body.append(self._set(value, following))
        self._behind.append(self._set(self._total, self._total + value))

    def double_operand(self) -> None:
        tag, first = self._multiply.links["LHS"], self._multiplies().start
        is_whole = all(tag != written for each in walk(self._body[first:]) for written, _ in effects(each).writes)
        # An instruction that several waves share reads its operands from LDS.
        is_shared = getattr(getattr(self._multiply.operation, "instruction", None), "waves", 1) > 1
        if isinstance(self._editor.nodes[tag], ThreadTile) and is_whole and not is_shared:
            self._body.insert(first, self._set(self._read(tag), _widened(self._read(tag), lambda x: x * 2)))

    def change_staged(self) -> None:
        """Adds 1 to the first tile that lanes take to LDS."""
        for place, each in enumerate(self._body):
            if changed := list(self._staged_plus_one(each)):
                self._body[place : place + 1] = changed
                return

    def _staged_plus_one(self, each: Statement) -> Iterator[Statement]:
        operation, node = each.operation, self._editor.nodes.get(each.links.get("TILE", 0))
        if not isinstance(node, LDS | ThreadTile) or node.dtype in (e8m0, bool_):
            return
        is_to_lds = isinstance(operation, ChangeLayout) and isinstance(self._editor.nodes[each.links["DEST"]], LDS)
        if is_to_lds or isinstance(operation, ops.StoreLDSTile):
            tile = self._read(each.links["TILE"])
            yield from (self._set(tile, _widened(tile, lambda x: x + 1)), each)
        elif isinstance(operation, LoadTile) and operation.dealt and not operation.view:
            tile = self._read(self._editor.add(ThreadTile(node.dtype, operation.dealt.slots, operation.dealt)))
            yield statement(evolve(operation, dealt=None), USER=each.links["USER"], TILE=tile.tag)
            yield self._set(tile, _widened(tile, lambda x: x + 1))
            yield statement(ChangeLayout(), TILE=tile.tag, DEST=each.links["TILE"])

    def skip_multiplies(self) -> None:
        part = self._multiplies()
        self._body[part] = [statement(ops.ConditionalOp(e.NotEqual(self._counter % 3, e.ONE)), *self._body[part])]

    def check_counter(self) -> None:
        self._body.insert(0, statement(ops.AssertOp(self._counter < self._stop, "an iteration too many")))

    def add_barrier(self) -> None:
        self._body.insert(self._multiplies().start, statement(ops.Barrier()))

    def stop_early(self) -> None:
        self._body.append(statement(ops.Break(e.Equal(self._counter, e.ONE))))


CHANGES = tuple(name for name in vars(_Loop) if not name.startswith("_"))


@frozen(repr=False)
class LoopEdit:
    """A pass that makes these `changes` to every main loop, and whose place is `after` the pass of that name."""

    after: str
    changes: tuple[str, ...]

    def __call__(self, graph: KernelGraph) -> KernelGraph:
        editor = Editor(graph)

        def edited(each: Statement) -> Iterable[Statement]:
            if not is_main_loop(each):
                return [each]
            loop = _Loop(editor, each)
            for name in self.changes:
                getattr(loop, name)()
            return loop._statements()

        return editor.finish(transform(graph.program, edited))

    def __repr__(self) -> str:
        return f"rr.testing.LoopEdit({self.after!r}, {self.changes!r})"


def loop_edits(stages: Iterable[str] = _STAGES, changes: Iterable[str] = CHANGES) -> st.SearchStrategy[LoopEdit]:
    """Up to three of the `changes`, after one of the passes in `stages`."""
    chosen = st.lists(st.sampled_from(tuple(changes)), min_size=1, max_size=3, unique=True)
    return st.builds(LoopEdit, st.sampled_from(tuple(stages)), chosen.map(tuple))
