"""What a cached build is valid for: the model's content, this installation and this machine.

A start must not take longer than ONNX Runtime's, so a file's digest is remembered for as long as
its place, size and times stay the same.
"""

import hashlib
import mmap
import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .cache import RETRY_AFTER_S, CacheEntry, cache_folder, data_folder, key_of, read, write

Stamp = tuple[int, int, int, int, int]
"""A file's device, inode, size, time of modification and time of change."""

_PACKAGE = Path(__file__).parents[1]
# How protobuf writes a tensor's entry `location`: the key, then the value's length and the value.
_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x7f])")
_CPU_FACTS = ("model name", "model\t", "cpu family", "flags", "Features", "CPU part", "cache size")
_CPU_QUOTAS = ("/sys/fs/cgroup/cpu.max", "/sys/fs/cgroup/cpu/cpu.cfs_quota_us")


class ModelChanged(OSError):
    def __init__(self) -> None:
        super().__init__("the model's files have changed or gone since the session was made")


class ModelSource:
    """A model as it was when its session was made: a file with its weight files, or bytes."""

    def __init__(self, model: str | bytes) -> None:
        self.data = model if isinstance(model, bytes) else None
        self.path = Path(model).absolute() if isinstance(model, str) else None
        self._made, self._stamp = time.time_ns(), self.path and stamp_of(self.path)
        self.size = self._stamp[2] if self._stamp else len(model)
        self.name = self.path.name if self.path else f"a model of {self.size:,} bytes"
        self._content: str | None = None
        self._weights: dict[str, Stamp | None] = {}

    def content(self) -> str:
        """A digest of the model and its weights. Raises `OSError` if they are no longer there."""
        if self._content is None and self.path:
            path = self.path
            if not self.is_unchanged():
                raise ModelChanged
            names: list[str] = _remembered("weights", path, weight_names)
            self._weights = {name: stamp_of(path.parent / name) for name in names}
            content = content_of(path, names, digest_of)
            stamps = filter(None, self._weights.values())
            if not self.is_unchanged() or any(stamp[4] > self._made for stamp in stamps):
                raise ModelChanged
            self._content = content
        self._content = self._content or key_of(hashlib.sha256(self.data or b"").hexdigest()[:32])
        return self._content

    def is_unchanged(self) -> bool:
        if self.path is None:
            return True
        files = {self.path.name: self._stamp, **self._weights}
        stamps = {name: stamp_of(self.path.parent / name) for name in files}
        return self._stamp is not None and stamps == files

    def may_be_cached(self) -> bool:
        """It reads no content, so that a first start does not wait for a digest."""
        return any((cache_folder() / "builds").glob(f"{self.size}-*"))

    def entry(self, threads: int) -> CacheEntry:
        key = key_of(self.content(), _installation(), _machine(), threads)
        return CacheEntry(cache_folder() / "builds" / f"{self.size}-{key}")


def stamp_of(path: str | Path) -> Stamp | None:
    try:
        x = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    return x.st_dev, x.st_ino, x.st_size, x.st_mtime_ns, x.st_ctime_ns


def weight_names(model: Path) -> list[str]:
    """The files that a model may take weights from. A search is quicker than parsing it."""
    if not model.stat().st_size:
        return []
    names: set[str] = set()
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for found in _LOCATION.finditer(data):
            length = sum((byte & 0x7F) << 7 * i for i, byte in enumerate(found[1]))
            names.add(os.fsdecode(data[found.end() : found.end() + length]))
    inside = (Path(name) for name in names if "\0" not in name)
    return sorted(str(x) for x in inside if not x.is_absolute() and ".." not in x.parts)


def content_of(model: Path, weights: Sequence[str], digest: Callable[[Path], str]) -> str:
    files = [model, *(model.parent / name for name in weights)]
    return key_of(*(digest(file) if file.is_file() else None for file in files))


def digest_of(path: Path) -> str:
    return _remembered("digest", path, fresh_digest)


def fresh_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def store_version() -> str:
    """It changes whenever the service or the database may have new winners."""
    server, chosen = os.environ.get("TILETUNE_SERVER"), os.environ.get("TILETUNE_DB")
    file = re.sub(r"^sqlite[+\w]*:///", "", chosen or str(data_folder() / "tiletune.db"))
    day = int(time.time() / RETRY_AFTER_S) if server or "://" in file else None
    main, log = stamp_of(file), stamp_of(f"{file}-wal")
    return key_of(server, chosen, day, main and main[2:4], log[2:4] if log and log[2] else None)


def _remembered(what: str, path: Path, compute: Callable[[Path], Any]) -> Any:
    stamp, started = stamp_of(path), time.time_ns()
    note = cache_folder() / "digests" / key_of(what, stamp)
    if (value := read(note)) is None:
        value = compute(path)
        # A second write within one tick of the file system's clock would leave the same stamp.
        tick = 2 * 10**7 if stamp and stamp[4] % 10**9 else 2 * 10**9
        if stamp and stamp == stamp_of(path) and started - stamp[4] > tick:
            write(note, value)
    return value


@cache
def _installation() -> str:
    """The versions, which take some 50 ms to find, are remembered by the stamps of the code."""
    specs = (find_spec(name) for name in ("onnxruntime", "iree.runtime"))
    files = [spec.origin for spec in specs if spec and spec.origin]
    for part in ("compiler", "models", "runtime", "session"):
        for folder, inner, names in os.walk(_PACKAGE / part):
            inner[:] = sorted(name for name in inner if name != "__pycache__")
            files += (f"{folder}/{name}" for name in sorted(names))
    note = cache_folder() / "digests" / key_of("installation", *map(stamp_of, files))
    if (versions := read(note)) is None:
        write(note, versions := _versions())
    return versions


def _versions() -> str:
    from importlib.metadata import version

    from ..compiler.generator_version import generator_version
    from .arguments import onnxruntime

    packages = map(version, ("tiletune", "iree-base-compiler", "iree-base-runtime"))
    return key_of(*packages, onnxruntime.__version__, generator_version())


def _machine() -> str:
    """The kind of processor, and how much of it the process may use."""
    affinity = getattr(os, "sched_getaffinity", None)
    facts = [os.uname().machine, str(len(affinity(0)) if affinity else os.cpu_count())]
    try:
        with Path("/proc/cpuinfo").open() as lines:
            first = iter(lambda: lines.readline().strip(), "")
            facts += (line for line in first if line.startswith(_CPU_FACTS))
    except OSError:  # macOS names the chip's family in its kernel's version.
        facts += (os.uname().nodename, os.uname().version)
    for quota in _CPU_QUOTAS:
        with suppress(OSError):
            facts.append(Path(quota).read_text())
    return key_of(*facts)
