"""What PyTorch must be told of a launch: which tensors it wrote, and that it cannot be differentiated or traced."""

import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, NoReturn, TypeAlias

from rrfunc.arrays.block_scaled import BlockScaled
from rrfunc.arrays.stored import Stored
from rrfunc.errors import ArgumentError, Error

Bookkeeping: TypeAlias = Callable[[Callable[[], Any], tuple[Any, ...], Any], Any]
"""(launch, arguments, out) -> what `launch()` returns, which is None if it did nothing"""


class NoGradientError(Error, RuntimeError):
    """Also a `RuntimeError`, as PyTorch's own refusals of a backward pass are."""


def refuse_gradient() -> NoReturn:
    raise NoGradientError(
        "a backward pass reached an rrfunc kernel, which has no gradient; detach its result, call it under "
        "torch.no_grad(), or give it a backward of your own in a torch.autograd.Function"
    )


def with_bookkeeping(launch: Callable[[], Any], arguments: tuple[Any, ...], out: Any) -> Any:
    bookkeeping = bookkeeping_for(arguments, out)
    return launch() if bookkeeping is None else bookkeeping(launch, arguments, out)


def bookkeeping_for(arguments: tuple[Any, ...], out: Any) -> Bookkeeping | None:
    """It depends on which arrays are tensors, and on which of those autograd is recording."""
    if (torch := sys.modules.get("torch")) is None:
        return None
    read, written = _tensors(arguments), _written(out)
    if (read or written) and is_being_traced():
        raise ArgumentError("PyTorch is tracing or faking its operations, and cannot see a kernel; use rr.torch_op")
    if torch.is_grad_enabled() and any(each.requires_grad for each in read + written):
        return _record
    if not written:
        return None
    return _count_write if written[0] is out else _count_writes


def is_being_traced() -> bool:
    """As by `make_fx` or `torch.jit.trace`, whose graph of a launch would hold only the allocation of its result."""
    torch = sys.modules["torch"]
    keys = torch._C._TorchDispatchModeKey
    return torch.jit.is_tracing() or any(torch._C._get_dispatch_mode(each) for each in (keys.PROXY, keys.FAKE))


def _tensors(values: Iterable[Any]) -> list[Any]:
    """Those among the arguments or the outputs, and within them."""
    found, tensor = [], sys.modules["torch"].Tensor
    for value in values:
        if isinstance(value, tensor):
            found.append(value)
        elif isinstance(value, BlockScaled):
            found += _tensors((value.data, value.scales))
        elif isinstance(value, Stored):
            found += _tensors((value.storage,))
    return found


def _written(out: Any) -> list[Any]:
    return [] if out is None else _tensors(out if isinstance(out, tuple | list) else (out,))


def _count_write(launch: Callable[[], Any], _: tuple[Any, ...], out: Any) -> Any:
    """A backward pass that saved the tensor earlier sees from its version that it has changed."""
    if (result := launch()) is not None:
        sys.modules["torch"].autograd.graph.increment_version(out)
    return result


def _count_writes(launch: Callable[[], Any], arguments: tuple[Any, ...], out: Any) -> Any:
    return launch() if out is None else _count_write(launch, arguments, _written(out))


def _record(launch: Callable[[], Any], arguments: tuple[Any, ...], out: Any) -> Any:
    """Each result of floats gets a history whose backward pass raises."""
    sources = [each for each in _tensors(arguments) if each.requires_grad]
    updated = [each for each in _written(out) if _is_update_of_leaf(each, sources)]
    result = _count_writes(launch, arguments, out)
    with _outside_transforms():
        for tensor in _written(result):
            if tensor.is_floating_point() and not any(tensor is each for each in updated):
                _give_history(tensor, sources)
    return result


def _outside_transforms() -> AbstractContextManager[Any]:
    """To any transform of `torch.func` that is under way, the tensors of a launch are constants."""
    torch = sys.modules["torch"]
    is_within = torch._C._are_functorch_transforms_active()
    return torch._functorch.pyfunctorch.temporarily_clear_interpreter_stack() if is_within else nullcontext()


def _is_update_of_leaf(written: Any, sources: list[Any]) -> bool:
    """A leaf can take no history, so only its own gradient may be at stake. It stays a leaf, with new values."""
    base = _base(written)
    if base.is_leaf and base.requires_grad:
        if all(_base(each) is base for each in sources):
            return True
        kind = "a leaf that requires a gradient, or a view of one"
    elif (sources or written.requires_grad) and written.is_floating_point() and _cannot_take_history(written):
        kind = "an inference tensor, or a view that autograd does not let change"
    else:
        return False
    raise ArgumentError(
        f"out is {kind}, so the gradients of the arguments would be lost; make the call under torch.no_grad()"
    )


def _base(tensor: Any) -> Any:
    return tensor if tensor._base is None else tensor._base


def _cannot_take_history(tensor: Any) -> bool:
    """Such as one of the views from `chunk`, or a view made under `no_grad`."""
    autograd = sys.modules["torch"]._C._autograd
    is_special_view = tensor._is_view() and autograd._get_creation_meta(tensor) != autograd.CreationMeta.DEFAULT
    return bool(is_special_view or tensor.is_inference())


def _give_history(tensor: Any, sources: list[Any]) -> None:
    if tensor._is_view():  # The rest of its base keeps the history that it has.
        _refusing_function().apply([tensor], tensor, *sources)
    elif sources or tensor.requires_grad:
        # Its earlier history is dropped where it can be, or a buffer that is used again and again would pile them up.
        _refusing_function().apply([tensor], *(sources or [tensor]))


@cache
def _refusing_function() -> Any:
    class RrfuncKernel(sys.modules["torch"].autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, results: list[Any], *inputs: Any) -> Any:
            """In a list, the result is no input to autograd, which therefore gives the tensor itself the history."""
            (result,) = results
            if any(result is each for each in inputs):
                context.mark_dirty(result)
            return result

        @staticmethod
        def backward(*_: Any) -> NoReturn:
            refuse_gradient()

    return RrfuncKernel


def is_under_torch_compile() -> bool:
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def outside_the_graph(function: Callable[..., Any]) -> Any:
    """`torch.compile` then calls it as it is, between two graphs, and does not try to trace the compiler."""
    return sys.modules["torch"].compiler.disable(function)
