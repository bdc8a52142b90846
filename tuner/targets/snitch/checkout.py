"""Edits a user's checkout for one build, and puts it back whatever happens."""

import re
import shutil
import subprocess
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ....models.errors import BadInput
from ....models.snitch.tiling import Triple

# A shell of its own restores the files when our end of its input closes, as it does even if we die
# by SIGKILL. `cp` gives them a new date, so that the user's next build drops our flags.
_GUARDIAN = 'read _; cp -R "$1"/. "$2" && rm -r "$1"'
_OUR_FLAGS = (
    r"[ \t]+\"?--(iree-quidditch-(time-disp|import-tiles|myrtle)|mlir-disable-threading)[^\s)]*"
)


@contextmanager
def restoring(checkout: Path, files: Sequence[Path], backups: Path) -> Generator[None]:
    """Restores `files`, which lie within the checkout, when the block ends.

    After a power cut, the next call restores them.
    """
    guard = ["/bin/sh", "-c", _GUARDIAN, "sh", backups, checkout]
    if backups.exists():
        subprocess.run(guard, stdin=subprocess.DEVNULL, check=True)
    draft = backups.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    for file in filter(Path.exists, files):
        copy = draft / file.relative_to(checkout)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    draft.rename(backups)
    with subprocess.Popen(guard, stdin=subprocess.PIPE, start_new_session=True):
        yield


def set_flags(cmake_lists: Path, flags: Sequence[str]) -> None:
    """Gives every `quidditch_module` these flags, in place of any that would set tiles."""
    ours = " ".join(f"[=[{flag}]=]" if re.search(r'[\s"$#();\\]', flag) else flag for flag in flags)

    def rewrite(call: re.Match[str]) -> str:
        head, *kept = re.split(r"\s+FLAGS\b", re.sub(_OUR_FLAGS, "", call[1]), maxsplit=1)
        return f"{head} FLAGS {ours}{''.join(kept)})"

    text = _read(cmake_lists)
    text, count = re.subn(r"(?im)^([ \t]*quidditch_module\s*\([^)]*)\)", rewrite, text)
    _write(cmake_lists, text, count, "a quidditch_module(...) call")


def set_shape(cmake_lists: Path, header: Path, shape: Triple) -> None:
    for letter, size in zip("MNK", shape, strict=True):
        for file, before, what in (
            (
                cmake_lists,
                rf"^[ \t]*iree_turbine\s*\([^)]*\s{letter}\s+",
                f"{letter} in iree_turbine",
            ),
            (header, rf"^#define\s+{letter.lower()}Dim\s+", f"#define {letter.lower()}Dim"),
        ):
            _write(file, *re.subn(rf"(?m)({before})\d+", rf"\g<1>{size}", _read(file)), what)


def _read(file: Path) -> str:
    if not file.is_file():
        raise BadInput(f"{file} is missing; the checkout must be on the branch zigzag")
    return file.read_text(encoding="utf-8-sig")


def _write(file: Path, text: str, edits: int, wanted: str) -> None:
    if not edits:
        raise BadInput(f"{file} lacks {wanted}")
    file.write_text(text, encoding="utf-8")
