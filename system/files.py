"""Reading users' files, and writing ours so that none is ever seen half written."""

import csv
import errno
import hashlib
import io
import json
import os
import uuid
from collections.abc import Generator, Iterable, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..models.errors import BadInput
from .faults import MachineFault

MAX_TEXT_BYTES = 64 * 2**20


def require_file(path: Path, most_bytes: float = float("inf")) -> Path:
    if not path.is_file():
        raise BadInput(f"{path}: {'is a folder' if path.is_dir() else 'no such file'}")
    if path.stat().st_size == 0:
        raise BadInput(f"{path}: the file is empty")
    if path.stat().st_size > most_bytes:
        raise BadInput(f"{path}: the file is over the limit of {most_bytes / 2**20:.0f} MiB")
    return path


def read_text(path: Path, most_bytes: float = MAX_TEXT_BYTES) -> str:
    try:
        return require_file(path, most_bytes).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput(f"{path}: the file is not UTF-8 text; save it as UTF-8") from None


def read_json(path: Path, most_bytes: float = MAX_TEXT_BYTES) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found and found[key] != value:
                raise BadInput(f"{path}: {key!r} appears twice, with different values")
            found[key] = value
        return found

    try:
        return json.loads(read_text(path, most_bytes), object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: not valid JSON: {error}") from None


def require_writable(path: Path, *inputs: Path | None) -> None:
    """Raises BadInput unless `path` can be written without replacing one of `inputs`.

    Call it before the work, so that none is lost to a mistyped path. Links are followed.
    """
    if path.is_dir():
        raise BadInput(f"{path}: is a folder")
    if path.exists() and not path.is_file():
        return  # A device such as /dev/stdout is written in place.
    real = Path(os.path.realpath(path))
    if not real.parent.is_dir() or not os.access(real.parent, os.W_OK | os.X_OK):
        raise BadInput(f"{path}: its folder does not exist, or cannot be written to")
    for source in filter(None, inputs):
        linked = path.exists() and source.exists() and path.samefile(source)
        if linked or real == Path(os.path.realpath(source)):
            raise BadInput(f"{path}: writing there would replace the input {source}")


@contextmanager
def replacing(path: Path) -> Generator[Path]:
    """Gives a path to write to, which takes the place of `path` if the block succeeds."""
    if path.exists() and not path.is_file():
        yield path  # A device such as /dev/stdout must not be replaced.
        return
    path = path.resolve()
    draft = path.with_name(f".{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield draft
        draft.replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise MachineFault(f"{path}: {error.strerror}") from None
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, data: Any) -> None:
    write_text(path, json.dumps(data, indent=2, ensure_ascii=False) + "\n")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def csv_text(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """Returns CSV. Text that a spreadsheet would take for a formula gets an apostrophe."""

    def guarded(cell: object) -> object:
        risky = isinstance(cell, str) and (
            cell.lstrip()[:1] in tuple("=+-@") or cell[:1] in tuple("\t\r")
        )
        return f"'{cell}" if risky else cell

    text = io.StringIO()
    csv.writer(text).writerows([header, *(map(guarded, row) for row in rows)])
    return text.getvalue()
