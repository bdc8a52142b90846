"""The Snitch cluster through Quidditch, and what `snitch_gemm` shares with it."""
