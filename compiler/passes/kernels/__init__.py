"""Finds the layers that a kernel can compute, by what they compute. `selecting.py` leads."""
