"""Loads and calls a compiled module."""
