"""Edges of both graphs."""

from attrs import frozen


@frozen
class Edge:
    """A hyperedge from ordered sources to ordered destinations."""

    sources: tuple[int, ...]
    destinations: tuple[int, ...]


# fmt: off
class Sequence(Edge): """The destination runs after the source and all that it contains."""
class Body(Edge): """The destination, and all that follows it, runs inside the source."""
class Else(Edge): """As `Body`, for the other branch of a `ConditionalOp`."""

class ConstructMacroTile(Edge): """A tensor's axes, in the order of the value's, make a `MacroTile`."""
class DestructMacroTile(Edge): """A `MacroTile` is stored along these axes."""

class Transform(Edge): """An edge with index arithmetic; see `rrfunc.ir.indexing`."""
class Flatten(Transform): """Many to one: the sources are the destination's digits, the last one fastest."""
class Tile(Transform): """One to many: the destinations are the source's digits, the last one fastest."""
class Split(Transform): """One to many `SubDimension`s: the source is the sum of index times stride."""
class Join(Transform): """Many `SubDimension`s to one: the destination is the sum of index times stride."""
class PassThrough(Transform): """Each destination equals its source."""
# fmt: on


@frozen
class Swizzle(Transform):
    """(row, column) to (row, column), its own inverse: each set bit i of the row flips the column by masks[i]."""

    masks: tuple[int, ...] = ()
