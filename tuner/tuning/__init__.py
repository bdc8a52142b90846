"""A tuning run. `run.py` holds all its steps in order, and each has a file of its own."""
