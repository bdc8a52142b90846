"""Schemes chosen without timing, from the store and the cost models."""
