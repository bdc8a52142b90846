"""The folder that `tiletune exec` puts on a program's PYTHONPATH."""
