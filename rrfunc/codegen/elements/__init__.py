"""Element operations as LLVM IR.

`expand` rewrites an operation into simpler ones, until `emit` has an instruction for each. Both dispatch on
(expression, target); the rules for `Target` hold on any GPU, and the `amd_` modules add faster ones.
"""

from rrfunc.codegen.elements import amd_conversions, amd_functions, arithmetic, conversions, transcendentals
from rrfunc.codegen.elements.emission import emit_element

__all__ = ["amd_conversions", "amd_functions", "arithmetic", "conversions", "emit_element", "transcendentals"]
