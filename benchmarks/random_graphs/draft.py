"""A graph while it is drawn. ONNX Runtime tells each new value's shapes, and what is invalid."""

import random
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx.parser

from benchmarks.onnx_reference import reference

_HEADER = '<ir_version: 10, opset_import: ["": 21]>'
_TYPE_NAMES = {"float32": "float", "int64": "int64", "bool": "bool"}


@dataclass(frozen=True)
class Flowing:
    """A tensor of floats, with its shape under each feed."""

    name: str
    shapes: tuple[tuple[int, ...], ...]

    def __str__(self):
        return self.name

    @property
    def rank(self):
        return len(self.shapes[0])

    def sizes(self, axis):
        return [shape[axis] for shape in self.shapes]

    def fixed(self, axis):
        """The size of an axis that has the same under all feeds, and else None."""
        return self.shapes[0][axis] if len(set(self.sizes(axis))) == 1 else None


@dataclass
class Draft:
    random: random.Random
    feeds: list[dict]
    declared: dict[str, str] = field(default_factory=dict)
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    values: list[Flowing] = field(default_factory=list)
    spoilers: list[dict] = field(default_factory=list)
    """Inputs that would make the first feed invalid."""

    def copy(self):
        parts = self.declared, self.constants, self.lines, self.values, self.spoilers
        return Draft(self.random, [dict(x) for x in self.feeds], *(x.copy() for x in parts))

    def pick(self, *choices):
        return self.random.choice(choices)

    def axis(self, x):
        return self.random.randrange(-x.rank, x.rank)

    def normal(self, *shape, scale=1.0):
        generator = np.random.default_rng(self.random.getrandbits(32))
        return np.asarray(generator.standard_normal(shape) * scale, np.float32)

    def constant(self, array, dtype=None):
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(array, dtype)
        return name

    def number(self, value):
        return self.constant(value, np.float32)

    def integers(self, *values):
        return self.constant(values, np.int64)

    def weights(self, *shape, scale=1.0):
        return self.constant(self.normal(*shape, scale=scale))

    def input(self, arrays, sizes=None):
        """Without `sizes`, each axis that differs between the feeds gets a name of its own."""
        name, first = f"x{len(self.declared)}", Flowing("", tuple(x.shape for x in arrays))
        sizes = sizes or [first.fixed(i) or f"{name}_{i}" for i in range(first.rank)]
        shape = f"[{','.join(map(str, sizes))}]" if sizes else ""
        self.declared[name] = f"{_TYPE_NAMES[arrays[0].dtype.name]}{shape} {name}"
        for feed, array in zip(self.feeds, arrays, strict=True):
            feed[name] = array
        return name

    def node(self, operator, *inputs, **attributes):
        listed = ", ".join(f"{key} = {_literal(x)}" for key, x in attributes.items())
        return self.line(f"{operator}{f'<{listed}>' * bool(listed)}({', '.join(map(str, inputs))})")

    def line(self, text):
        self.lines.append(f"{(name := f'v{len(self.lines)}')} = {text}")
        return name

    def model(self, *outputs):
        inputs, body = ", ".join(self.declared.values()), "\n".join(self.lines)
        results = ", ".join(f"float[] {x}" for x in outputs)
        model = onnx.parser.parse_model(f"{_HEADER} main ({inputs}) => ({results}) {{ {body} }}")
        arrays = (onnx.numpy_helper.from_array(x, name) for name, x in self.constants.items())
        model.graph.initializer.extend(arrays)
        return model

    def results(self, name):
        """A value under each feed, or None if one of them is refused."""
        run = reference(self.model(name))
        results = [run(feed) for feed in self.feeds]
        return None if None in results else [x for [x] in results]


def _literal(x):
    return f'"{x}"' if isinstance(x, str) else str(list(x) if isinstance(x, tuple) else x)
