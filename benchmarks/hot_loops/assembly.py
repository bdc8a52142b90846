"""Compiles kernels to assembly, and finds the inner loops that multiply."""

import re
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tiletune.compiler.iree.builder import MlirBuilder, MlirValue
from tiletune.compiler.iree.compiler import compile_file
from tiletune.compiler.iree.executables import dispatch, executable
from tiletune.compiler.iree.mlir import save

# For each instruction that multiplies and sums, its products in 128 bits.
_PRODUCTS = {
    r"fmla|vfmadd\d+ps|mla|[su]mlal2?|vpmulld": 4,
    r"vpmaddwd": 8,
    r"(s|u|us|su)dot|vpdpbusd|vpmaddubsw": 16,
    r"(s|u|us)mmla": 32,
}
_JUMP = re.compile(r"(b|b\.\w+|[ct]bn?z|j\w+) .*?(\.L\w+)")
_LEAVES = re.compile(r"(b|br|retq?|jmpq?)( |$)")
_VECTOR = re.compile(r"(?:%[xyz]mm| [vqds])(\d+)")
_SUMS = re.compile(r"fmla|vfmadd231|[su]*mlal?2? |[su]+dot|[su]+mmla|vpdpbusd|vpaddd")
_STACK = re.compile(r"\[(sp|x29)\b|\(%r[sb]p[,)]")


@dataclass(frozen=True)
class Loop:
    lines: tuple[str, ...]

    @property
    def multiplications(self):
        return [line for line in self.lines if _products(line)]

    @property
    def instruction(self):
        """The commonest of those that multiply."""
        names = Counter(re.sub(r"\d{3}", "", line.split()[0]) for line in self.multiplications)
        return names.most_common(1)[0][0]

    @property
    def products(self):
        return sum(map(_products, self.lines))

    @property
    def carried_sums(self):
        """The registers in which it sums products from one turn to the next.

        A loop without any evaluates polynomials, as an activation function or a softmax does.
        """
        fresh, carried = set(), set()
        for line in self.lines:
            registers = _VECTOR.findall(line)
            is_x86 = "%" in line
            written = registers[-1:] if is_x86 else registers[: 1 + line.startswith("ldp")]
            if _SUMS.match(line.removeprefix("{vex} ")) and written:
                carried |= set(written) - fresh
            elif not (line.endswith(")") if is_x86 else line.startswith("st")):
                fresh.update(written)
        return len(carried) if self.multiplications else 0

    @property
    def stack_accesses(self):
        """IREE keeps a frame pointer, so that register addresses the stack too."""
        return sum(bool(_STACK.search(line)) for line in self.lines)


def assembly(kernels, backend):
    """The instructions and labels of each pair of a kernel and a scheme."""
    built = [executable(kernel, scheme, backend.processor) for kernel, scheme in kernels]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save(_module(built), folder / "kernels.mlirbc")
        flags = [*backend.device_flags, f"--iree-hal-dump-executable-intermediates-to={folder}"]
        compile_file(folder / "kernels.mlirbc", folder / "kernels.vmfb", flags)
        text = "".join(path.read_text() for path in folder.glob("*.s"))
    return [_function(text, x.name) for x in built]


def multiplying_loops(lines):
    """Each runs from a label to a conditional jump back there, with no other loop inside."""
    labels, loops = {}, []
    for number, line in enumerate(lines):
        jump = _JUMP.fullmatch(line)
        if line.endswith(":"):
            labels[line[:-1]] = number
        elif _LEAVES.match(line):
            labels = {}
        elif jump and jump[2] in labels:
            body = lines[labels[jump[2]] : number + 1]
            loops.append(Loop(tuple(x for x in body if not x.endswith(":"))))
            labels = {}
    return [loop for loop in loops if loop.multiplications]


def _module(executables):
    """One function that dispatches each. It never runs, so any buffers will do.

    Their lengths are the run-time sizes, which the compiler must not take for constants.
    """
    build, results = MlirBuilder(), []
    most = max(len(x.inputs) + len(x.sizes) for x in executables)
    buffers = [MlirValue(f"%buffer{i}", (1,), "i8") for i in range(most)]
    sized = [MlirValue(f"%sized{i}", (-1,), "i8") for i in range(most)]
    zero = build.index("arith.constant 0 : index")
    sizes = [build.index(f"tensor.dim {x.name}, {zero} : {x.type}") for x in sized]
    for built in executables:
        inputs, outputs = buffers[: len(built.inputs)], buffers[:1] * len(built.outputs)
        results += dispatch(build, built, inputs, sizes[: len(built.sizes)], outputs)
    texts = "".join(x.text for x in executables)
    return build.parse(texts + build.function("main", buffers + sized, results, public=True))


def _function(text, name):
    body = re.search(rf'^"?{re.escape(name)}"?:$(.*?)^\.Lfunc_end', text, re.M | re.S)[1]
    lines = (" ".join(re.sub(r"//.*|^\s*#.*", "", line).split()) for line in body.splitlines())
    return [x for x in lines if x and (x.endswith(":") or not x.startswith("."))]


def _products(line):
    name = line.removeprefix("{vex} ").split()[0]
    each = next((count for names, count in _PRODUCTS.items() if re.fullmatch(names, name)), 0)
    return each * (4 if "%zmm" in line else 2 if "%ymm" in line else 1)
