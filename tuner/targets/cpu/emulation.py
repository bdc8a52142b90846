"""Runs AArch64 modules under QEMU, to check their results. Its times mean nothing."""

import shutil
from pathlib import Path

from ....models.errors import BadInput
from ....system.machine import Machine
from ....system.settings import Settings

_SYSROOT = Path("/usr/aarch64-linux-gnu")


def arm_emulator() -> Machine:
    qemu, tools = shutil.which("qemu-aarch64"), Settings().arm_runtime
    if qemu is None or not _SYSROOT.is_dir():
        raise BadInput(
            "emulating Arm needs Debian's qemu-user, libc6-arm64-cross and libstdc++6-arm64-cross"
        )
    if tools is None or not (tools / "iree-run-module").is_file():
        raise BadInput(
            "emulating Arm needs TILETUNE_ARM_RUNTIME: the folder iree/_runtime_libs of the "
            "aarch64 wheel of iree-base-runtime (see docs/apple.md)"
        )
    launcher = (qemu, "-L", str(_SYSROOT), "-cpu", "max")
    return Machine(driver="local-sync", tools=tools.absolute(), launcher=launcher, emulated=True)
