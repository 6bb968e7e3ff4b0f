"""What a traced function sees of a size that is given at launch."""

from typing import NoReturn

from rrfunc.errors import CommandError

_ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "divmod",
    "pow",
    "lshift",
    "rshift",
    "and",
    "or",
    "xor",
)
_OTHERS = ("eq", "ne", "lt", "le", "gt", "ge", "bool", "hash", "int", "index", "float", "neg", "pos", "abs", "round")


class LaunchSize:
    """One kernel serves every value of it, so whatever would depend on its value is refused."""

    def __repr__(self) -> str:
        return "any"

    def refuse(self, *_: object, **__: object) -> NoReturn:
        raise CommandError(
            "this size is given at launch, so a traced function cannot compare it or compute with it; "
            "pass it as an argument, let the function capture it, or give it in the Tensor's sizes"
        )


for _name in (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), *_OTHERS, "array"):
    setattr(LaunchSize, f"__{_name}__", LaunchSize.refuse)
