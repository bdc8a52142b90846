"""Writes sizes as MLIR's index arithmetic."""

from collections import ChainMap
from functools import reduce

from ..graph import sizes
from ..graph.sizes import Atom, Size, terms_of
from .builder import MlirBuilder

_EXTREMES = {"min": "minsi", "max": "maxsi"}


class SizeWriter:
    """Gives the name of an index that holds a size, and computes each only once in a body."""

    def __init__(self, text: MlirBuilder, around: "SizeWriter | None" = None) -> None:
        self._text = text
        self.symbols: ChainMap[str, str] = around.symbols.new_child() if around else ChainMap()
        self._names: ChainMap[Size | Atom, str] = (
            around._names.new_child() if around else ChainMap()
        )

    def index(self, size: Size) -> str:
        if size not in self._names:
            if isinstance(size, int):
                name = self._text.index(f"arith.constant {_wrapped(size)} : index")
            else:
                terms = [self._term(atoms, n) for atoms, n in terms_of(size)]
                name = reduce(lambda a, b: self._op("addi", a, b), terms)
            self._names[size] = name
        return self._names[size]

    def holds(self, condition: Size) -> str:
        """The same as an i1."""
        return self._compared("ne", self.index(condition), 0)

    def _term(self, atoms: tuple[Atom, ...], n: int) -> str:
        factors = [*map(self._atom, atoms), *([self.index(n)] if n != 1 or not atoms else [])]
        return reduce(lambda a, b: self._op("muli", a, b), factors)

    def _atom(self, atom: Atom) -> str:
        if atom.op == "symbol":
            return self.symbols[atom.name]
        if atom not in self._names:
            self._names[atom] = self._formula(atom, [self.index(arg) for arg in atom.args])
        return self._names[atom]

    def _formula(self, atom: Atom, args: list[str]) -> str:
        if atom.op in _EXTREMES:
            return reduce(lambda a, b: self._op(_EXTREMES[atom.op], a, b), args)
        if atom.op == "broadcast":
            return reduce(lambda a, b: self._op("select", self._compared("eq", a, 1), b, a), args)
        if atom.op == "if":
            return self._op("select", self._compared("ne", args[0], 0), *args[1:])
        if atom.op != "//":
            holds = self._compared("sge" if atom.op == ">=0" else "eq", args[0], 0)
            return self._op("select", holds, self.index(1), self.index(0))
        size, divisor = args
        if sizes.lowest(atom.args[1]) < 1:
            divisor = self._op("select", self._compared("eq", divisor, 0), self.index(1), divisor)
        is_natural = min(map(sizes.lowest, atom.args)) >= 0
        return self._op("divsi" if is_natural else "floordivsi", size, divisor)

    def _compared(self, relation: str, name: str, number: int) -> str:
        return self._text.index(f"arith.cmpi {relation}, {name}, {self.index(number)} : index")

    def _op(self, name: str, *args: str) -> str:
        return self._text.index(f"arith.{name} {', '.join(args)} : index")


def _wrapped(number: int) -> int:
    """The host's arithmetic has 64 bits, in which a sum is right even if a term overflows."""
    return (number + 2**63) % 2**64 - 2**63
