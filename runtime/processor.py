"""Whether this processor has the instructions that a module was built with."""

import platform
from contextlib import suppress
from pathlib import Path

from .description import BuildInfo

# The features that change what LLVM emits for arithmetic, by LLVM's name and then by Linux's.
# The rest, such as those for cryptography, are often hidden by virtual machines, and unused.
_LINUX_NAMES = {
    **{
        name: name
        for name in "ssse3 sse4a popcnt movbe avx avx2 fma fma4 xop f16c bmi2 gfni avx512f avx512bw"
        " avx512cd avx512dq avx512vl avx512ifma avx512vbmi sve sve2 sme bf16 i8mm".split()
    },
    **{
        f"avx512{name}": f"avx512_{name}"
        for name in "vbmi2 vnni bitalg vpopcntdq bf16 fp16".split()
    },
    "sse3": "pni",
    "sse4.1": "sse4_1",
    "sse4.2": "sse4_2",
    "bmi": "bmi1",
    "lzcnt": "abm",
    "avxvnni": "avx_vnni",
    "amx-tile": "amx_tile",
    "dotprod": "asimddp",
    "fullfp16": "asimdhp",
    "fp16fml": "asimdfhm",
    "rdm": "asimdrdm",
}


def architecture() -> str:
    name = platform.machine().lower()
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(name, name)


def obstacle(build: BuildInfo) -> str | None:
    """Why the module would die of an illegal instruction here, if it would."""
    if build.architecture not in (None, architecture()):
        return f"it was built for {build.cpu} ({build.architecture}), and this is {architecture()}"
    present = features_by_linux()
    if missing := [name for name in build.features if not present.get(name, True)]:
        return f"it was built for {build.cpu}, and this CPU lacks {', '.join(missing)}"
    return None


def enabled(listed: str) -> frozenset[str]:
    """Reads a list of LLVM's, as in `+avx2,+avx512f,-avx512f`. The last word on a feature holds."""
    signs = {word[1:]: word[0] for word in listed.split(",") if word}
    return frozenset(name for name, sign in signs.items() if sign == "+")


def features_by_linux() -> dict[str, bool]:
    """Whether this processor has each feature of arithmetic. Empty on other systems."""
    present = _linux_flags()
    return {name: flag in present for name, flag in _LINUX_NAMES.items()} if present else {}


def _linux_flags() -> set[str]:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith(("flags", "Features")):
                return set(line.partition(":")[2].split())
    return set()
