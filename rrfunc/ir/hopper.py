"""The operations that only NVIDIA's Hopper has. Each docstring ends with its roles.

A *ring* is an `LDS` with a buffer for each stage of a pipeline, which holds that stage's two barriers: one that
opens when the stage is full and one when it is free. `phase` is the parity of the stage's earlier uses.
"""

from attrs import frozen

from rrfunc.ir.effects import Effects, effects_of
from rrfunc.ir.expressions import ZERO, Expr
from rrfunc.ir.graph import Links
from rrfunc.ir.hopper_layouts import Descriptor, TensorMap
from rrfunc.ir.operations import Accumulate, EngineLoad, Operation, Synchronise

RING_BYTES = 16


class Producer(Operation):
    """One more wave, no part of the workgroup's size, runs the body while the others run what follows."""


class OpenRing(Operation):
    """Makes every stage free. It comes before the `Producer`. BARRIER."""


@frozen
class StageOperation(Synchronise):
    buffer: Expr
    phase: Expr = ZERO


@frozen
class ClaimStage(StageOperation):
    """Waits until the stage is free. It is then full once `size` bytes have come, unless that is 0. BARRIER."""

    size: int = 0


# fmt: off
class AwaitStage(StageOperation): """Waits until the stage is full. BARRIER."""
class ReleaseStage(StageOperation): """The stage is free once every wave of the cluster has done this. BARRIER."""
# fmt: on


@frozen
class BulkTransfer(Operation):
    """Moves the box at `origin` in a tensor, which is `offset` bytes into a buffer of LDS."""

    tensor: TensorMap
    origin: tuple[Expr, ...]
    offset: Expr
    buffer: Expr = ZERO


@frozen
class BulkLoad(BulkTransfer, EngineLoad):
    """What lies outside the tensor comes as zeros. A `shared` box goes to every workgroup of the cluster.

    A `passing` one is not read again later, so the cache should give it up first.
    With a BARRIER it fills that ring's stage `buffer`, and without one it is done at once. USER, LDS, BARRIER.
    """

    shared: bool = False
    passing: bool = False


class BulkStore(BulkTransfer):
    """A wave's own, done once an `AwaitStores` covers it. It stops at the tensor's edge, to the next 16 bytes.

    USER, LDS.
    """


@frozen
class AwaitStores(Synchronise):
    """Holds a wave until all but its `pending` latest bulk stores have read LDS."""

    pending: int = 0


@frozen
class GroupMultiply(Accumulate):
    """A warpgroup's `wgmma`: 64 rows of LHS by `width` of RHS, 32 bytes deep, onto the slots from `dest` on.

    LHS and RHS are LDS. If it `clears`, it overwrites the slots. It is done at once unless `asynchronous`; then it
    comes after a `BeginMultiplies`, and is done once an `AwaitMultiplies` covers it. DEST, LHS, RHS.
    """

    width: int
    dest: int
    lhs: Descriptor
    rhs: Descriptor
    buffer: Expr = ZERO
    clears: bool = False
    asynchronous: bool = False

    @property
    def slots(self) -> range:
        return range(self.dest, self.dest + self.width // 2)


class BeginMultiplies(Synchronise):
    """Begins a batch, which takes the registers as they now are."""


@frozen
class AwaitMultiplies(Synchronise):
    """Ends the batch that was begun, if one was, and waits for all batches but the `pending` latest. DEST."""

    pending: int
    slots: int


@frozen
class WaveMultiply(Accumulate):
    """One wave's 16 x 8 x 16 `mma`, onto the four slots from `dest` on. DEST, LHS, RHS.

    Lane 4x + t holds k = 2t, 2t + 1, 2t + 8, 2t + 9 of row x in four slots. `lhs` is the first of these for row x
    and for row x + 8, and `rhs` for row x.
    """

    dest: int
    lhs: tuple[int, int]
    rhs: int


@effects_of.register(BulkLoad)
def _bulk_load(_: BulkLoad, links: Links) -> Effects:
    ring = ((links["BARRIER"], None),) if "BARRIER" in links else ()
    return Effects(((links["USER"], None),), ((links["LDS"], None), *ring))


effects_of.register(OpenRing)(lambda _, links: Effects((), ((links["BARRIER"], None),)))
effects_of.register(StageOperation)(lambda _, links: Effects(*[((links["BARRIER"], None),)] * 2))
effects_of.register((Producer, BeginMultiplies, AwaitStores))(lambda *_: Effects())


@effects_of.register(BulkStore)
def _bulk_store(_: BulkStore, links: Links) -> Effects:
    return Effects(((links["LDS"], None),), ((links["USER"], None),))


@effects_of.register(GroupMultiply)
def _group_multiply(multiply: GroupMultiply, links: Links) -> Effects:
    dest = links["DEST"], multiply.slots
    return Effects(((links["LHS"], None), (links["RHS"], None), *[dest] * (not multiply.clears)), (dest,))


@effects_of.register(AwaitMultiplies)
def _await_multiplies(wait: AwaitMultiplies, links: Links) -> Effects:
    dest = ((links["DEST"], range(wait.slots)),)
    return Effects(dest, dest)


@effects_of.register(WaveMultiply)
def _wave_multiply(multiply: WaveMultiply, links: Links) -> Effects:
    places = [(links["LHS"], multiply.lhs[0]), (links["LHS"], multiply.lhs[1]), (links["RHS"], multiply.rhs)]
    reads = tuple((tag, range(first, first + 4)) for tag, first in (*places, (links["DEST"], multiply.dest)))
    return Effects(reads, reads[-1:])
