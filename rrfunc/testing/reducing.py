"""Takes a failing case further than hypothesis does, by edits to the function's text and to its shapes."""

import ast
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain

import attrs
import numpy as np
from attrs import evolve

from rrfunc.errors import Error
from rrfunc.frontend import Scalar, ScaledTensor, Spec, Tensor
from rrfunc.ir.schedule import Schedule
from rrfunc.numerics.dtypes import as_dtype
from rrfunc.testing.examples import Case
from rrfunc.testing.functions import Computation

_NAME = re.compile(r"\b(?:[tx]\d+|[abcs])\b")
_MERGING = re.compile(r"@|\.(sum|max|min)\(")
_PRODUCT_COST = 4
"""A case with a product counts as this many tries."""


def reduce_case(case: Case, fails: Callable[[Case], bool], tries: int, seconds: float, *, keep_types: bool) -> None:
    """Offer `fails` ever smaller cases, each made from the last for which it was true."""
    deadline, candidates = time.process_time() + seconds, _smaller(case, keep_types)
    while tries > 0 and time.process_time() < deadline and (candidate := next(candidates, None)):
        tries -= _PRODUCT_COST if candidate.computation.problem else 1
        with suppress(Error):  # An edit may leave a function that is ill-typed.
            if fails(candidate):
                candidates = _smaller(candidate, keep_types)


def _smaller(case: Case, keep_types: bool) -> Iterator[Case]:
    if edit := case.edit:
        for name in edit.changes:
            others = tuple(each for each in edit.changes if each != name)
            yield evolve(case, edit=evolve(edit, changes=others) if others else None)
    for computation in chain(_shorter(case, keep_types), _of_lesser_shapes(case.computation)):
        yield from (evolve(case, computation=computation, seed=seed) for seed in dict.fromkeys((0, case.seed)))
    given = attrs.asdict(case.schedule, recurse=False, filter=lambda _, value: value is not None)
    # The tile that the compiler would choose is larger than any that is generated.
    for name in sorted(given.keys() - ({"tile", "waves", "instruction"} if case.computation.problem else set())):
        yield evolve(case, schedule=Schedule(**{**given, name: None}))


def _shorter(case: Case, keep_types: bool) -> Iterator[Computation]:
    old = case.computation
    header, *lines, last = (line.strip() for line in old.source.splitlines())
    is_generated = re.fullmatch(r"return [\w, ]+", last) and all(re.match(r"t\d+ = ", line) for line in lines)
    if not is_generated or len(_NAME.findall(header)) != len(old.specs):
        return
    arguments = dict(zip(_NAME.findall(header), zip(old.specs, old.shapes, strict=True), strict=True))
    results = _NAME.findall(last)

    def written(lines: list[str], results: list[str]) -> Computation:
        needed, kept = set(results), []
        for line in reversed(lines):
            if _NAME.findall(line)[0] in needed:
                kept.append(line)
                needed.update(_NAME.findall(line))
        used = {name: argument for name, argument in arguments.items() if name in needed}
        body = "".join(f"    {line}\n" for line in [*reversed(kept), f"return {', '.join(dict.fromkeys(results))}"])
        specs, shapes = zip(*used.values(), strict=True)
        product = (old.problem, old.operands) if "a" in used else (None, 0)
        return Computation(f"def f({', '.join(used)}):\n{body}", specs, shapes, *product)

    for line in lines[:-1]:
        if _MERGING.search(line):  # Its result becomes an argument.
            name = _NAME.findall(line)[0]
            value = np.asarray(evolve(case, computation=written(lines, [name])).expected)
            arguments[name] = Tensor(as_dtype(value.dtype), value.ndim), value.shape
            yield written([each for each in lines if each is not line], results)
            del arguments[name]
    whole = {next(iter(arguments)), *(_NAME.findall(line)[0] for line in lines)} - {"a"}
    for line in lines:
        name, *reads = _NAME.findall(line)
        if results != [name]:
            yield written(lines, [name])
        for read in dict.fromkeys(reads):
            if read in whole and not (keep_types and "astype" in line):
                *rest, returned = (
                    re.sub(rf"\b{name}\b", read, each) for each in (*lines, " ".join(results)) if each is not line
                )
                yield written(rest, returned.split())
    for line in () if keep_types else lines:
        for part in _without_one_operation(line):
            yield written([part if each is line else each for each in lines], results)


def _without_one_operation(line: str) -> Iterator[str]:
    """a * b + c   ->   a + c, b + c, a * b, c"""
    for node in ast.walk(ast.parse(line)):
        if not isinstance(node, ast.BinOp):
            continue
        for kept in node.left, node.right:
            if _NAME.search(text := line[kept.col_offset : kept.end_col_offset]):
                yield (
                    line[: node.col_offset]
                    + (text if isinstance(kept, ast.Name) else f"({text})")
                    + line[node.end_col_offset :]
                )


def _plain(spec: Spec) -> Spec:
    if isinstance(spec, ScaledTensor):
        return evolve(spec, data=_plain(spec.data), scales=_plain(spec.scales))  # type: ignore[arg-type]
    return spec if isinstance(spec, Scalar) else evolve(spec, sizes=None, multiples=None)


def _of_lesser_shapes(old: Computation) -> Iterator[Computation]:
    specs = tuple(map(_plain, old.specs))
    if all(isinstance(spec, Tensor) and spec.rank > 1 for spec in specs) and not _MERGING.search(old.source):
        vectors = (Tensor(spec.dtype, 1) for spec in specs if isinstance(spec, Tensor))
        yield evolve(old, specs=tuple(vectors), shapes=tuple(shape[-1:] for shape in old.shapes))
    for size in sorted({size for shape in old.shapes for size in shape} - {0, 1}, reverse=True):
        for less in dict.fromkeys((1, size // 2)):
            *shapes, problem = (
                tuple(less if each == size else each for each in shape) for shape in (*old.shapes, old.problem or ())
            )
            yield evolve(old, specs=specs, shapes=tuple(shapes), problem=problem or None)  # type: ignore[arg-type]
