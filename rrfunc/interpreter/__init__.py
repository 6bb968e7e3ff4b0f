"""What a graph means at any stage, in NumPy. Register a rule with `execute` to teach it an operation."""

from rrfunc.interpreter import accesses, hopper, hopper_products, registers, tensors, tiles
from rrfunc.interpreter.control import execute
from rrfunc.interpreter.launch import interpret
from rrfunc.interpreter.machine import Lanes, Machine, Tensors

__all__ = [
    "Lanes",
    "Machine",
    "Tensors",
    "accesses",
    "execute",
    "hopper",
    "hopper_products",
    "interpret",
    "registers",
    "tensors",
    "tiles",
]
