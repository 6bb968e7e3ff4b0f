"""Gradients never vanish silently, and no tensor without memory reaches a kernel: on a first call or a repeated one."""

import pytest

import rrfunc as rr
from rrfunc.runtime.calling import Caller
from tests.library.support import gpus

torch = pytest.importorskip("torch")
forward_ad = torch.autograd.forward_ad
EMULATOR = "emulator:gfx950"
NO_GRADIENT = "has no gradient"


@pytest.fixture(params=["cpu", "cuda"])
def place(request):
    if request.param == "cuda" and not (torch.cuda.is_available() and gpus()):
        pytest.skip("there is no GPU")
    return request.param


@pytest.fixture
def device(place):
    return EMULATOR if place == "cpu" else None


@pytest.fixture
def ones(place):
    return lambda *shape, **options: torch.ones(shape or (4, 4), device=place, **options)


def product(x, w):
    return x @ w


def repeat_unchecked(monkeypatch):
    """As on a GPU, a call that looks like an earlier one skips the full check. Here it copies the earlier result."""
    full_call = Caller.full_call

    def remembering(*call):
        result, _ = full_call(*call)
        earlier = result.detach().clone()
        return result, lambda _, out, __: earlier.clone() if out is None else (out.data.copy_(earlier), out)[1]

    monkeypatch.setattr(Caller, "full_call", remembering)


@pytest.fixture(params=["jit", "kernel", "matmul", "repeated"])
def multiply(request, device, ones, monkeypatch):
    """It has been called before, so on a GPU the next call like that one skips the full check."""
    if request.param == "repeated":
        repeat_unchecked(monkeypatch)
    jitted = rr.jit(product, device)
    kernel = jitted.kernel(ones(), ones())
    function = {"kernel": kernel, "matmul": rr.matmul}.get(request.param, jitted)
    for out in (None, ones()):
        function(ones(), ones(), out=out, device=device)
    return lambda *arguments, **options: function(*arguments, **options, device=device)


def test_out_spoils_what_autograd_saved(multiply, ones):
    w, saved = ones(requires_grad=True), ones()
    loss = (w * saved).sum()
    with pytest.raises(rr.ArgumentError):
        multiply(ones(4, 3), ones(), out=saved)
    assert saved._version == 0
    assert multiply(ones(), ones(), out=saved) is saved
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_every_given_output_is_counted(device, ones):
    both, first, whole = rr.jit(lambda x: (x + 1, x + 2), device), ones(), ones(2, 4, 4)
    for count in (1, 2):
        both(ones(), out=(first, rr.Stored(whole[1], rr.f32)))
        both(ones(), out=[None, first])
        assert (first._version, whole._version) == (2 * count, count)


@pytest.mark.parametrize("make_out", [lambda ones: None, lambda ones: ones(), lambda ones: ones(2, 4, 4)[1]])
def test_the_forward_pass_works_and_a_backward_pass_raises(multiply, ones, make_out):
    for _ in range(2):
        w = ones(requires_grad=True)
        with torch.no_grad():
            assert not multiply(ones(), w, out=make_out(ones)).requires_grad
        y = multiply(ones(), w, out=make_out(ones))
        assert (y.add_(1) == 5).all()
        with pytest.raises(rr.Error, match=NO_GRADIENT):
            (y + w).sum().backward()
        (y.detach() * w).sum().backward()


def test_an_overwritten_result_no_longer_passes_its_old_gradient(multiply, ones):
    hidden = ones(requires_grad=True) * 2
    multiply(ones(), ones(), out=hidden)
    with pytest.raises(rr.Error, match=NO_GRADIENT):
        hidden.sum().backward()


def test_a_buffer_that_is_used_again_keeps_no_pile_of_histories(multiply, ones):
    w, buffer = ones(requires_grad=True), ones()
    for _ in range(3):
        multiply(ones(), w, out=buffer)
    assert [node.variable is w for node, _ in buffer.grad_fn.next_functions] == [True]


def test_a_leaf_may_be_updated_but_cannot_swallow_another_gradient(device, ones):
    step, w = rr.jit(lambda w, gradient: w - gradient, device), ones(requires_grad=True)
    for count in (1, 2):
        assert step(w, ones(), out=w) is w
        assert (w.is_leaf, w._version) == (True, count)
    other = ones(requires_grad=True)
    step(w, other, out=ones(requires_grad=True) * 1)
    with torch.inference_mode():
        inferred = ones()
    for out in (w, w[:], ones(8, 4).chunk(2)[0], inferred):
        with pytest.raises(rr.ArgumentError, match=r"under torch.no_grad\(\)"):
            step(w, other, out=out)
        assert (out == (-1 if out.requires_grad else 1)).all()
    with torch.no_grad():
        step(w, other, out=w)


def test_gradients_of_scales_and_of_numbers_are_not_lost(device, ones):
    scales = ones(4, 1, requires_grad=True)
    weights, number = rr.BlockScaled(ones(4, 32).half(), scales), torch.tensor(2.0, requires_grad=True)
    for _ in range(2):
        for y in (rr.jit(lambda w: w * 2, device)(weights), rr.jit(lambda x, s: x * s, device)(ones(), number)):
            assert (y == 2).all()
            with pytest.raises(rr.Error, match=NO_GRADIENT):
                y.sum().backward()
    assert not rr.jit(lambda s: s > 0, device)(scales).requires_grad


def test_tensors_of_rank_zero_alone_give_a_tensor():
    for wrap in (rr.jit, rr.torch_op):
        y = wrap(lambda s: s * 3, device=EMULATOR)(torch.tensor(2.0, requires_grad=True))
        assert (y.item(), y.requires_grad) == (6, True)


