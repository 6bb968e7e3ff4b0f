"""What the elements of one access have in common."""

from collections.abc import Callable
from typing import Any

from attrs import evolve

from rrfunc.ir.expressions import Coordinate, Expr, literal
from rrfunc.ir.graph import Statement
from rrfunc.ir.operations import Access, LoadTileDirect2LDS
from rrfunc.ir.polynomial import Polynomial, partition_by_leaves, recombine
from rrfunc.ir.simplify import Substitution, conjuncts, expand
from rrfunc.ir.traversal import leaves


def in_vectors(axis: Coordinate, width: int) -> tuple[Substitution, Coordinate]:
    """A substitution that reads `axis` as (which vector, place in it), and the coordinate of that place."""
    vector, place = Coordinate(-1, axis.high // width, False), Coordinate(-2, width - 1, False)
    return Substitution({axis: vector * width + place}), place


def stride_within(index: Expr, axis: Coordinate, width: int) -> tuple[int | None, Polynomial]:
    """The constant step of `index` within each `width` values of `axis`, if it has one, and its first value."""
    substitution, place = in_vectors(axis, width)
    moving, rest = partition_by_leaves(recombine(substitution.within(expand(index)), expand), {place})
    return (moving.get((place,), 0) if moving.keys() <= {(place,)} else None), rest


def cutting_terms(mask: Expr, element: Coordinate, width: int) -> list[Expr]:
    """The terms of a mask that can hold for some elements of a vector and not for others."""
    if width == 1:
        return []
    substitution, place = in_vectors(element, width)
    return [term for term in conjuncts(mask) if element in leaves(term) and place in leaves(substitution(term))]


def pieces(whole: Statement, width: int) -> list[Statement]:
    """An access as several, of `width` elements each."""
    access = whole.operation
    assert isinstance(access, Access)
    return [
        Statement(evolve(access, slots=access.slots[i : i + width], first=access.first + i), whole.links)
        for i in range(0, len(access.slots), width)
    ]


def parts_of(each: Statement) -> tuple[Access, ...]:
    """The accesses that a statement makes."""
    operation = each.operation
    if isinstance(operation, LoadTileDirect2LDS):
        return operation.load, operation.store
    return (operation,) if isinstance(operation, Access) else ()


def with_parts(each: Statement, change: Callable[[Any], Any]) -> Statement:
    """The statement with `change` applied to each of its accesses."""
    parts = [change(part) for part in parts_of(each)]
    if not parts:
        return each
    return Statement(LoadTileDirect2LDS(*parts) if len(parts) == 2 else parts[0], *each[1:])


def whole_vectors(each: Statement, element: Coordinate) -> Statement:
    """The statement with each mask saying of all elements what it said of the first."""

    def of_first(access: Access) -> Access:
        if element not in leaves(access.mask):
            return access
        return evolve(access, mask=Substitution({element: literal(access.first)})(access.mask))

    return with_parts(each, of_first)
