"""The layers that take their elements in turn. Each file has a routine and a way to add it."""
