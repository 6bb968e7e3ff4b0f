"""Uniting sets that overlap."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import TypeVar

Member = TypeVar("Member", bound=Hashable)


def merge_sets(sets: Iterable[Iterable[Member]]) -> list[set[Member]]:
    """Unite those that share a member. Each union takes the place of its earliest part, and empty sets stay."""
    parts = [set(each) for each in sets]
    holders = defaultdict(list)
    for position, part in enumerate(parts):
        for member in part:
            holders[member].append(position)
    merged, taken = [], set[int]()
    for first in range(len(parts)):
        if first not in taken:
            merged.append(set[Member]())
            pending = [first]
            while pending:
                if (position := pending.pop()) not in taken:
                    taken.add(position)
                    merged[-1] |= parts[position]
                    pending += [other for member in parts[position] for other in holders.pop(member, ())]
    return merged
