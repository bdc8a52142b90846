"""Decoders with seeded weights, spelled as each exporter spells them.

python -m benchmarks.seeded_decoders billion.onnx   # a billion 4-bit weights
"""

import sys
from dataclasses import dataclass

import numpy as np
import onnx
import onnx.parser

POSITIONS = 8192
_BLOCK = 32


@dataclass(frozen=True)
class Dimensions:
    layers: int = 2
    heads: int = 6
    kv_heads: int = 2
    size: int = 16
    hidden: int = 64
    vocabulary: int = 50

    @property
    def width(self):
        return self.heads * self.size


BILLION = Dimensions(layers=16, heads=32, kv_heads=8, size=64, hidden=8192, vocabulary=32000)


class _Writer:
    """Collects nodes in ONNX's text syntax. Each method gives the name of a node's result."""

    def __init__(self, dimensions, four_bits=False):
        self.of, self.four_bits = dimensions, four_bits
        self.random, self.constants, self.lines, self.count = np.random.default_rng(0), {}, [], 0

    def name(self):
        self.count += 1
        return f"t{self.count}"

    def constant(self, array):
        self.constants[name := self.name()] = np.asarray(array)
        return name

    def normal(self, *shape, scale=1.0):
        return self.constant(self.random.standard_normal(shape, "f") * np.float32(scale))

    def op(self, kind, *inputs, outputs=None):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        outputs = outputs or [self.name()]
        self.lines.append(f"{', '.join(outputs)} = {kind}({', '.join(names)})")
        return outputs[0]

    def project(self, x, depth, columns):
        if not self.four_bits:
            return self.op("MatMul", x, self.normal(depth, columns, scale=depth**-0.5))
        blocks = -(-depth // _BLOCK)
        codes = self.random.integers(0, 256, (columns, blocks, _BLOCK // 2), np.uint8)
        scales = self.normal(columns * blocks, scale=depth**-0.5 / 4)
        sizes = f"K={depth}, N={columns}, bits=4, block_size={_BLOCK}"
        level = 4 if self.four_bits == "rounded" else 0
        return self.op(
            f"com.microsoft.MatMulNBits<{sizes}, accuracy_level={level}>", x, codes, scales
        )

    def norm(self, x):
        mean = self.op("ReduceMean", self.op("Mul", x, x), [-1])
        return self.op("Div", x, self.op("Sqrt", self.op("Add", mean, np.float32(1e-5))))

    def split(self, x, heads):
        x = self.op("Reshape", x, [0, 0, heads, self.of.size])
        return self.op("Transpose<perm=[0,2,1,3]>", x)

    def merge(self, x):
        return self.op("Reshape", self.op("Transpose<perm=[0,2,1,3]>", x), [0, 0, self.of.width])

    def heads(self, x, count):
        return self.split(self.project(x, self.of.width, count * self.of.size), count)

    def attend(self, q, k, v, bias=None):
        scale = np.float32(self.of.size**-0.25)
        k = self.op("Mul", self.op("Transpose<perm=[0,1,3,2]>", k), scale)
        scores = self.op("MatMul", self.op("Mul", q, scale), k)
        weights = self.op("Softmax", self.op("Add", scores, bias) if bias else scores)
        return self.merge(self.op("MatMul", weights, v))

    def length(self, x, axis):
        return self.op("Gather", self.op("Shape", x), np.int64(axis))

    def positions(self, start, end):
        return self.op("Range", start, end, np.int64(1))

    def stack(self, attention):
        """`attention` gets a layer's number and its normalized input."""
        of = self.of
        x = self.op("Gather", self.normal(of.vocabulary, of.width), "input_ids")
        for layer in range(of.layers):
            x = self.op("Add", x, self.project(attention(layer, self.norm(x)), of.width, of.width))
            normal = self.norm(x)
            gate, up = (self.project(normal, of.width, of.hidden) for _ in range(2))
            gated = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), up)
            x = self.op("Add", x, self.project(gated, of.hidden, of.width))
        return self.project(self.norm(x), of.width, of.vocabulary)

    def model(self, inputs, caches, opset=18):
        """`caches` gives the shapes of the pasts, by the end of their names."""
        pasts = [f"float[{shape}] past_{name}" for name, shape in caches.items()]
        outputs = ["float[?,?,?] logits", *(f"float[?,?,?,?] present_{name}" for name in caches)]
        model = onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]> main '
            f"({', '.join(['int64[batch,tokens] input_ids', *inputs, *pasts])}) "
            f"=> ({', '.join(outputs)}) {{ {' '.join(self.lines)} }}"
        )
        for name, array in self.constants.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return model


def _caches(of):
    shape = f"batch,{of.kv_heads},past,{of.size}"
    return {f"{kind}{layer}": shape for layer in range(of.layers) for kind in "kv"}


