"""The families of hardware, a folder each."""
