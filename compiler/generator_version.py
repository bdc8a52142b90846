"""The version of the code that generates kernels. Their timings hold for it alone."""

import hashlib
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_SOURCES = ("compiler/**/*.py", "compiler/**/*.mlir", "models/kernels/**/*.py", "models/*.py")
# They read models. What they make of one shows in its kernels' signatures.
_FRONT_ENDS = ("compiler/onnx/", "compiler/mlir/")


@cache
def generator_version(package: Path = _PACKAGE) -> str:
    """A digest of the source, so that nobody has to remember to raise a number.

    It covers more than can change a kernel. That only makes a sound timing a hint.
    """
    names = {path.relative_to(package).as_posix() for x in _SOURCES for path in package.glob(x)}
    total = hashlib.sha256()
    for name in sorted(name for name in names if not name.startswith(_FRONT_ENDS)):
        total.update(hashlib.sha256((package / name).read_bytes()).digest())
    return total.hexdigest()[:32]
