"""Pure values and arithmetic: signatures, schemes, hardware and cost models."""
