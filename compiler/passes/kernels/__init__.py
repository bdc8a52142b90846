"""Finds the layers of a model that a kernel can compute."""
