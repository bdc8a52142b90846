"""Apple silicon's GPU, through SPIR-V and Metal."""
