"""Whatever the types, layouts, sizes and schedule, matmul is exact or refuses the schedule."""

from math import prod

import numpy as np
import pytest
from attrs import evolve
from hypothesis import event, given, settings
from hypothesis import strategies as st

import rrfunc as rr
from rrfunc.library.matmul import plan_matmul
from rrfunc.testing.scheduling import schedules
from rrfunc.tuning.samples import exact_elements
from tests.library.support import accumulator_of, assert_equal, devices, operand

NARROW = (rr.fp4, rr.fp8, rr.fp6, rr.bf6, rr.bf8, rr.fp8_fnuz, rr.bf8_fnuz)
FLOATS = (rr.f16, rr.bf16, rr.f32, *NARROW)
SCALE_LAYOUTS = (None, None, None, rr.pre_swizzle_scale_gfx950(), rr.pre_swizzle_scale(64, 4, 4), rr.pre_tile(32, 4))

type_pairs = st.one_of(
    st.sampled_from((*FLOATS, rr.i8, rr.f64)).map(lambda dtype: (dtype, dtype)),
    st.tuples(st.sampled_from(NARROW[:5]), st.sampled_from(NARROW[:5])),
    st.tuples(st.sampled_from(FLOATS), st.sampled_from(FLOATS)),
)
sides = st.one_of(st.integers(2, 150), st.sampled_from((64, 16, 80, 128, 144, 1, 0)))
depths = st.one_of(st.integers(2, 400), st.sampled_from((128, 96, 256, 384, 640, 1, 0)))


@st.composite
def placed(draw, values):
    """The same values in memory of any order, with gaps, an offset and now and then a step of 2 or -1."""
    order = draw(st.permutations(range(values.ndim)))
    offset, gap = draw(st.sampled_from(((0, 0), (0, 0), (0, 16), (1, 3), (0, 1), (2, 0))))
    step = draw(st.sampled_from((1,) * 8 + (2, -1)))
    *outer, inner = (values.shape[axis] for axis in order)
    junk = np.nan if values.dtype.kind != "i" else 99
    with np.errstate(invalid="ignore"):
        memory = np.full((*outer, offset + inner * abs(step) + gap), junk).astype(values.dtype)
    view = memory[..., offset : offset + inner * abs(step)][..., ::step].transpose(np.argsort(order))
    view[...] = values
    return view


@st.composite
def arguments(draw, shape, dtype, k_axis, accumulator):
    scaled = dtype in NARROW and draw(st.booleans())
    argument, values = operand(
        draw(st.integers(0, 9)), shape, dtype, k_axis=k_axis, scaled=scaled, accumulator=accumulator
    )
    if not scaled:
        return draw(placed(argument)), values
    if draw(st.integers(0, 3)) == 3:
        across_k = rr.Stored.of(argument.stored_data.unpack(), -3 - k_axis)
        argument = rr.BlockScaled(across_k, draw(placed(argument.scales)), k_axis)
    return argument.with_layout(scales=draw(st.sampled_from(SCALE_LAYOUTS))), values


def is_quick_to_compile(schedule):
    return prod(schedule.tile) <= 128 * prod(schedule.instruction) * prod(schedule.waves)


@pytest.mark.parametrize("device", devices())
@settings(max_examples=max(settings().max_examples // 4, 1))
@given(data=st.data())
def test_exact_or_refused(device, data):
    draw = data.draw
    (a_type, b_type), m, n, k = draw(type_pairs), draw(sides), draw(sides), draw(depths)
    a_batch, b_batch = draw(st.sampled_from((((), ()),) * 4 + (((2,), (2,)), ((), (3,)), ((2, 1), (2,)))))
    accumulator = accumulator_of(a_type, b_type)
    # Hopper's instruction for 8-bit floats, which a schedule or a bf16 result chooses, sums in some 14 bits.
    summed_in = rr.f16 if device.startswith("cuda") and {a_type, b_type} <= {rr.fp8, rr.bf8} else accumulator
    a, a_values = draw(arguments((*a_batch, m, k), a_type, -1, summed_in))
    b, b_values = draw(arguments((*b_batch, k, n), b_type, -2, summed_in))
    product = (a_values @ b_values).astype(accumulator.numpy)

    dtype = draw(st.sampled_from((rr.f32, rr.f16, rr.bf16))) if accumulator is rr.f32 else accumulator
    alpha, beta = draw(st.sampled_from(((1, 0), (1, 0), (-2, 0), (1, 1), (2, -4))))
    c = draw(placed(exact_elements(np.random.default_rng(0), draw(st.sampled_from((product.shape, (n,)))), dtype)))
    out = draw(st.none() | placed(np.zeros(product.shape, dtype.numpy)))
    call = {"c": c, "alpha": alpha, "beta": beta, "out": out, "out_dtype": dtype}

    schedule = None
    if draw(st.integers(0, 3)):
        jit, given_arguments = plan_matmul(a, b, **call)
        variant, _ = jit.variant(*given_arguments, out=out, device=device)
        schedule = draw(schedules(rr.translate(variant.command, variant.target)).filter(is_quick_to_compile))
        if steps := draw(st.sampled_from((0, 0, 3, 5))):
            # Such tiles do not divide evenly among the lanes that copy them.
            schedule = evolve(schedule, tile=(*schedule.tile[:2], steps * schedule.instruction[2]))
    try:
        found = rr.matmul(a, b, **call, device=device, schedule=schedule)
    except (rr.ScheduleError, rr.TargetError):
        assert schedule is not None
        event("refused")
    else:
        assert_equal(found, alpha * product + beta * c.astype(accumulator.numpy), dtype)
