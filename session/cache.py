"""The folder in which sessions keep builds and decisions. It holds no application's inputs.

    sessions/
      builds/SIZE-KEY/   one model on one machine: build.json, the module, a copy of the model's
                         files, and what was found under each set of the constructor's arguments
      digests/           digests of files, by their place, size and times
      draft/             the build in progress

Whatever is missing or damaged counts as not cached.
"""

import fcntl
import hashlib
import json
import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

RETRY_AFTER_S = 24 * 3600
"""A refusal or a narrow defeat is tried again after this long: a busy machine can cause either."""
_DEFAULT_LIMIT_GIB = 10
_BLOCK_BYTES = 4096


@dataclass(frozen=True)
class BuildRecord:
    """How the build of a model ended: with a module that passed its check, or with a refusal."""

    name: str
    made: float
    refusal: str | None = None
    module: str = ""
    """The digest of the module's file."""
    typical: dict[str, list[int]] | None = None
    comparable: bool = True
    """Whether its outputs can be compared with ONNX Runtime's, value by value."""
    winners: str | None = None
    """A digest of the measured schemes in it, where that is known."""
    store_version: str | None = None
    """`identity.store_version` when it last looked for winners. None while more are expected."""


@dataclass(frozen=True)
class CacheEntry:
    folder: Path

    @property
    def model_copy(self) -> Path:
        return self.folder / "model" / "model.onnx"

    def module(self, record: BuildRecord) -> Path:
        return self.folder / f"{record.module}.vmfb"

    def record(self) -> BuildRecord | None:
        data = read(self.folder / "build.json")
        record = BuildRecord(**data) if data else None
        expired = record and record.refusal and time.time() - record.made > RETRY_AFTER_S
        return None if expired else record

    def save(self, record: BuildRecord) -> None:
        write(self.folder / "build.json", asdict(record))

    def forget(self) -> None:
        with suppress(OSError):
            (self.folder / "build.json").unlink()

    def hold(self) -> int | None:
        """Keeps the entry from being deleted, until the descriptor that it returns is closed."""
        with suppress(OSError):
            os.utime(self.folder)
        return _locked(self.folder, fcntl.LOCK_SH)


def cache_folder() -> Path:
    return data_folder() / "sessions"


def data_folder() -> Path:
    """`Settings.data`, without the import of pydantic."""
    if chosen := os.environ.get("TILETUNE_DATA"):
        return Path(chosen).absolute()
    from platformdirs import user_data_path

    return user_data_path("tiletune")


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def read(path: Path) -> Any:
    """What `write` stored, or None."""
    try:
        checksum, data = json.loads(path.read_bytes())
    except (OSError, ValueError, TypeError):
        return None
    return data if checksum == key_of(data) else None


def write(path: Path, data: Any) -> None:
    """Does nothing where the disk is full or read-only."""
    draft = path.with_name(f".{os.getpid()}-{threading.get_ident()}")
    with suppress(OSError):
        try:
            make_folder(path.parent)
            draft.write_text(json.dumps([key_of(data), data]))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def make_folder(path: Path) -> None:
    """The cache holds weights, and code that is run, so it is its owner's alone."""
    cache_folder().mkdir(0o700, parents=True, exist_ok=True)
    path.mkdir(parents=True, exist_ok=True)


def limit_bytes() -> float:
    text = os.environ.get("TILETUNE_CACHE_GIB") or _DEFAULT_LIMIT_GIB
    try:
        return float(text) * 2**30
    except ValueError:
        raise OSError(f"TILETUNE_CACHE_GIB must be a number, not {text!r}") from None


def make_room(needed: int) -> None:
    """Deletes what was used longest ago, until so many more bytes fit. Raises if they cannot."""
    limit, sizes = limit_bytes(), {path: size_of(path) for path, _ in _by_last_use()}
    total = needed + sum(sizes.values())
    for path, size in sizes.items():
        if needed <= limit < total and _delete_unless_held(path):
            total -= size
    if total > limit:
        raise OSError(f"it does not fit in the cache's {limit / 2**30:g} GiB (TILETUNE_CACHE_GIB)")


def prune(before: float, dry_run: bool) -> list[tuple[str, int]]:
    """Deletes what was last used before a time. Returns each build's model and bytes."""
    pruned: list[tuple[str, int]] = []
    for path in (path for path, used in _by_last_use() if used < before):
        is_build, record, size = path.is_dir(), read(path / "build.json"), size_of(path)
        if _delete_unless_held(path, dry_run) and is_build:
            pruned.append((record["name"] if record else path.name, size))
    return pruned


def size_of(path: Path) -> int:
    total = _BLOCK_BYTES
    for folder, _, names in os.walk(path):
        for name in names:
            with suppress(OSError):
                total += Path(folder, name).lstat().st_size
    return total


def _by_last_use() -> list[tuple[Path, float]]:
    def items() -> Iterator[tuple[Path, float]]:
        for part in ("builds", "digests"):
            for path in (cache_folder() / part).glob("*"):
                with suppress(OSError):
                    yield path, path.lstat().st_mtime

    return sorted(items(), key=lambda item: item[1])


def _delete_unless_held(path: Path, dry_run: bool = False) -> bool:
    if (descriptor := _locked(path, fcntl.LOCK_EX)) is None:
        return False
    try:
        if not dry_run:
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(True)
    finally:
        os.close(descriptor)
    return True


def _locked(path: Path, kind: int) -> int | None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return None
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        return None
    return descriptor
