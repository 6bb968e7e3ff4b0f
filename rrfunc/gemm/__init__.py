"""Matrix products: `matmul`, tuning, and the flags and files of `rocroller-gemm`."""
