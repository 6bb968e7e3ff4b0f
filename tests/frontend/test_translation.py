"""The graphs that commands become. The counts and tags are those that rocRoller's tests expect."""

from collections import Counter

import pytest

import rrfunc as rr
from rrfunc import ir, ops
from rrfunc.analysis.slices import backward_slice
from rrfunc.frontend.command import OPERATION_LIMIT
from tests.frontend import commands
from tests.frontend.commands import matrix


def translated(command):
    graph = rr.translate(command, "gfx950")
    assert rr.verify(graph) == ()
    return graph


def census(part):
    return Counter(type(each).__name__ for each in (*part.nodes.values(), *part.edges.values()))


def test_a_linear_command():
    graph = translated(commands.vectors())
    # rocRoller has 3 Split. Its store's Split has no meaning going forward above rank 1, so ours is a Tile.
    assert census(graph.coordinates) == Counter(User=3, SubDimension=3, Linear=5, Split=2, Tile=1, Flatten=2, Join=1)
    assert census(graph.control) == Counter(Kernel=1, LoadLinear=2, Assign=3, StoreLinear=1, Body=2, Sequence=6)


def test_a_command_on_scalars_with_no_store():
    graph = rr.translate(commands.scalars(), "gfx950")
    assert census(graph.coordinates) == Counter(User=2, VGPR=5)
    assert census(graph.control) == Counter(Kernel=1, LoadVGPR=2, Assign=3, Body=2, Sequence=5)


def ends(graph):
    """The tensors that edges lead out of, and those that they lead into."""
    part = graph.coordinates
    return [[tag for tag in part.tags_of(ir.User) if not edges(tag)] for edges in (part.edges_into, part.edges_from)]


def test_a_product():
    graph = translated(commands.product())
    assert census(graph.coordinates) == Counter(
        User=3, SubDimension=6, MacroTile=3, Split=2, ConstructMacroTile=2, DestructMacroTile=1, Join=1
    )
    assert graph.coordinates.tags_of(ir.SubDimension) == [2, 3, 8, 9, 15, 16]
    assert {tag: graph.coordinates.nodes[tag].rank for tag in graph.coordinates.tags_of(ir.MacroTile)} == {
        4: 2,
        10: 2,
        13: 0,
    }
    assert ends(graph) == [[1, 7], [14]] and graph.coordinates.tags_of(ir.User) == [1, 7, 14]
    names = {tag: type(each).__name__ for tag, each in graph.control.nodes.items()}
    assert names == {1: "Kernel", 2: "LoadTiled", 4: "LoadTiled", 6: "TensorContraction", 9: "StoreTiled"}
    assert Counter(map(type, graph.control.edges.values())) == {ir.Body: 2, ir.Sequence: 3}


def test_a_scaled_product():
    graph = translated(commands.product(scaled=True))
    roots, leaves = ends(graph)
    assert (len(roots), len(leaves)) == (4, 1) and roots + leaves == graph.coordinates.tags_of(ir.User)
    assert [
        each.links["USER"] for each in backward_slice(graph.program, leaves) if "USER" in each.links
    ] == roots + leaves
    (contraction,) = graph.control.tags_of(ir.TensorContraction)
    parents = sorted(edge.sources[0] for edge in graph.control.edges_into(contraction))
    assert parents == graph.control.tags_of(ir.LoadTiled) and len(parents) == 4
    assert [each.name for each in graph.parameters] == [f"Tensor_{tag}" for tag in (0, 2, 5, 7, 11)]


def test_a_gemm():
    graph = translated(commands.gemm())
    assert (census(graph.coordinates).total(), census(graph.control).total()) == (31, 25)


def test_linear_loads_and_stores_keep_literal_sizes_and_strides():
    tensor = rr.Tensor(rr.f32, 2, sizes=(3, 5), strides=(16, 2))
    graph = translated(rr.Command([tensor, ops.LoadLinear(0), tensor, ops.StoreLinear(1, 2)]))
    axes = [graph.coordinates.nodes[tag] for tag in graph.coordinates.tags_of(ir.SubDimension)]
    assert [(each.size.value, each.stride.value) for each in axes] == [(3, 16), (5, 2)] * 2


