"""Where kernels run: the emulator, or a GPU behind a driver."""
