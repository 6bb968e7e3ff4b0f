"""Compiling, keeping and launching kernels."""
