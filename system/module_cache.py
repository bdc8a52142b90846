"""A folder of modules named by their content, and of what was compiled from them."""

import shutil
import tempfile
import threading
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from ..models.values import digest
from .files import file_digest, replacing

_locks = WeakValueDictionary[Path, threading.Lock]()
_finding_a_lock = threading.Lock()


@dataclass(frozen=True)
class ModuleCache:
    folder: Path
    fetch: Callable[[str, Path], None] | None = None
    """Gets a module that is not here yet, on a worker."""

    def add(self, write: Callable[[Path], object]) -> str:
        """Stores the file that `write` makes, and returns its name: a digest of its content."""
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            draft = Path(scratch) / "module"
            write(draft)
            name = file_digest(draft)
            draft.replace(self.folder / name)
        return name

    def copy(self, path: Path) -> str:
        return self.add(lambda draft: shutil.copyfile(path, draft))

    def path(self, name: str) -> Path:
        path = self.folder / name
        if self.fetch and not path.exists():
            with replacing(path) as draft:
                self.fetch(name, draft)
        return path

    def holds(self, key: Any, suffix: str) -> bool:
        return (self.folder / f"{digest(key)}{suffix}").exists()

    def derived(self, key: Any, suffix: str, write: Callable[[Path], object]) -> Path:
        """Returns the file for a key of JSON data. On first use, `write` makes it."""
        path = self.folder / f"{digest(key)}{suffix}"
        with _lock_of(path):
            if not path.exists():
                with replacing(path) as draft:
                    write(draft)
        return path


def _lock_of(path: Path) -> threading.Lock:
    """A thread waits for the file that another is making, since a compile can take minutes."""
    with _finding_a_lock:
        return _locks.setdefault(path, threading.Lock())


@contextmanager
def temporary_cache() -> Generator[ModuleCache]:
    with tempfile.TemporaryDirectory(prefix="tiletune-") as folder:
        yield ModuleCache(Path(folder))
