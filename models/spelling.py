"""Tiles, loop orders and sizes as people type them."""

import re
from collections.abc import Sequence

from .errors import BadInput

_MOST_TYPICAL = 8
_LOOPS = {"m": 0, "n": 1, "k": 2}


def tiles_of(text: str) -> tuple[int, ...]:
    """`1,40,100`, and so with `x`, `-` or spaces."""
    parts = re.split(r"\s*[,x;\s-]\s*", text.strip().strip("[]()").lower())
    if not all(re.fullmatch(r"[0-9]{1,9}", part) for part in parts):
        raise BadInput(f"{text!r} is no list of tile sizes, as 1,40,100 is", "tiles")
    return tuple(map(int, parts))


def loop_order_of(text: str) -> list[int]:
    """`K,M,N`, `kmn` or `2,0,1`."""
    parts = re.findall(r"[0-9]{1,2}|[^\s,>-]", text.lower())
    if not all(part in _LOOPS or part.isdecimal() for part in parts):
        raise BadInput(f"{text!r} is no loop order, as K,M,N and 2,0,1 are", "loop-order")
    return [_LOOPS[part] if part in _LOOPS else int(part) for part in parts]


def pairs_of(texts: Sequence[str], flag: str, form: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        name, sign, value = (part.strip() for part in text.partition("="))
        if not sign or not value:
            raise BadInput(f"{flag} {text}: write it as {form}")
        if pairs.setdefault(name, value) != value:
            raise BadInput(f"{flag} gives {name} twice, with different values")
    return pairs


def typical_of(texts: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """`NAME=8,128,512`, and so with semicolons or spaces."""
    typical: dict[str, tuple[int, ...]] = {}
    for name, text in pairs_of(texts, "--typical", "NAME=8,128,512").items():
        sizes = re.split(r"\s*[,;\s]\s*", text)
        if len(sizes) > _MOST_TYPICAL or not all(re.fullmatch(r"[0-9]{1,9}", x) for x in sizes):
            problem = f"give up to {_MOST_TYPICAL} whole numbers, as in 8,128,512"
            raise BadInput(f"--typical {name}={text}: {problem}", "typical")
        typical[name] = tuple(map(int, sizes))
    return typical


def dims_of(texts: Sequence[str]) -> dict[str, int]:
    sizes = pairs_of(texts, "--dim", "NAME=SIZE")
    for name, size in sizes.items():
        if not re.fullmatch(r"0*[1-9][0-9]{0,8}", size):
            raise BadInput(f"--dim {name}={size}: a size is a positive whole number", "dims")
    return {name: int(size) for name, size in sizes.items()}
