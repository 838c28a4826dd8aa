"""From Python to machine code: a typed layer over LLVM IR, the compiler, and the code cache."""
