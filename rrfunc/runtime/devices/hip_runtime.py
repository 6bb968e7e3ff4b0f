"""Which copy of ROCm's library to use. A stream or a pointer of one copy means nothing to another."""

import ctypes
import importlib.util
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

from rrfunc.errors import DeviceError

_LIBRARY = "libamdhip64.so"


@cache
def bind_runtime(hip: Any) -> ctypes.CDLL:
    """Make hip-python open the copy that the process has already, or that PyTorch would bring. Returns that copy.

    Before version 10 hip-python opens it by its bare name, which finds PyTorch's. Since then it asks for a path, once.
    """
    opened: list[str] = []
    if importlib.util.find_spec("rocm") and importlib.util.find_spec("rocm.bindings"):
        paths: Any = importlib.import_module("rocm.bindings.util.paths")
        own_choice = paths.get_library_path

        def choose(name: str, *options: Any) -> Any:
            if name != "amdhip64":
                return own_choice(name, *options)
            opened.append(_preferred() or os.fsdecode(own_choice(name, *options)))
            return os.fsencode(opened[0])

        paths.get_library_path = choose
        try:
            hip.hipGetDeviceCount()
        finally:
            paths.get_library_path = own_choice
    else:
        hip.hipGetDeviceCount()
    if len(candidates := opened or _mapped()) != 1:
        raise DeviceError(
            f"this process has loaded {len(candidates)} HIP runtimes ({', '.join(candidates)}), whose streams and "
            "pointers do not mix; install hip-python 10 or later, and let rrfunc be the first to call it"
        )
    return ctypes.CDLL(candidates[0])


def _mapped() -> list[str]:
    maps = Path("/proc/self/maps")
    lines = os.fsdecode(maps.read_bytes()).splitlines() if sys.platform == "linux" else []
    files = (line.split(maxsplit=5)[-1].removesuffix(" (deleted)") for line in lines)
    return list(dict.fromkeys(file for file in files if os.path.basename(file).startswith(_LIBRARY)))


def _preferred() -> str | None:
    """PyTorch's if it is loaded; else any that is; else PyTorch's, which it would load whatever else were there."""
    torch = sys.modules.get("torch")
    origin = getattr(torch, "__file__", None) if torch else getattr(importlib.util.find_spec("torch"), "origin", None)
    bundled = [os.path.realpath(file) for file in Path(origin).parent.glob(f"lib/{_LIBRARY}*")] if origin else []
    mapped = _mapped()
    return next(iter([file for file in mapped if file in bundled] or mapped or bundled), None)
