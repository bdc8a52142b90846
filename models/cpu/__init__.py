"""CPU schemes, hardware and cost models."""
