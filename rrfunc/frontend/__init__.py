"""From a Python function or an explicit `Command` to a kernel graph."""

from rrfunc.frontend.command import Command
from rrfunc.frontend.specs import Scalar, ScaledTensor, Spec, Tensor
from rrfunc.frontend.tracing import trace
from rrfunc.frontend.translation import translate

__all__ = ["Command", "Scalar", "ScaledTensor", "Spec", "Tensor", "trace", "translate"]
