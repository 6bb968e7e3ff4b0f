import re

import numpy as np
import pytest

import rrfunc as rr
from tests.runtime.arrays import Foreign, integers

torch = pytest.importorskip("torch")
DEVICE = "emulator:gfx950"
X = torch.tensor(integers((5, 64), np.float32))
WEIGHTS = rr.quantize(integers((24, 64), np.float32, 1), rr.fp4)


def linear(x, w, bias, alpha):
    return rr.relu(x @ w.T * alpha + bias)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.int16])
def test_tensors_give_tensors(dtype):
    x, negate = X.to(dtype).T[1:], rr.jit(lambda x: -x, DEVICE)
    result = negate(x)
    assert result.dtype == dtype
    assert torch.equal(result.float(), -X.T[1:])
    assert np.array_equal(negate(Foreign(x)).astype(np.float32), -X.T[1:])


def test_a_checkpoints_tensors_are_used_as_they_are():
    data, scales = torch.tensor(WEIGHTS.data), torch.tensor(WEIGHTS.scales)
    for weights in (
        rr.BlockScaled(data, scales, dtype=rr.fp4),
        rr.BlockScaled(data.view(torch.float4_e2m1fn_x2), scales.view(torch.float8_e8m0fnu)),
    ):
        assert weights.data.data_ptr() == data.data_ptr()
        assert np.array_equal(weights.T.dequantize(), WEIGHTS.dequantize().T)
        assert np.array_equal(rr.jit(lambda w: w.T + 0, DEVICE)(weights), WEIGHTS.dequantize().T)


@pytest.mark.parametrize("x", [X.to("meta"), X.to_sparse(), X.to(torch.complex64).conj().imag])
def test_tensors_without_plain_memory_are_refused(x):
    with pytest.raises(rr.ArgumentError, match="x: a tensor must be"):
        rr.jit(lambda x: x + 1, DEVICE)(x)


def test_the_operator_stays_in_one_compiled_graph():
    operator, graphs = rr.torch_op(linear, device=DEVICE), []
    weights, bias = WEIGHTS.with_layout(rr.pre_tile(8, 2)).map(torch.from_numpy), torch.arange(24.0)

    def model(x):
        return operator(x.bfloat16(), weights, bias, 0.5).sum(1)

    def backend(graph, inputs):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    compiled = torch.compile(model, backend=backend, fullgraph=True)
    for rows in (5, 4, 3):
        expected = torch.relu(X[:rows] @ torch.tensor(WEIGHTS.dequantize()).T * 0.5 + bias).sum(1)
        assert torch.equal(compiled(X[:rows]), expected)
        assert torch.equal(model(X[:rows]), expected)
    assert len(graphs) == 2  # The second has a symbolic number of rows.
    assert all("torch.ops.rrfunc" in code for code in graphs)


def test_the_operator_returns_several_results_and_takes_only_tensors():
    operator = rr.torch_op(lambda x, n: (x + n, x > n), device=DEVICE)
    total, greater = torch.compile(operator, backend="eager", fullgraph=True)(X.int(), 2)
    assert torch.equal(total, X.int() + 2)
    assert torch.equal(greater, X > 2)
    with pytest.raises(rr.ArgumentError, match="must be a tensor"):
        operator(X.numpy(), 2)


def test_the_operator_takes_packed_pairs_of_fp4():
    pairs = torch.tensor(WEIGHTS.data).view(torch.float4_e2m1fn_x2)
    for given in (pairs, pairs.T, pairs[:, :1]):
        assert torch.equal(rr.torch_op(widen, device=DEVICE)(given), rr.jit(widen, DEVICE)(given))


def widen(x):
    return x.astype(rr.f32)


def test_the_operator_runs_its_function_once_a_call_and_takes_meta_tensors():
    factors = iter(range(1, 9))
    operator = rr.torch_op(lambda x: (x.T * next(factors)).astype(rr.f16), device=DEVICE)
    for factor in (1, 2):
        assert torch.equal(operator(X), (X.T * factor).half())
    outline = operator(X.to("meta"))
    assert (outline.shape, outline.dtype) == (X.T.shape, torch.float16)


def test_a_compiled_graph_says_what_the_operator_returns_and_never_gets_anything_else():
    """PyTorch's disk caches are keyed on the graph, and know an operator only by its name."""
    graphs, factor, dtype, turn = [], 2, rr.f16, False
    operator = rr.torch_op(lambda x: ((x.T if turn else x) * factor).astype(dtype), device=DEVICE)

    def backend(graph, inputs):
        graphs.append(graph.code)
        return graph

    compiled = torch.compile(lambda x: operator(x), backend=backend, fullgraph=True)
    for factor in (2, 3):
        assert torch.equal(compiled(X), (X * factor).half())
    for dtype, turn, expected in ((rr.bf16, False, X * 3), (rr.bf16, True, X.T * 3)):  # noqa: B007
        with pytest.raises(rr.CommandError, match="has changed"):
            compiled(X)
        assert torch.equal(compiled(X), expected.bfloat16())
        assert torch.equal(operator(X), expected.bfloat16())
    promises = [re.search(r"\(\['\w+'\], [^\"]*", code)[0] for code in graphs]
    assert promises == ["(['f16'], ((0, 0), (0, 1)))", "(['bf16'], ((0, 0), (0, 1)))", "(['bf16'], ((0, 1), (0, 0)))"]


@pytest.mark.parametrize(
    "call",
    [
        lambda: rr.torch_op(3),
        lambda: rr.torch_op(widen, colour=1),
        lambda: rr.torch_op(widen, device=DEVICE)(),
        lambda: rr.torch_op(widen, device=DEVICE)(x=X),
        lambda: rr.torch_op(widen, device=DEVICE)(X, X),
        lambda: rr.torch_op(widen, device=DEVICE)(X.to(torch.complex64)),
        lambda: rr.torch_op(widen, device=DEVICE)(WEIGHTS),
        lambda: rr.torch_op(lambda x, n: x * n, device=DEVICE)(X, 2**70),
    ],
)
def test_bad_uses_of_an_operator_are_refused(call):
    with pytest.raises(rr.Error):
        call()
