"""Runs a generated function on NumPy, with products and sums in the types that the manual states."""

import ast
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from rrfunc.frontend import functions
from rrfunc.numerics.dtypes import as_dtype
from rrfunc.testing.operands import product_type


def _scaled(data: Any, scale: Any, axis: int = -1, block: int = 1) -> Any:
    if np.ndim(scale) and scale.shape[axis] > 1:
        scale = np.repeat(scale, block, axis)[..., : data.shape[axis]]
    return data * scale.astype(data.dtype)


def _product(a: Any, b: Any) -> Any:
    wide = product_type(as_dtype(a.dtype), as_dtype(b.dtype)).numpy
    return a.astype(wide) @ b.astype(wide)


def _sum(x: Any, *arguments: Any, **options: Any) -> Any:
    """NumPy would round a narrow float after every term."""
    dtype = as_dtype(x.dtype)
    if dtype.is_float and dtype.bits < 32:
        return x.astype(np.float32).sum(*arguments, **options).astype(x.dtype)
    return x.sum(*arguments, **options)


class _Widening(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        is_product = isinstance(node.op, ast.MatMult)
        return ast.Call(ast.Name("_product", ast.Load()), [node.left, node.right], []) if is_product else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if not (isinstance(node.func, ast.Attribute) and node.func.attr == "sum"):
            return node
        owner = [] if ast.unparse(node.func.value) == "np" else [node.func.value]
        return ast.Call(ast.Name("_sum", ast.Load()), [*owner, *node.args], node.keywords)


_HOST = SimpleNamespace(**{name: getattr(functions, name) for name in functions.__all__} | {"block_scale": _scaled})


def on_numpy(source: str) -> Callable[..., Any]:
    """The function `f` in `source`."""
    namespace: dict[str, Any] = {"rr": _HOST, "np": np, "_product": _product, "_sum": _sum}
    exec(ast.unparse(_Widening().visit(ast.parse(source))), namespace)
    return namespace["f"]  # type: ignore[no-any-return]
