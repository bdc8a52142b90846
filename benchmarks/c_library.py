"""Compiles and loads one of this folder's C files. It needs `cc`."""

import ctypes
import subprocess
import tempfile
from pathlib import Path


def c_library(name, *flags):
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name(name), f"{folder}/library"
        subprocess.run(["cc", "-O2", *flags, "-shared", "-fPIC", source, "-o", library], check=True)
        return ctypes.CDLL(library)
