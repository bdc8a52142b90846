"""The normalization family, as LayerNormalization or with ReduceMean."""

from .expansion import INT32, INT64, Expansion, Rule

# The default of the operators that ONNX Runtime fuses for BERT.
_BERT_EPSILON = 1e-12


def _root_mean_square(e: Expansion, x: str, scale: str, axis: int, epsilon: float) -> list[str]:
    """The result, and the inverse of the root."""
    axes = list(range(axis if axis < 0 else axis - len(e.shape(x)), 0))
    root = e.op("Sqrt", e.op("Add", e.mean(e.op("Mul", x, x), axes), epsilon))
    return [e.op("Mul", e.op("Div", x, root), scale), e.op("Reciprocal", root)]


def _layer_norm(e: Expansion) -> list[str]:
    """ONNX Runtime writes it into models older than the standard operator."""
    results = 3 if any(e.node.output[1:]) else 1
    return e.ops(results, "LayerNormalization", *e.inputs(3), **e.chosen("axis", "epsilon"))


def _simplified(e: Expansion) -> list[str]:
    x, scale = e.inputs(2)
    axis, epsilon = e.attributes.get("axis", -1), e.attributes.get("epsilon", 1e-5)
    return _root_mean_square(e, x, scale, axis, epsilon)


def _skip(e: Expansion) -> list[str]:
    x, skip, scale, shift, bias = e.inputs(5)
    total, epsilon = e.plus(e.plus(x, bias), skip), e.attributes.get("epsilon", _BERT_EPSILON)
    return [e.op("LayerNormalization", total, scale, shift, epsilon=epsilon), "", "", total]


def _skip_simplified(e: Expansion) -> list[str]:
    x, skip, scale, bias = e.inputs(4)
    total, epsilon = e.plus(e.plus(x, bias), skip), e.attributes.get("epsilon", _BERT_EPSILON)
    result, inverse = _root_mean_square(e, total, scale, -1, epsilon)
    return [result, "", inverse, total]


def _embedding(e: Expansion) -> list[str]:
    ids, segments, words, places, kinds, scale, shift, mask, positions = e.inputs(9)
    total = e.op("Add", _rows(e, words, ids), _rows(e, places, positions or e.indices(ids, 1)))
    total = e.plus(total, segments and _rows(e, kinds, segments))
    epsilon = e.attributes.get("epsilon", _BERT_EPSILON)
    counted = e.op("Cast", mask, to=INT32) if mask else e.op("Sub", ids, ids)
    lengths = e.op("ReduceSum", counted, [1], keepdims=0)
    return [e.op("LayerNormalization", total, scale, shift, epsilon=epsilon), lengths, total]


def _rows(e: Expansion, table: str, indices: str) -> str:
    return e.op("Gather", table, e.op("Cast", indices, to=INT64))


def _group_norm(e: Expansion) -> list[str]:
    x, scale, shift = e.inputs(3)
    channels_last = e.attributes.get("channels_last", 1)
    image = e.op("Transpose", x, perm=[0, 3, 1, 2]) if channels_last else x
    groups = e.op("Reshape", image, [0, e.attributes["groups"], -1])
    centred = e.op("Sub", groups, e.mean(groups, [-1]))
    variance = e.mean(e.op("Mul", centred, centred), [-1])
    root = e.op("Sqrt", e.op("Add", variance, e.attributes.get("epsilon", 1e-5)))
    result = e.op("Reshape", e.op("Div", centred, root), e.op("Shape", image))
    scale, shift = (e.op("Unsqueeze", vector, [1, 2]) for vector in (scale, shift))
    result = e.op("Add", e.op("Mul", result, scale), shift)
    if e.attributes.get("activation"):
        result = e.op("Mul", result, e.op("Sigmoid", result))
    return [e.op("Transpose", result, perm=[0, 2, 3, 1]) if channels_last else result]


RULES: dict[str, Rule] = {
    "com.microsoft.LayerNormalization": _layer_norm,
    "com.microsoft.SimplifiedLayerNormalization": _simplified,
    "com.microsoft.SkipLayerNormalization": _skip,
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_simplified,
    "com.microsoft.EmbedLayerNormalization": _embedding,
    "com.microsoft.GroupNorm": _group_norm,
}
