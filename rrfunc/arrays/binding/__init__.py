"""From a kernel's parameters and a caller's arguments to checked memory, for the interpreter and the runtime."""