def test_a_kernel_can_be_given_a_backward_of_ones_own(device, ones):
    class Triple(torch.autograd.Function):
        forward = backward = staticmethod(lambda _, x: rr.jit(lambda x: x * 3, device)(x))

    Triple.apply(w := ones(requires_grad=True)).sum().backward()
    assert (w.grad == 3).all()


def test_inference_mode_and_constants_of_a_transform(multiply, ones):
    w = ones(requires_grad=True)
    with torch.inference_mode():
        assert (multiply(ones(), w, out=(inferred := ones())) == 4).all()
    assert (inferred == 4).all() and multiply(inferred, w).requires_grad
    x = ones()
    assert (torch.vmap(lambda row: row * multiply(x, w))(x) > 0).all()


def freed(tensor, size=0):
    tensor.untyped_storage().resize_(size)
    return tensor


class Wrapper(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, device=inner.device)

    @classmethod
    def __torch_dispatch__(cls, *_, **__):
        raise NotImplementedError


HOLLOW = {
    "freed": lambda ones: freed(ones()),
    "shrunk": lambda ones: freed(ones(), 60),
    "rows of freed": lambda ones: freed(ones(8, 4)[4:]),
    "rows of shrunk": lambda ones: freed(ones(8, 4)[4:], 64),
    "wrapper": lambda ones: Wrapper(ones()),
    "zeros": lambda ones: torch._efficientzerotensor((4, 4), device=ones().device),
    "negated": lambda ones: torch._neg_view(ones()),
    "meta": lambda ones: ones().to("meta"),
    "fake": lambda ones: torch._subclasses.FakeTensorMode().from_tensor(ones()),
    "lazy": lambda ones: torch.nn.UninitializedParameter(),
}


@pytest.mark.parametrize("kind", HOLLOW)
def test_a_tensor_whose_memory_is_not_its_values_is_refused(multiply, ones, kind):
    for call in (lambda hollow: multiply(ones(), hollow), lambda hollow: multiply(ones(), ones(), out=hollow)):
        with pytest.raises(rr.ArgumentError, match=r"tensor must be|storage does not hold"):
            call(HOLLOW[kind](ones))


def test_storage_that_is_freed_after_it_was_wrapped_is_refused(device, ones):
    weights, widen = rr.BlockScaled(ones(4, 32).half(), ones(4, 1)), rr.jit(lambda w: w * 2, device)
    widen(weights)
    freed(weights.scales)
    with pytest.raises(rr.ArgumentError, match="storage does not hold"):
        widen(weights)


def with_tangent(function, x):
    with forward_ad.dual_level():
        return function(forward_ad.make_dual(x, x.clone()))


FORWARD_MODES = {
    "dual": with_tangent,
    "jvp": lambda f, x: torch.func.jvp(f, (x,), (x,)),
    "outer jvp": lambda f, x: torch.func.jvp(lambda a: torch.func.jvp(lambda b: f(a) * b, (x,), (x,))[1], (x,), (x,)),
}
TRANSFORMS = {
    "grad": lambda f, x: torch.func.grad(lambda a: f(a).sum())(x),
    "vmap": lambda f, x: torch.vmap(f)(x[None]),
    "make_fx": lambda f, x: torch.fx.experimental.proxy_tensor.make_fx(f)(x),
}


@pytest.mark.parametrize("name", FORWARD_MODES | TRANSFORMS)
def test_what_pytorch_could_not_follow_through_a_kernel_is_refused(multiply, ones, name):
    w = ones()
    with pytest.raises(rr.ArgumentError, match=r"tangent|torch\.func|tracing"):
        (FORWARD_MODES | TRANSFORMS)[name](lambda x: multiply(x, w), ones())


@pytest.mark.parametrize("name", FORWARD_MODES)
def test_an_operator_drops_no_tangent(device, ones, name):
    with pytest.raises(rr.ArgumentError, match="tangent"):
        FORWARD_MODES[name](rr.torch_op(lambda x: x * x, device=device), ones())


def test_a_kernel_runs_between_compiled_graphs(multiply, ones):
    torch.compiler.reset()
    w = ones(requires_grad=True)
    y = torch.compile(lambda x: multiply(x + 1, w) + w, backend="eager")(ones())
    assert (y == 9).all()
    with pytest.raises(rr.Error, match=NO_GRADIENT):
        y.sum().backward()


@pytest.mark.parametrize("is_compiled", [False, True])
def test_an_operator_runs_forward_and_only_a_backward_pass_through_it_raises(device, ones, is_compiled):
    operator, w = rr.torch_op(lambda x, w, s: (x * w * s, x > s), device=device), ones(requires_grad=True)

    def model(x):
        return operator(x, w, 3.0)[0] + w, w * 2

    model = torch.compile(model, backend="aot_eager", fullgraph=True) if is_compiled else model
    assert (model(ones())[0] == 4).all()
    with pytest.raises(rr.Error, match=NO_GRADIENT):
        model(ones())[0].sum().backward()
    w.grad = None
    model(ones())[1].sum().backward()
    assert (w.grad == 2).all()


def test_the_interpreter_counts_its_writes_too():
    graph, out = rr.translate(rr.trace(lambda x: x + 1, rr.Tensor(rr.f32, 1)), "gfx950"), torch.zeros(3)

    rr.interpret(graph, torch.ones(3), out=out)

    assert (out.tolist(), out._version) == ([2, 2, 2], 1)
