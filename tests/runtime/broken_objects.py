"""Changes to a code object after which HIP does not give its kernel."""

import struct


def _set(offset, form, value):
    def change(image):
        struct.pack_into(form, changed := bytearray(image), offset, value)
        return bytes(changed)

    return change


def _without_loads(image):
    for at in range(64, 64 + 56 * image[56], 56):
        image = _set(at, "<I", 0)(image) if image[at : at + 4] == (1).to_bytes(4, "little") else image
    return image


BREAKAGES = {
    "no .strtab": lambda image: image.replace(b"\0.strtab\0", b"\0.strtac\0"),
    "no section names": _set(62, "<H", 0),
    "no sections": _set(60, "<H", 0),
    "not ELF": _set(1, "B", 0),
    "not linked": _set(16, "<H", 1),
    "for x86": _set(18, "<H", 62),
    "not for HSA": _set(7, "B", 0),
    "a later version": _set(8, "B", 9),
    "for another GPU": _set(48, "B", 0x3F),
    "no metadata": lambda image: image.replace(b"AMDGPU\0", b"AMDGPV\0"),
    "nothing to load": _without_loads,
    "no descriptor": lambda image: image.replace(b".kd\0", b".ke\0"),
}
CRASHES = ("no .strtab", "no section names", "no sections")
"""On these, HIP 6.3 takes the process down."""
