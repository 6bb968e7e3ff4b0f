"""What the rules of `lower_lanes` share."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from rrfunc.dispatch import Visitor
from rrfunc.ir.editor import Editor
from rrfunc.ir.graph import Statement
from rrfunc.passes.lane.lowering.places import Places

Made = TypeVar("Made")

lower = Visitor[list[Statement]]("lower_lanes")
"""(operation, its statement, the `Lowering`, the slots to do it for or None for all) -> the statements of a lane"""


class Alias(NamedTuple):
    """Slot i of a tile is `slots[i]` of this one, which its readers take instead."""

    tile: int
    slots: list[int]


class Lowering(Places):
    def __init__(self, editor: Editor) -> None:
        super().__init__(editor)
        self.aliases: dict[int, Alias] = {}
        self.may_alias: set[int] = set()
        self.pieces: dict[int, int] = {}
        """For the tiles that multiplies use: how many slots one assignment should cover."""
        self.last: tuple[Statement, ...] = ()
        """What must end the program."""
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]  # type: ignore[no-any-return]
