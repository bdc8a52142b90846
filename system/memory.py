"""How processes that hold a model get their memory, and give it back."""

import ctypes
import platform

LARGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
"""The environment of a child that is not timed. Faults on small pages take much of its time."""
OBJECTS_BETWEEN_COLLECTIONS = 100_000
"""Python's default of 700 has it search a graph, which is no garbage, again and again."""


def release_freed_memory() -> None:
    """glibc would keep a freed model's weights for each thread, while a child needs the room."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
