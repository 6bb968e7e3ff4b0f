"""From a lowered graph to LLVM IR, a code object, and the manifest of how to launch it."""
