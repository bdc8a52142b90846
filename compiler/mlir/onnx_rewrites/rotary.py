"""Rotary position embedding."""

from .expansion import END, Expansion, Rule


def rotated(
    e: Expansion, heads: str, size: int, positions: str, tables: tuple[str, str], interleaved: bool
) -> str:
    """`heads` is [batch, heads, tokens, size], and `positions` is [batch or 1, tokens].

    The tables of cosines and sines have a column for each pair of features that turns.
    """
    pairs = min(e.static_size(tables[0], 1), size // 2)
    pairs = e.attributes.get("rotary_embedding_dim", 0) // 2 or pairs
    cos, sin = (
        e.op("Unsqueeze", e.sliced(e.op("Gather", table, positions), 0, pairs), [1])
        for table in tables
    )
    if interleaved:
        a, b = (e.sliced(heads, start, 2 * pairs, step=2) for start in (0, 1))
    else:
        a, b = (e.sliced(heads, start, start + pairs) for start in (0, pairs))
    parts = [
        e.op("Sub", e.op("Mul", a, cos), e.op("Mul", b, sin)),
        e.op("Add", e.op("Mul", b, cos), e.op("Mul", a, sin)),
    ]
    if interleaved:
        stacked = e.op("Concat", *(e.op("Unsqueeze", part, [4]) for part in parts), axis=4)
        parts = [e.op("Reshape", stacked, [0, 0, 0, 2 * pairs])]
    if 2 * pairs < size:
        parts.append(e.sliced(heads, 2 * pairs, END))
    return e.op("Concat", *parts, axis=3) if len(parts) > 1 else parts[0]


def split_heads(e: Expansion, x: str, heads: int, size: int) -> str:
    """From [batch, tokens, heads * size] to [batch, heads, tokens, size]."""
    return e.op("Transpose", e.op("Reshape", x, [0, 0, heads, size]), perm=[0, 2, 1, 3])


def merge_heads(e: Expansion, x: str, width: int) -> str:
    return e.op("Reshape", e.op("Transpose", x, perm=[0, 2, 1, 3]), [0, 0, width])


def _rotary_embedding(e: Expansion) -> list[str]:
    x, positions, cos, sin = e.inputs(4)
    e.refuse("is_packed_batching")
    is_split, width = len(e.shape(x)) == 4, e.static_size(x, -1)
    count = e.attributes.get("num_heads")
    size = width if is_split else width // count if count else 2 * e.static_size(cos, 1)
    heads = x if is_split else split_heads(e, x, width // size, size)
    if len(e.shape(positions)) < 2:
        positions = e.op("Unsqueeze", e.op("Add", e.indices(heads, 2), positions), [0])
    result = rotated(e, heads, size, positions, (cos, sin), bool(e.attributes.get("interleaved")))
    return [result if is_split else merge_heads(e, result, width)]


RULES: dict[str, Rule] = {"com.microsoft.RotaryEmbedding": _rotary_embedding}
