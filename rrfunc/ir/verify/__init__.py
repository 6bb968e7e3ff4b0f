"""Named invariants of a graph. Each is a function that yields its violations; `invariant` adds one."""

from rrfunc.ir.verify import dataflow, edges, hopper, structure, tiles, types
from rrfunc.ir.verify.connections import Connection, connections
from rrfunc.ir.verify.invariants import INVARIANTS, Violation, invariant, verify

__all__ = [
    "INVARIANTS",
    "Connection",
    "Violation",
    "connections",
    "dataflow",
    "edges",
    "hopper",
    "invariant",
    "structure",
    "tiles",
    "types",
    "verify",
]
