"""Matrix instructions and where their operands sit in a wave's registers."""

from attrs import frozen

from rrfunc.numerics.dtypes import DataType

SCALE_BLOCK = 32


@frozen(cache_hash=True)
class Instruction:
    """D = A B + C on one wave, with A of m x k and B of k x n.

    A wave's lanes form `groups` groups of m. With x a row of A or a column of B, and run that side's `runs`:

        operand (x, k):  lane = x + m * (k // run % groups)       slot = run * (k // (run * groups)) + k % run
        result (i, j):   the same, with j for x, i for k and `result_run` for run

    A scale register holds `scales_per_lane` blocks of row x. With one, block b is in lane x + m * b;
    with more, it is slot b of lane x. With no `intrinsic`, the lanes trade operands and do plain arithmetic.
    """

    intrinsic: str
    m: int
    n: int
    k: int
    a: DataType
    b: DataType
    accumulator: DataType
    lanes: int
    runs: tuple[int, int]
    result_run: int
    cycles: int
    scales_per_lane: int = 0

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.m, self.n, self.k

    @property
    def groups(self) -> int:
        return self.lanes // self.m

    @property
    def fragment_rows(self) -> int:
        """The rows of an operand that one wave holds with one slot of each lane."""
        return self.lanes // self.groups

    @property
    def reads_lds(self) -> bool:
        """Whether its operands are in LDS, and not in registers."""
        return False

    @property
    def operand_slots(self) -> int:
        """Elements of A, or of B, in each lane."""
        return self.k // self.groups

    @property
    def result_slots(self) -> int:
        return self.m * self.n // self.lanes

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k} {self.a} x {self.b}"


def lanewise(dtype: DataType, lanes: int) -> Instruction:
    """A stand-in for the types that a target has no matrix instruction for."""
    groups = lanes // 16
    return Instruction("", 16, 16, groups, dtype, dtype, dtype, lanes, (1, 1), 16 // groups, 4 * dtype.bits)