def test_constants_hang_from_the_one_root_and_an_input_used_twice_is_ordered_once():
    graph = translated(rr.trace(lambda x: (x * x) + rr.random_state(7), rr.Tensor(rr.u32, 1)))
    assert len(set(graph.control.edges.values())) == len(graph.control.edges)
    operations = [ops.Literal(2.0, rr.f32), ops.Execute("exp", (0,)), rr.Tensor(rr.f32, 0), ops.StoreLinear(1, 2)]
    graph = translated(rr.Command(operations))
    assert [tag for tag in graph.control.nodes if not graph.control.edges_into(tag)] == [graph.root]


def test_what_no_store_needs_is_left_out():
    def function(x, w):
        _ = x @ w
        return x + 1

    graph = translated(rr.trace(function, matrix(), matrix()))
    assert [type(each.operation) for each in graph.program] == [ir.LoadLinear, ir.Assign, ir.StoreLinear]
    assert [each.label for each in graph.parameters] == ["x", "w", "out"]


def test_alignment_and_multiples_reach_the_arguments():
    packed = rr.Tensor(rr.fp6, 2, multiples=(None, 32), align=16)
    graph = translated(rr.trace(lambda x, y: x.astype(rr.f16) + y, packed, matrix(rr.fp4, large=True)))
    x, y, out = graph.parameters
    assert (x.bits, x.sizes[1].multiple, x.strides[0].multiple, x.strides[0].low) == (6, 32, 64, 0)
    assert (y.strides[0].multiple, y.strides[0].low < 0) == (2, True)
    assert (out.large, out.shape) == (True, x.sizes)


@pytest.mark.parametrize(
    ("spec", "align"),
    [
        (rr.Tensor(rr.f16, 1), 2),
        (rr.Tensor(rr.f16, 1, align=64), 16),
        (matrix(rr.f16, align=16), 2),
        (matrix(rr.f16, align=16, multiples=(1, 4)), 8),
        (matrix(rr.f16, align=16, sizes=(3, 64)), 16),
    ],
)
def test_an_output_is_as_aligned_as_the_inputs_and_its_rows_allow(spec, align):
    assert translated(rr.trace(lambda x: -x, spec)).parameters[-1].align == align


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, y: x + y, [True, True]),
        (lambda x, y: x.T + y + x, [False, True]),
        (lambda x, y: x @ x + y, [False, True]),
    ],
)
def test_only_an_input_read_in_the_outputs_order_may_be_overwritten(function, expected):
    graph = translated(rr.trace(function, matrix(), matrix()))
    assert [each.elementwise for each in graph.parameters[:2]] == expected


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x, s: x * s + s, rr.f16),
        (lambda x, s: x * (s + 1), rr.f64),
        (lambda x, s: x.astype(rr.f32) * s + x * s, rr.f64),
    ],
)
def test_a_python_number_is_passed_in_the_one_type_that_it_is_used_in(function, dtype):
    graph = translated(rr.trace(function, matrix(rr.f16), rr.Scalar(rr.f64, weak=True)))
    assert graph.parameters[1].dtype is dtype


def test_commands_are_values():
    empty = rr.Command()
    longer, tag = empty.add(matrix())
    assert (len(empty.operations), tag, longer) == (0, 0, rr.Command([matrix()]))
    assert len({commands.gemm(), commands.gemm(), commands.gemm(scaled=True)}) == 2
    assert len({rr.Command([ops.Literal(each)]) for each in (0, 0.0, -0.0, False, float("nan"), float("nan"))}) == 5
    assert translated(commands.gemm()) == translated(commands.gemm())


def test_scratch_and_nop_add_nothing():
    plain = commands.product()
    assert translated(rr.Command([*plain.operations, ops.Scratch(zeroed=True), ops.Nop()])) == translated(plain)


def test_a_long_chain_needs_no_recursion():
    def chain(x):
        for step in range(10_000):
            x = x * x if step % 2 else x + 1
        return x

    command = rr.trace(chain, rr.Tensor(rr.f32, 1))
    assert hash(command) == hash(rr.Command(command.operations, "chain"))
    assert len(rr.translate(command, "gfx942").program) == 10_002


def test_transposes_that_fork_at_each_step_stay_linear():
    def function(x):
        for _ in range(50):
            x = x + x.T
        return x

    assert len(translated(rr.trace(function, matrix())).program) == 2 + 99 + 1


