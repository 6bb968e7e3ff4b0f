"""Compares results bit for bit."""

from typing import Any

import numpy as np


def difference(found: Any, expected: Any) -> str | None:
    """How two results, each an array or a tuple of them, differ. Any NaN equals any other."""
    found, expected = (each if isinstance(each, tuple) else (each,) for each in (found, expected))
    if len(found) != len(expected):
        return f"there are {len(found)} outputs, not {len(expected)}"
    for number, (got, wanted) in enumerate(zip(map(np.asarray, found), map(np.asarray, expected), strict=True)):
        name = f"output {number}" if len(found) > 1 else "the output"
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            return f"{name} is {got.dtype}{list(got.shape)}, not {wanted.dtype}{list(wanted.shape)}"
        codes = f"u{got.itemsize}"
        with np.errstate(invalid="ignore"):
            wrong = (got.view(codes) != wanted.view(codes)) & ((got == got) | (wanted == wanted))
        if wrong.any():
            first = tuple(np.argwhere(wrong)[0].tolist())
            count = f"{np.count_nonzero(wrong)} of the {got.size} elements of {name} differ"
            return f"{count}: {list(first)} is {got[first].item()!r}, not {wanted[first].item()!r}"
    return None


def assert_same_bits(found: Any, expected: Any) -> None:
    if message := difference(found, expected):
        raise AssertionError(message)
