"""SPIR-V GPU schemes, hardware and cost models."""
