"""Has a model built in a child process, unless another process does that first."""

import os
import pickle
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from . import EXEC_VARIABLE
from .cache import CacheEntry, cache_folder
from .process import children, close_private, exclusive, exiting, keep_private


@dataclass(frozen=True)
class BuildOrder:
    entry: CacheEntry
    name: str
    model: Path | bytes
    content: str
    threads: int
    typical: dict[str, list[int]]
    sample: dict[str, NDArray[Any]]
    """The inputs of one call."""


def build_in_child(order: BuildOrder, lock: int) -> str:
    """Returns the child's last words, which say why if it left no record in the cache.

    The child shares the `lock` of builds. The order has the application's inputs, so it goes
    through a file without a name.
    """
    if getattr(sys, "frozen", False) or "python" not in Path(sys.executable or "").name.lower():
        return "this program has no Python interpreter to build with"
    variables = {name: value for name, value in os.environ.items() if name != EXEC_VARIABLE}
    supervisor = [sys.executable, "-P", "-m", f"{__package__}.supervisor"]
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as said:
        pickle.dump(order, given, pickle.HIGHEST_PROTOCOL)
        given.seek(0)
        with exclusive:
            if exiting.is_set():
                return "the application has ended"
            theirs, ours = os.pipe()
            try:
                child = subprocess.Popen(
                    [*supervisor, str(theirs), cache_folder() / "draft"],
                    stdin=given,
                    stdout=said,
                    stderr=said,
                    pass_fds=(theirs, lock),
                    env=variables,
                    process_group=0,
                )
            except OSError:
                os.close(ours)
                raise
            finally:
                os.close(theirs)
            children[child] = keep_private(ours)
        child.wait()
        with exclusive:
            close_private(children.pop(child))
        said.seek(0)
        return said.read().decode(errors="replace").strip().rpartition("\n")[2]
