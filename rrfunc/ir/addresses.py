"""Turns an access's index, composed from the coordinate graph's edges, into the parts of a machine address."""

from functools import cache
from math import gcd

from attrs import evolve

from rrfunc.ir import polynomial as p
from rrfunc.ir.dimensions import LDS, ForLoop, Lane, MacroTileNumber, User
from rrfunc.ir.expressions import TRUE, ZERO, Conditional, Expr, literal
from rrfunc.ir.graph import KernelGraph, Links, Statement
from rrfunc.ir.indexing import coordinate_at, direction_of, index_of
from rrfunc.ir.operations import OUT_OF_RANGE, Access, Address, Bindings, GlobalAccess, LDSAccess, LoadTileDirect2LDS
from rrfunc.ir.polynomial import Polynomial
from rrfunc.ir.simplify import Substitution, conjunction, conjuncts, expand, is_uniform
from rrfunc.ir.traversal import leaves

_GLOBAL_REACH, _LDS_REACH = 1 << 12, 1 << 16
"""What the constant in an instruction can add."""


class _Chain:
    """What all accesses through one chain of edges share. Offsets are in bits."""

    def __init__(self, graph: KernelGraph, access: Access, memory: int, element: int, unit: int) -> None:
        offset = p.plus({}, expand(index_of(graph.coordinates, memory, direction_of(access))), unit)
        self.element = coordinate_at(graph.coordinates, element)
        moving = {axis for axis, _ in access.at}
        if isinstance(access, GlobalAccess) and access.buffered and graph.coordinates.node(memory, User).large:
            moving |= {coordinate_at(graph.coordinates, tag) for tag in graph.coordinates.tags_of(MacroTileNumber)}
        self.bound, self.free = p.partition_by_leaves(offset, moving)


class Addresses:
    """Each chain is composed once. The accesses that share it differ only by what is put in for its free axes."""

    def __init__(self, graph: KernelGraph) -> None:
        self._graph = graph
        self._counters = {coordinate_at(graph.coordinates, tag) for tag in graph.coordinates.tags_of(ForLoop)}
        self._lanes = graph.coordinates.tags_of(Lane)
        self._chains: dict[object, _Chain] = {}
        self._at_element = cache(lambda element, first: Substitution({element: literal(first)}))
        self._fixed = cache(lambda chain, first: self._at_element(chain.element, first).within(chain.free))
        self._moving = cache(self._bound_part)
        self._lane = cache(self._lane_part)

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

    def _chain(self, access: Access, links: Links, memory: int, unit: int) -> _Chain:
        key = memory, direction_of(access), links["ELEMENT"], *(axis for axis, _ in access.at)
        if key not in self._chains:
            self._chains[key] = _Chain(self._graph, access, memory, links["ELEMENT"], unit)
        return self._chains[key]

    def _bound_part(self, chain: _Chain, at: Bindings) -> tuple[Polynomial, Expr | None]:
        """The terms that the bindings reach, and the same in bytes if a wave's lanes and elements all share that."""
        bits = Substitution(at).within(chain.bound)
        is_shared = p.common_factor(bits) % 8 == 0 and all(is_uniform(factor) for term in bits for factor in term)
        return bits, p.to_expr(_bytes_and_bits(bits)[0]) if is_shared else None

    def _global(self, access: GlobalAccess, links: Links, immediate: int | None = None) -> GlobalAccess:
        user = self._graph.coordinates.node(links["USER"], User)
        chain = self._chain(access, links, links["USER"], user.bits)
        moving, uniform = self._moving(chain, access.at)
        mask = self._at_element(chain.element, access.first)(access.mask)
        settled: Expr = TRUE
        if access.buffered and user.parameter is not None:
            # What a loop does not change costs it nothing, once it is part of the lane's offset.
            changing = [term for term in conjuncts(mask) if not self._counters.isdisjoint(leaves(term))]
            mask, settled = conjunction(changing), conjunction(t for t in conjuncts(mask) if t not in changing)
        address = self._lane(chain, access.first, access.at if uniform is None else None, settled, immediate)
        align = gcd(user.align, address.align, 0 if uniform is None else p.common_factor(moving) // 8)
        address = Address(address.lane, uniform or ZERO, address.constant, address.bias, address.bit, align)
        return evolve(access, address=address, mask=mask)

    def _lane_part(self, chain: _Chain, first: int, at: Bindings | None, mask: Expr, immediate: int | None) -> Address:
        bits = self._fixed(chain, first)
        if at is not None:
            bits = p.plus(bits, self._at_element(chain.element, first).within(self._moving(chain, at)[0]))
        lane, bit = _bytes_and_bits(bits)
        if immediate is None:
            bias, immediate = 0, max(lane.get((), 0), 0) % _GLOBAL_REACH
        else:
            bias = -_GLOBAL_REACH
        offset = p.to_expr(p.plus(lane, p.constant(-immediate - bias)))
        offset = offset if mask is TRUE else Conditional(mask, offset, literal(OUT_OF_RANGE))
        return Address(offset, ZERO, immediate, bias, bit, _alignment(bits))

    def _in_arena(self, access: LDSAccess, links: Links) -> tuple[_Chain, Polynomial]:
        lds = self._graph.coordinates.node(links["LDS"], LDS)
        chain = self._chain(access, links, links["LDS"], 1)
        bits = p.plus(self._fixed(chain, access.first), expand(access.buffer), 8 * lds.size)
        if access.at:
            bits = p.plus(bits, self._at_element(chain.element, access.first).within(self._moving(chain, access.at)[0]))
        return chain, p.plus(bits, p.constant(8 * (lds.offset or 0)))

    def _lds(self, access: LDSAccess, links: Links) -> LDSAccess:
        chain, bits = self._in_arena(access, links)
        place, bit = _bytes_and_bits(bits)
        constant = max(place.get((), 0), 0) % _LDS_REACH
        moving, lane = p.partition_by_leaves(p.plus(place, p.constant(-constant)), self._counters)
        if not all(is_uniform(factor) for product in moving for factor in product):
            lane, moving = p.plus(lane, moving), {}
        address = Address(p.to_expr(lane), p.to_expr(moving), constant, 0, bit, _alignment(bits))
        return evolve(access, address=address, mask=self._at_element(chain.element, access.first)(access.mask))

    def _direct_store(self, access: LDSAccess, links: Links) -> LDSAccess:
        """A wave's loads are neighbours in LDS, so several can share a base and differ in their constants."""
        chain, bits = self._in_arena(access, links)
        coordinates = self._graph.coordinates
        lane = coordinate_at(coordinates, self._lanes[0])
        # The hardware places the lanes itself, so only the first one's place counts.
        of_first_lane = self._at_element(lane, 0).within
        constant = of_first_lane(self._fixed(chain, access.first)).get((), 0) // 8 % _GLOBAL_REACH
        bits, size = of_first_lane(bits), len(access.slots) * coordinates.node(links["LDS"], LDS).dtype.bits
        uniform = p.to_expr(p.plus(_bytes_and_bits(bits)[0], p.constant(-constant)))
        align = gcd(_alignment(bits), size // 8)
        return evolve(access, address=Address(lane * (size // 8), uniform, constant, 0, ZERO, align))


def _alignment(bits: Polynomial) -> int:
    return max(gcd(128, p.common_factor(bits)) // 8, 1)


def _bytes_and_bits(bits: Polynomial) -> tuple[Polynomial, Expr]:
    if p.common_factor(bits) % 8 == 0:
        return {product: n // 8 for product, n in bits.items()}, ZERO
    return p.divide(bits, 8, expand), p.to_expr(p.modulo(bits, 8, expand))
