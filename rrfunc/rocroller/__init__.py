"""The flags and files of `rocroller-gemm`."""
