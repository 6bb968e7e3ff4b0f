"""Ready-made kernels, each a plain traced function."""
