"""What `rrfunc gemm` does: D = alpha A B + beta C, described in the terms of `rocroller-gemm`."""
