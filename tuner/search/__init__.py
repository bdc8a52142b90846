"""Choosing which scheme to try next."""
