"""Checks a build against a reference from outside. `checking.py` shows the whole way."""
