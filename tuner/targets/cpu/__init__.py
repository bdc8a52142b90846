"""x86-64 and AArch64 processors, through LLVM."""
