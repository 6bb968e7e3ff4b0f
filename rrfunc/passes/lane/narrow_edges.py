"""Handles the vectors that the end of a row cuts in two.

accesses   ->   if no vector of this workgroup is cut: accesses, else: the same, in smaller pieces
"""

from collections.abc import Iterator
from functools import cache

from attrs import evolve

from rrfunc.analysis.contiguity import cutting_terms, in_vectors, parts_of, pieces, whole_vectors
from rrfunc.ir.chains import is_workgroup_wide
from rrfunc.ir.dimensions import ThreadTile, User
from rrfunc.ir.editor import Editor
from rrfunc.ir.expressions import FALSE, ZERO, Coordinate, Equal, Expr, LessThan
from rrfunc.ir.graph import KernelGraph, Program, Statement
from rrfunc.ir.operations import Break, ConditionalOp, GlobalAccess, LoadTileDirect2LDS
from rrfunc.ir.polynomial import partition, polynomial_range, to_expr
from rrfunc.ir.simplify import conjunction, simplify
from rrfunc.passes.declaration import Property, declare_pass

_LOADS_IN_FLIGHT = 48


@declare_pass(
    needs=("split_accesses",),
    precedes=("add_barriers",),
    idempotent=True,
    leaves=Property("no mask that cuts a vector"),
)
def narrow_edges(graph: KernelGraph) -> KernelGraph:
    """Afterwards each mask holds for the whole of its access or for none of it."""
    editor = Editor(graph)
    program = _Narrower(editor).block(graph.program)
    return graph if program == graph.program else editor.finish(program)


class _Narrower:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._cutting_terms = cache(cutting_terms)

    def block(self, block: Program) -> Program:
        """Each run of plain statements is handled as one, so that its loads stay together."""
        result: list[Statement] = []
        run: list[Statement] = []
        for each in block:
            if each.body or each.orelse or isinstance(each.operation, Break):
                result += [*self._run(run), each._replace(body=self.block(each.body), orelse=self.block(each.orelse))]
                run = []
            else:
                run.append(each)
        return (*result, *self._run(run))

    def _cut(self, each: Statement) -> list[Expr]:
        parts = parts_of(each)
        if not parts or not isinstance(parts[0], GlobalAccess):
            return []
        return self._cutting_terms(parts[0].mask, self._editor.coordinate(each.links["ELEMENT"]), len(parts[0].slots))

    def _run(self, run: list[Statement]) -> list[Statement]:
        cut = [i for i, each in enumerate(run) if self._cut(each)]
        if not cut:
            return run
        middle = run[cut[0] : cut[-1] + 1]
        tests = dict.fromkeys(
            (term, self._editor.coordinate(each.links["ELEMENT"]), len(parts_of(each)[0].slots))
            for each in middle
            for term in self._cut(each)
        )
        condition = conjunction(self._none_is_cut(*test) for test in tests)
        wide = tuple(self._whole(each) if self._cut(each) else each for each in middle)
        narrow = tuple(self._narrowed(middle))
        chosen = narrow if condition is FALSE else [Statement(ConditionalOp(condition), body=wide, orelse=narrow)]
        return [*run[: cut[0]], *chosen, *run[cut[-1] + 1 :]]

    def _none_is_cut(self, term: Expr, element: Coordinate, width: int) -> Expr:
        """The workgroup is wholly inside the tensor, or the row ends where a vector does."""
        if not isinstance(term, LessThan):
            return FALSE
        substitution, place = in_vectors(element, width)
        varying, shared = partition(
            substitution.expand(term.lhs - term.rhs),
            lambda product: not all(is_workgroup_wide(self._editor, each) for each in product),
        )
        is_inside = to_expr(shared) + min(polynomial_range(varying)[1], 1 << 62) < 0
        in_step = varying.get((place,)) == 1 and all(n % width == 0 or key == (place,) for key, n in varying.items())
        return simplify(is_inside | Equal(simplify(to_expr(shared) % width), ZERO) if in_step else is_inside)

    def _whole(self, each: Statement) -> Statement:
        return whole_vectors(each, self._editor.coordinate(each.links["ELEMENT"]))

    def _narrowed(self, run: list[Statement]) -> Iterator[Statement]:
        """A direct load goes through registers, and its store waits until a fair number of loads are on their way."""
        stores: list[Statement] = []
        for each in run:
            copy = each.operation
            is_cut_copy = isinstance(copy, LoadTileDirect2LDS) and self._cut(each)
            if not is_cut_copy or sum(len(parts_of(store)[0].slots) for store in stores) >= _LOADS_IN_FLIGHT:
                yield from stores
                stores = []
            if isinstance(copy, LoadTileDirect2LDS) and is_cut_copy:
                slots = tuple(range(len(copy.load.slots)))
                tile = self._editor.add(ThreadTile(self._editor.node(each.links["USER"], User).dtype, len(slots)))
                links = each.links.set("TILE", tile)
                stores.append(Statement(evolve(copy.store, slots=slots), links.discard("USER")))
                yield from self._uncut_pieces(Statement(evolve(copy.load, slots=slots), links.discard("LDS")))
            else:
                yield from self._uncut_pieces(each) if self._cut(each) else [each]
        yield from stores

    def _uncut_pieces(self, each: Statement) -> list[Statement]:
        """The widest that the known divisors of the sizes allow."""
        (access,), element = parts_of(each), self._editor.coordinate(each.links["ELEMENT"])
        bits, width = self._editor.node(each.links["USER"], User).bits, len(access.slots) // 2
        while width > 1 and (bits == 6 or self._cutting_terms(access.mask, element, width)):
            width //= 2
        return pieces(each, width)
