"""From a model file and schemes to a module. `build.py` shows the whole way."""
