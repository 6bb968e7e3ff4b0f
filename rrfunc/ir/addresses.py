"""Turns an access's index, composed from the coordinate graph's edges, into the parts of a machine address."""

from math import gcd

from attrs import evolve

from rrfunc.ir import polynomial as p
from rrfunc.ir.dimensions import LDS, ForLoop, User
from rrfunc.ir.expressions import TRUE, ZERO, Conditional, Coordinate, Expr, literal
from rrfunc.ir.graph import KernelGraph, Links, Statement
from rrfunc.ir.indexing import coordinate_at, direction_of, index_of
from rrfunc.ir.operations import OUT_OF_RANGE, Access, Address, GlobalAccess, LDSAccess, LoadTileDirect2LDS
from rrfunc.ir.polynomial import Polynomial
from rrfunc.ir.simplify import Substitution, conjunction, conjuncts, expand, is_uniform
from rrfunc.ir.traversal import leaves

_GLOBAL_REACH, _LDS_REACH = 1 << 12, 1 << 16
"""What the constant in an instruction can add."""


class Addresses:
    """Each chain is composed once. The accesses that share it differ only by what is put in for its free axes."""

    def __init__(self, graph: KernelGraph) -> None:
        self._coordinates = graph.coordinates
        self._substitutions: dict[object, Substitution] = {}
        self._offsets: dict[object, tuple[Polynomial, Polynomial]] = {}
        self._resolved: dict[object, tuple[Address, Expr]] = {}
        self._counters = set(graph.coordinates.tags_of(ForLoop))

    def resolve(self, each: Statement) -> Statement:
        """The statement with an address for each access, and with only what the address cannot say in its mask."""
        operation = each.operation
        if isinstance(operation, LoadTileDirect2LDS) and operation.load.address is None:
            store = self._direct_store(operation.store, each.links)
            assert store.address is not None
            load = self._global(operation.load, each.links, store.address.constant)
            return Statement(LoadTileDirect2LDS(load, store), *each[1:])  # type: ignore[arg-type]
        if isinstance(operation, GlobalAccess) and operation.address is None:
            return Statement(self._global(operation, each.links), *each[1:])
        if isinstance(operation, LDSAccess) and operation.address is None:
            return Statement(self._lds(operation, each.links), *each[1:])
        return each

    def _at_first(self, access: Access, links: Links) -> Substitution:
        tag = links["ELEMENT"]
        if (tag, access.first) not in self._substitutions:
            element = coordinate_at(self._coordinates, tag)
            self._substitutions[tag, access.first] = Substitution({element: literal(access.first)})
        return self._substitutions[tag, access.first]

    def _offset(self, access: Access, links: Links, memory: int, unit: int) -> tuple[Polynomial, Polynomial]:
        """Element 0's offset in bits: the part that the access's own bindings do not change, and the rest."""
        key = memory, direction_of(access), links["ELEMENT"], access.first, tuple(axis for axis, _ in access.at)
        if key not in self._offsets:
            index = expand(index_of(self._coordinates, memory, direction_of(access)))
            bits = p.plus({}, self._at_first(access, links).within(index), unit)
            bound, free = p.partition(bits, lambda product: any(not leaves(f).isdisjoint(key[-1]) for f in product))
            self._offsets[key] = free, bound
        free, bound = self._offsets[key]
        if bound and access.at not in self._substitutions:
            self._substitutions[access.at] = Substitution(access.at)
        return free, self._substitutions[access.at].within(bound) if bound else {}

    def _global(self, access: GlobalAccess, links: Links, immediate: int | None = None) -> GlobalAccess:
        user = self._coordinates.node(links["USER"], User)
        fixed, moving = self._offset(access, links, links["USER"], user.bits)
        mask = self._at_first(access, links)(access.mask)
        if p.common_factor(moving) % 8 or not all(is_uniform(factor) for product in moving for factor in product):
            fixed, moving = p.plus(fixed, moving), {}
        align = gcd(8 * user.align, p.common_factor(fixed), p.common_factor(moving)) // 8
        lane, bit = _bytes_and_bits(fixed)
        if immediate is None:
            bias, immediate = 0, max(lane.get((), 0), 0) % _GLOBAL_REACH
        else:
            bias = -_GLOBAL_REACH
        offset = p.to_expr(p.plus(lane, p.constant(-immediate - bias)))
        if access.buffered and user.parameter is not None:
            # What a loop does not change costs it nothing, once it is part of the lane's offset.
            changing = [term for term in conjuncts(mask) if self._changes(term)]
            settled = conjunction(term for term in conjuncts(mask) if term not in changing)
            offset = offset if settled is TRUE else Conditional(settled, offset, literal(OUT_OF_RANGE))
            mask = conjunction(changing)
        uniform = p.to_expr(_bytes_and_bits(moving)[0])
        return evolve(access, address=Address(offset, uniform, immediate, bias, bit, max(align, 1)), mask=mask)

    def _changes(self, expr: Expr) -> bool:
        return any(isinstance(leaf, Coordinate) and leaf.tag in self._counters for leaf in leaves(expr))

    def _in_arena(self, access: LDSAccess, links: Links) -> tuple[Polynomial, Expr, int]:
        lds = self._coordinates.node(links["LDS"], LDS)
        bits = p.plus(p.plus(*self._offset(access, links, links["LDS"], 1)), expand(access.buffer), 8 * lds.size)
        bits = p.plus(bits, p.constant(8 * (lds.offset or 0)))
        return *_bytes_and_bits(bits), max(gcd(128, p.common_factor(bits)) // 8, 1)

    def _lds(self, access: LDSAccess, links: Links) -> LDSAccess:
        place, bit, align = self._in_arena(access, links)
        constant = max(place.get((), 0), 0) % _LDS_REACH
        moving, lane = p.partition(p.plus(place, p.constant(-constant)), lambda term: any(map(self._changes, term)))
        if not all(is_uniform(factor) for product in moving for factor in product):
            lane, moving = p.plus(lane, moving), {}
        address = Address(p.to_expr(lane), p.to_expr(moving), constant, 0, bit, align)
        return evolve(access, address=address, mask=self._at_first(access, links)(access.mask))

    def _direct_store(self, access: LDSAccess, links: Links) -> LDSAccess:
        """A wave's loads are neighbours in LDS, so several can share a base and differ in their constants."""
        place, _, align = self._in_arena(access, links)
        own = self._offset(access, links, links["LDS"], 1)[0].get((), 0) // 8
        constant = own % _GLOBAL_REACH
        uniform, lane = p.partition(p.plus(place, p.constant(-constant)), lambda term: all(map(is_uniform, term)))
        return evolve(access, address=Address(p.to_expr(lane), p.to_expr(uniform), constant, 0, ZERO, align))


def _bytes_and_bits(bits: Polynomial) -> tuple[Polynomial, Expr]:
    return p.divide(bits, 8, expand), p.to_expr(p.modulo(bits, 8, expand))
