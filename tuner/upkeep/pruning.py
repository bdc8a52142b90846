"""Deletes what is old and no longer needed: uploads, cached modules and losing trials."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from ...db.pruning import Pruning
from ...db.store import Store
from ...models.values import Record
from ...system.settings import Settings


class Pruned(Record):
    kind: Literal["upload", "cached modules", "ONNX export", "session's build", "losing trials"]
    name: str
    bytes: int | None = None
    trials: int | None = None


def prune(store: Store, older_than_s: float, dry_run: bool) -> list[Pruned]:
    """Returns what was deleted, or with `dry_run` what would be. Open jobs keep all they use."""
    rows, before = Pruning(store.database), time.time() - older_than_s
    needed, labels = rows.uploads_in_use(before), rows.upload_names()
    pruned: list[Pruned] = []
    for path in _older(Settings().uploads, before):
        if path.name not in needed:
            name = labels.get(path.name, path.name)
            pruned.append(Pruned(kind="upload", name=name, bytes=_size(path)))
            if not dry_run:
                rows.forget_upload(path.name)
                _delete(path)
    running = rows.open_jobs()
    for path in _older(_job_folders(), before):
        if path.name not in running:
            pruned.append(Pruned(kind="cached modules", name=path.name, bytes=_size(path)))
            if not dry_run:
                _delete(path)
    for path in _older(Settings().exports, before):
        pruned.append(Pruned(kind="ONNX export", name=path.name, bytes=_size(path)))
        if not dry_run:
            _delete(path)
    for study, trials in rows.losing_trials(before):
        pruned.append(Pruned(kind="losing trials", name=study.summary, trials=len(trials)))
        if not dry_run:
            rows.delete_trials(study.id, trials)
    return pruned


def stored_bytes() -> int:
    """The size of the uploads and the cached modules together."""
    return _size(Settings().uploads) + _size(_job_folders())


def _job_folders() -> Path:
    return Settings().job_folder("")


def _older(folder: Path, before: float) -> Iterator[Path]:
    for path in sorted(folder.glob("*")):
        with suppress(FileNotFoundError):  # Its job has just ended.
            if path.lstat().st_mtime < before:
                yield path


def _size(path: Path) -> int:
    inside = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    total = 0
    for file in inside if path.is_dir() else [path]:
        with suppress(FileNotFoundError):
            status = file.lstat()
            total += status.st_size // status.st_nlink  # Equal uploads are links to one file.
    return total


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
