"""How each instruction set multiplies and sums integers."""