def _rotary_tables(of):
    angles = np.outer(np.arange(POSITIONS), 10000 ** -np.linspace(0, 1, of.size // 2))
    return np.float32([np.cos(angles), np.sin(angles)])


def as_optimum(
    of=Dimensions(),
):
    """Plain operators, as `torch.onnx.export` writes Llama."""
    w, half = _Writer(of), of.size // 2
    past = w.length("past_k0", 2)
    total = w.op("Add", past, w.length("input_ids", 1))
    own, slots = w.positions(past, total), w.positions(np.int64(0), total)
    cos, sin = (w.op("Gather", np.tile(x, 2), own) for x in _rotary_tables(of))
    causal = w.op("LessOrEqual", slots, w.op("Unsqueeze", own, [1]))
    unpadded = w.op("Unsqueeze", w.op("Cast<to=9>", "attention_mask"), [1, 2])
    bias = w.op("Where", w.op("And", causal, unpadded), np.float32(0), np.float32(-np.inf))

    def rotated(x):
        first, second = (w.op("Slice", x, [at], [at + half], [3]) for at in (0, half))
        turned = w.op("Concat<axis=3>", w.op("Neg", second), first)
        return w.op("Add", w.op("Mul", x, cos), w.op("Mul", turned, sin))

    def repeated(name, new):
        cache = w.op("Concat<axis=2>", f"past_{name}", new, outputs=[f"present_{name}"])
        group = w.op("Expand", w.op("Unsqueeze", cache, [2]), [1, 1, of.heads // of.kv_heads, 1, 1])
        return w.op("Reshape", group, [0, of.heads, -1, of.size])

    def attention(layer, x):
        q, k, v = (w.heads(x, n) for n in (of.heads, of.kv_heads, of.kv_heads))
        return w.attend(
            rotated(q), repeated(f"k{layer}", rotated(k)), repeated(f"v{layer}", v), bias
        )

    w.op("Identity", w.stack(attention), outputs=["logits"])
    return w.model(["int64[batch,total] attention_mask"], _caches(of))


def as_genai(of=Dimensions(), four_bits="rounded"):
    """GroupQueryAttention on one joined projection, as onnxruntime-genai's builder writes it."""
    w = _Writer(of, four_bits)
    lengths = w.op("ReduceSum<keepdims=0>", "attention_mask", [1])
    last = w.op("Cast<to=6>", w.op("Sub", lengths, np.int64(1)))
    total = w.op("Cast<to=6>", w.length("attention_mask", 1))
    cos, sin = map(w.constant, _rotary_tables(of))
    heads = f"num_heads={of.heads}, kv_num_heads={of.kv_heads}, do_rotary=1"

    def attention(layer, x):
        joined = w.project(x, of.width, (of.heads + 2 * of.kv_heads) * of.size)
        return w.op(
            f"com.microsoft.GroupQueryAttention<{heads}>",
            *(joined, '""', '""', f"past_k{layer}", f"past_v{layer}", last, total, cos, sin),
            outputs=[w.name(), f"present_k{layer}", f"present_v{layer}"],
        )

    w.op("Identity", w.stack(attention), outputs=["logits"])
    return w.model(["int64[batch,total] attention_mask"], _caches(of))


def as_standard(of=Dimensions()):
    """ONNX's own Attention."""
    w = _Writer(of)

    def attention(layer, x):
        q, k, v = (w.heads(x, n) for n in (of.heads, of.kv_heads, of.kv_heads))
        outputs = [w.name(), f"present_k{layer}", f"present_v{layer}"]
        pasts = f"past_k{layer}", f"past_v{layer}"
        return w.merge(w.op("Attention<is_causal=1>", q, k, v, '""', *pasts, outputs=outputs))

    w.op("Identity", w.stack(attention), outputs=["logits"])
    return w.model([], _caches(of), opset=23)


def as_merged(of=Dimensions(layers=1, heads=2)):
    """With cross-attention, and a branch for the first call, as optimum writes Whisper."""
    w, cross = _Writer(of), [f"cross_{name}" for name in _caches(of)]

    def side(has_past):
        w.random, w.lines, presents = np.random.default_rng(0), [], {}
        tokens = w.length("input_ids", 1)
        past = w.length("past_k0", 2) if has_past else w.constant(np.int64(0))
        total = w.op("Add", past, tokens)
        own = w.op("Unsqueeze", w.positions(past, total), [1])
        causal = w.op("LessOrEqual", w.positions(np.int64(0), total), own)
        bias = w.op("Where", causal, np.float32(0), np.finfo("f").min)

        def attention(layer, x):
            names = [f"{kind}{layer}" for kind in "kv"]
            pair, encoded = ([w.heads(y, of.heads) for _ in names] for y in (x, "encoded"))
            shown = encoded
            if has_past:
                pair = [
                    w.op("Concat<axis=2>", f"past_{n}", y) for n, y in zip(names, pair, strict=True)
                ]
                encoded = [f"past_cross_{name}" for name in names]
                shown = [w.op("Identity", np.zeros((0, of.heads, 1, of.size), "f")) for _ in names]
            presents.update(
                zip([*names, *(f"cross_{n}" for n in names)], pair + shown, strict=True)
            )
            x = w.attend(w.heads(x, of.heads), *pair, bias)
            return w.attend(w.heads(x, of.heads), *encoded)

        outputs = [w.stack(attention), *(presents[name] for name in (*_caches(of), *cross))]
        return f"side () => ({', '.join(outputs)}) {{ {' '.join(w.lines)} }}"

    branches, w.lines = f"then_branch={side(True)}, else_branch={side(False)}", []
    caches = _caches(of) | dict.fromkeys(cross, f"batch,{of.heads},frames,{of.size}")
    w.op(
        f"If<{branches}>", "use_cache_branch", outputs=["logits", *(f"present_{x}" for x in caches)]
    )
    return w.model([f"float[batch,frames,{of.width}] encoded", "bool[1] use_cache_branch"], caches)


def one_grouped_attention():
    """That of one layer of SmolLM2-135M."""
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> main
        (float[1,n,960] joined, float[1,3,p,64] past_k, float[1,3,p,64] past_v, int32[1] last,
         int32 total) => (float[1,n,576] y, float[1,3,t,64] k, float[1,3,t,64] v) {
        y, k, v = com.microsoft.GroupQueryAttention<num_heads=9, kv_num_heads=3, do_rotary=1>
            (joined, "", "", past_k, past_v, last, total, cos, sin) }"""
    )
    tables = _rotary_tables(Dimensions(size=64))
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, tables, ("cos", "sin")))
    return model


if __name__ == "__main__":
    onnx.save(as_genai(BILLION), sys.argv[1])
