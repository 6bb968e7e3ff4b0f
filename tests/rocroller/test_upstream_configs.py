"""A spread of rocRoller's own configurations. benchmarks/upstream_sweep.py runs them all."""

from pathlib import Path

import pytest

from benchmarks.upstream_sweep import judge, read_rows

CONFIGS = Path(__file__).parents[3] / "shared" / "reference" / "upstream-gemm-configs.jsonl"
FEATURES = (
    *("arch", "type_A", "type_acc", "scale_A", "scaleSkipPermlane", "load_A", "loadScale_A", "store", "padLDS_A"),
    *("ldsBankSwizzle", "prefetchInFlight", "sts", "streamK", "tailLoops", "workgroupMappingDim", "mac_m"),
)


def spread(rows):
    """Few rows that between them have every value of every feature."""
    values = [{(name, row[name]) for name in FEATURES} for row in rows]
    missing = set().union(*values)
    while missing:
        number = max(range(len(rows)), key=lambda each: len(values[each] & missing))
        missing -= values[number]
        yield pytest.param(rows[number], id=f"row {number}")


ABSENT = [pytest.param(None, marks=pytest.mark.skip(reason=f"{CONFIGS} is absent"))]


@pytest.mark.parametrize("row", list(spread(read_rows(CONFIGS))) if CONFIGS.exists() else ABSENT)
def test_row_is_right_as_asked_and_free_of_spills(row):
    verdict = judge(row)
    assert (verdict.faults, verdict.spills) == ([], 0)
