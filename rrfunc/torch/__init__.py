"""rrfunc inside PyTorch."""