def test_an_endless_command_is_refused():
    with pytest.raises(rr.LimitError, match=str(OPERATION_LIMIT)):
        rr.Command(iter(ops.Nop, None))
    with pytest.raises(rr.LimitError, match="128"):
        rr.translate(rr.Command([matrix()] * 129), "gfx950")


LOADED = [matrix(), ops.LoadTiled(0)]
SCALES = [*LOADED, matrix(rr.e8m0), ops.LoadTiled(2)]


@pytest.mark.parametrize(
    ("operations", "message"),
    [
        ([*LOADED, ops.LoadLinear(0), ops.Execute("add", (1, 2)), matrix(), ops.StoreTiled(3, 4)], "Linear"),
        ([*LOADED, ops.BlockScale(1)], "inline scales"),
        ([*LOADED, ops.Execute("add", (0, 1))], "must be loaded"),
        ([*LOADED, ops.Execute("add", (1, 7))], "7 is not the tag"),
        ([*LOADED, ops.Execute("add", (1,))], "takes 2 operands"),
        ([*LOADED, ops.Execute("sine", (1,))], "'sine' is not an element function"),
        ([*LOADED, ops.LoadScalar(0)], "needs a Scalar"),
        ([*LOADED, "add"], "not an operation"),
        ([*LOADED, matrix(rr.f16), ops.StoreTiled(1, 2)], "cannot store f32 to a tensor of f16"),
        ([*LOADED, rr.Tensor(rr.f32, 1), ops.StoreTiled(1, 2)], "shape"),
        ([*LOADED, ops.StoreTiled(1, 0)], "both loaded and stored"),
        ([*LOADED, matrix(), ops.StoreTiled(1, 2), ops.StoreTiled(1, 2)], "stored to twice"),
        ([*LOADED, ops.View(1, (0, 0))], "each of the value's 2 axes once"),
        ([*LOADED, ops.Product(1, 1, rr.i32)], "cannot sum"),
        ([*LOADED, ops.SubTileTranspose(1, (4, 4))], "SubTileTranspose takes"),
        ([*LOADED, ops.RandomNumberGenerator(1)], "one integer"),
        ([ops.Literal(1), ops.RandomNumberGenerator(0, "per_thread")], "like"),
        ([ops.Literal(300, rr.i8)], "300 does not fit in i8"),
        ([*SCALES, ops.BlockScale(1, 3)], "axis of the blocks"),
        ([*SCALES, ops.BlockScale(1, 3, 0), ops.Product(4, 1)], "must run along K"),
        ([*SCALES, ops.Execute("negative", (1,)), ops.BlockScale(4, 3, 1)], "just as they are loaded"),
        ([matrix(rr.fp4, strides=(None, None))], "packed"),
        ([matrix(strides=(6, 1), align=16)], "stride 6"),
    ],
)
def test_ill_formed_commands_are_refused(operations, message):
    with pytest.raises(rr.CommandError, match=message):
        rr.translate(rr.Command(operations), "gfx950")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rr.Tensor(rr.f32, 9), "rank must be from 0 to 8"),
        (lambda: rr.Tensor(rr.f32, "2"), "must be an integer"),
        (lambda: rr.Tensor("complex64", 2), "not an element type"),
        (lambda: matrix(sizes=(3,)), "needs 2 sizes"),
        (lambda: matrix(sizes=(3, -1)), "sizes must be from 0"),
        (lambda: matrix(sizes=(3, 1 << 31)), "large=True"),
        (lambda: matrix(strides=(-4, 1)), "large=True"),
        (lambda: matrix(align=12), "power of two"),
        (lambda: matrix(sizes=(3, 6), multiples=(1, 4)), "not a multiple of 4"),
        (lambda: matrix(layout="tiled"), "must be a Layout"),
        (lambda: rr.Scalar(rr.f16, weak=True), "Python number"),
        (lambda: rr.ScaledTensor(matrix(), matrix(), 2), "one of the 2 axes"),
        (lambda: rr.translate(lambda x: x, "gfx950"), "needs a Command"),
        (lambda: rr.translate(commands.product(), "gfx950", {"tile": 1}), "must be a Schedule"),
    ],
)
def test_bad_descriptions_are_refused(make, message):
    with pytest.raises(rr.Error, match=message):
        make()
