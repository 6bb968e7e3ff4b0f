import numpy as np


def integers(shape, dtype, seed=0):
    """Small whole numbers, so that sums are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


class Foreign:
    """Another library's array, known only through DLPack."""

    def __init__(self, array):
        self._array, self.streams = array, []

    def __dlpack__(self, **options):
        self.streams.append(options.get("stream"))
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()
