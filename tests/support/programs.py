"""What some tests need beyond Python packages."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent
required = False


def require(found, what):
    if not found:
        (pytest.fail if required else pytest.skip)(f"needs {what}")
    return found


def program(name):
    """Debian keeps PostgreSQL's programs off the PATH."""
    versions = map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))
    return require(shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *versions])), name)


def require_emulator(target):
    if target == "apple-m1-gpu":
        require(list(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*")), "mesa-vulkan-drivers")
    elif target != "snitch":
        program("qemu-aarch64")
        require(
            os.environ.get("TILETUNE_ARM_RUNTIME"), "TILETUNE_ARM_RUNTIME, which make test sets"
        )


def snitch_data():
    folder = Path(os.environ.get("TILETUNE_SNITCH_DATA", ROOT.parent / "shared" / "snitch-data"))
    require(folder.is_dir(), "Myrtle's published cycle counts in TILETUNE_SNITCH_DATA")
    return folder
