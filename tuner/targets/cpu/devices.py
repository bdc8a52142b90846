"""From a processor's name to its hardware description and compiler flags, and back."""

from functools import lru_cache
from typing import Any

from ....compiler.iree.compiler import CompileError, empty_model
from ....compiler.iree.mlir import SCRATCH_CONTEXT, ir, walk
from ....models.cpu.hardware import CpuHardware
from ....models.errors import BadInput
from ....runtime import processor
from ....system import host

_LOCAL = ("--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu")

# These run a vector of their full width as two halves.
_SPLIT_VECTORS = ("znver1", "znver4", "icelake-client", "tigerlake", "rocketlake")
# No arithmetic compiles to these, and virtual machines often hide them. That changes no timing,
# so it must not change the platform under which timings are stored.
_NEVER_EMITTED = frozenset(
    "aes cldemote clflushopt clwb clzero crypto enqcmd fsgsbase hreset invpcid kl lwp movdir64b"
    " movdiri mwaitx pconfig pku ptwrite rdpid rdpru rdrnd rdseed rtm serialize sgx sha sha2 sha512"
    " shstk sm3 sm4 tsxldtrk uintr usermsr waitpkg wbnoinvd widekl xsavec xsaveopt xsaves".split()
)
# LLVM knows of these only from the name of an Arm processor, and does not ask the machine.
_UNSEEN_ON_ARM = ("dotprod", "fullfp16", "fp16fml", "rdm", "i8mm", "bf16")


def device_flags(hardware: CpuHardware) -> list[str]:
    changes = ",".join(hardware.features)
    return [
        *_flags(hardware.architecture, hardware.name),
        *([f"--iree-llvmcpu-target-cpu-features={changes}"] if changes else []),
    ]


@lru_cache(maxsize=1)
def host_hardware() -> CpuHardware:
    """A virtual machine may hide features of its processor, so those differences are kept."""
    architecture = host.architecture()
    name, seen_by_llvm = _ask_compiler(architecture, "host")
    _, nominal = _ask_compiler(architecture, name)
    actual = _corrected(seen_by_llvm) | (nominal & _NEVER_EMITTED)
    changes = [f"+{f}" for f in sorted(actual - nominal)] + [
        f"-{f}" for f in sorted(nominal - actual)
    ]
    return _describe(name, architecture, actual, features=tuple(changes), **host.data_caches())


@lru_cache(maxsize=64)
def named_hardware(name: str) -> CpuHardware:
    """Caches are given typical sizes, unless it is this machine's processor."""
    if name in ("host", host_hardware().name):
        return host_hardware()
    for architecture in ("x86_64", "aarch64"):
        try:
            return _describe(name, architecture, _ask_compiler(architecture, name)[1])
        except CompileError:
            continue
    raise BadInput(
        f"LLVM knows no x86-64 or AArch64 processor {name!r}; try x86-64-v3, znver4 or neoverse-n1",
        "device",
    )


def runs_here(hardware: CpuHardware) -> bool:
    own = host_hardware()
    if hardware.architecture != own.architecture:
        return False
    return hardware == own or features(hardware) <= features(own)


def features(hardware: CpuHardware) -> frozenset[str]:
    nominal = _ask_compiler(hardware.architecture, hardware.name)[1]
    added, removed = ({f[1:] for f in hardware.features if f[0] == sign} for sign in "+-")
    return (nominal | added) - removed


def _corrected(seen_by_llvm: frozenset[str]) -> frozenset[str]:
    """Linux has the last word on the host's features, as it has when a module is loaded."""
    by_linux = processor.features_by_linux()
    found = seen_by_llvm | {name for name in _UNSEEN_ON_ARM if by_linux.get(name)}
    found = {name for name in found if by_linux.get(name, True)}
    # A virtual machine may hide the base of AVX-512 and still show its extensions.
    return frozenset(x for x in found if "avx512f" in found or not x.startswith("avx512"))


def _describe(name: str, architecture: str, has: frozenset[str], **known: Any) -> CpuHardware:
    wide = "avx512f" in has
    return CpuHardware.model_validate(
        {
            "name": name,
            "architecture": architecture,
            "vector_bytes": 64 if wide else 32 if "avx" in has else 16,
            "registers": 32 if wide or architecture == "aarch64" else 16,
            "vector_pipes": 1 if name in _SPLIT_VECTORS else 2,
            **known,
        }
    )


def _flags(architecture: str, name: str) -> list[str]:
    triple = f"--iree-llvmcpu-target-triple={architecture}-unknown-linux-gnu"
    return [*_LOCAL, triple, f"--iree-llvmcpu-target-cpu={name}"]


@lru_cache(maxsize=64)
def _ask_compiler(architecture: str, name: str) -> tuple[str, frozenset[str]]:
    flags = (
        [*_LOCAL, "--iree-llvmcpu-target-cpu=host"]
        if name == "host"
        else _flags(architecture, name)
    )
    variant = next(walk(empty_model(flags), "hal.executable.variant"))
    # The target reads `#hal.executable.target<"backend", "format", {configuration}>`.
    text = str(variant.attributes["target"])
    configuration = ir.Attribute.parse(text[text.index("{") : -1], SCRATCH_CONTEXT)
    return configuration["cpu"].value or "generic", processor.enabled(
        configuration["cpu_features"].value
    )
