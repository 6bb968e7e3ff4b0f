"""Inline PTX, which the driver assembles with the rest."""

from collections.abc import Sequence

from rrfunc.codegen.builder import Builder, Value

_CONSTRAINTS = {"i1": "b", "i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}


def ptx(
    builder: Builder,
    text: str,
    *inputs: Value,
    outputs: Sequence[str] = (),
    updated: Sequence[Value] = (),
    pure: bool = False,
) -> list[Value]:
    """The results, whose types are `outputs` or those of the values `updated` in place. $0 on are these, then inputs.

    Unless it is `pure`, it stays where it is among memory accesses.
    """
    types = [*outputs, *(value.element for value in updated)]
    constraints = [f"={_CONSTRAINTS[each]}" for each in types]
    constraints += [_CONSTRAINTS.get(value.element, "l") for value in inputs]
    constraints += [*map(str, range(len(outputs), len(types))), *["~{memory}"] * (not pure)]
    result = "void" if not types else types[0] if len(types) == 1 else f"{{{', '.join(types)}}}"
    call = (
        f'call {result} asm {"sideeffect " * (not pure)}"{text}", "{",".join(constraints)}"'
        f"({', '.join(map(str, (*inputs, *updated)))}){' convergent' * (not pure)}"
    )
    if not types:
        builder.do(call)
        return []
    whole = builder.emit(call, result)
    if len(types) == 1:
        return [whole]
    return [builder.emit(f"extractvalue {whole}, {index}", each) for index, each in enumerate(types)]


def operands(first: int, count: int) -> str:
    return "{" + ", ".join(f"${first + index}" for index in range(count)) + "}"


def scalars(builder: Builder, vector: Value) -> list[Value]:
    return [builder.extract(vector, index) for index in range(vector.width)]
