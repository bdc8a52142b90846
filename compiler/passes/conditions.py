"""Checks each condition as early as its sizes are known, and simplifies sizes by what it says.

A call that breaks a condition fails, so all that runs after the check may take it for granted. Two
sizes that a late layer requires to be equal thus become one formula in the early layers too.
"""

from collections.abc import Sequence
from dataclasses import replace

from ..graph import sizes
from ..graph.layers import Check, Graph, Layer, Measure, Reshape
from ..graph.rewriting import Rewriter, with_bodies
from ..graph.sizes import Atom, Size, Substitution, as_atom, atoms_of, symbols_of, terms_of

_AT_THE_START = -1


def use_conditions(graph: Graph) -> Graph:
    facts = _Facts(graph.layers)
    checks = facts.learn([x for x in graph.layers if isinstance(x, Check)])
    rewrite = Rewriter(facts.simplified)
    layers: list[Layer] = list(checks.get(_AT_THE_START, ()))
    for value in (*graph.inputs, *graph.captured):
        if (refined := rewrite(value)) is not value:
            layers.append(Reshape(value.name or "", (refined,), value))
    for position, layer in enumerate(graph.layers):
        if not isinstance(layer, Check):
            layers += [with_bodies(rewrite(layer), use_conditions), *checks.get(position, ())]
    return Graph(graph.inputs, tuple(layers), rewrite(graph.outputs))


class _Facts:
    def __init__(self, layers: Sequence[Layer]) -> None:
        self._known_at = {name: i for i, layer in enumerate(layers) for name in layer.defines}
        # A symbol that is read off a result's shape must stay there.
        self._kept = {
            name
            for layer in layers
            if not isinstance(layer, Measure)
            for name in symbols_of(*(n for x in layer.results for n in x.shape))
            if name in layer.defines
        }
        self._steps: list[Substitution] = []

    def simplified(self, size: Size) -> Size:
        for step in self._steps:
            size = step(size)
        return size

    def learn(self, checks: Sequence[Check]) -> dict[int, list[Check]]:
        """Gives the checks that remain, by the position of the layer that each must follow.

        A check is simplified only by those that run before it.
        """
        by_position: dict[int, list[Check]] = {}
        for check in checks:
            by_position.setdefault(self._position(check.condition), []).append(check)
        return {at: self._learn_in_turn(by_position[at]) for at in sorted(by_position)}

    def _learn_in_turn(self, pending: list[Check]) -> list[Check]:
        ordered: list[Check] = []
        while True:
            simple = (replace(x, condition=self.simplified(x.condition)) for x in pending)
            distinct = {x.condition: x for x in reversed(list(simple)) if x.condition != 1}
            pending = list(reversed(distinct.values()))
            telling = ((check, self._fact(check.condition)) for check in pending)
            check, fact = next((pair for pair in telling if pair[1]), (None, None))
            if check is None or fact is None:
                return ordered + pending
            self._steps.append(Substitution(fact))
            ordered.append(check)
            pending.remove(check)

    def _position(self, size: Size) -> int:
        return max(
            (self._known_at.get(x, _AT_THE_START) for x in symbols_of(size)), default=_AT_THE_START
        )

    def _fact(self, condition: Size) -> dict[Atom, Size] | None:
        """An atom, and what may stand for it where the condition holds."""
        if (atom := as_atom(condition)) is None:
            negated = as_atom(1 - condition)
            is_positive = negated and negated.op == "==0" and sizes.lowest(negated.args[0]) == 0
            return self._bound(negated.args[0] - 1) if negated and is_positive else None
        if atom.op == "==0":
            return self._solved(atom.args[0])
        return self._bound(atom.args[0]) if atom.op == ">=0" else None

    def _solved(self, zero: Size) -> dict[Atom, Size] | None:
        """The most intricate atom gives way, if the rest is known as early as it is."""
        options: list[tuple[Atom, Size]] = []
        for atoms, n in terms_of(zero):
            if len(atoms) == 1 and abs(n) == 1 and atoms[0].name not in self._kept:
                atom, rest = atoms[0], atoms[0].size - n * zero
                is_early = self._position(rest) <= self._position(atom.size)
                is_plainer = atom.op != "symbol" or all(x.op == "symbol" for x in atoms_of(rest))
                if is_early and is_plainer and atom not in atoms_of(rest):
                    options.append((atom, rest))
        best = max(
            options,
            key=lambda x: (sizes.complexity(x[0].size), -len(terms_of(x[1])), sizes.lowest(x[1])),
            default=None,
        )
        return best and {best[0]: best[1]}

    def _bound(self, natural: Size) -> dict[Atom, Size] | None:
        """A tighter symbol, from a size that is at least 0 and grows or falls with one symbol."""
        varying = [(atoms, n) for atoms, n in terms_of(natural) if atoms]
        if len(varying) != 1:
            return None
        if len(factors := varying[0][0]) > 1:  # A product that is positive has no factor of 0.
            is_positive = varying[0][1] > 0 and not any(
                n > 0 for x, n in terms_of(natural) if not x
            )
            zeros = [x for x in factors if x.low == 0 and all(y.low >= 0 for y in factors)]
            return self._bound(zeros[0].size - 1) if is_positive and zeros else None
        (atom,), n = varying[0]
        constant = natural - n * atom.size
        assert isinstance(constant, int)
        low, high = (-(constant // n), atom.high) if n > 0 else (atom.low, constant // -n)
        if atom.op == "//" and isinstance(divisor := atom.args[1], int):
            inner = atom.args[0]
            slack = inner - int(low) * divisor if n > 0 else (int(high) + 1) * divisor - 1 - inner
            return self._bound(slack)
        if (
            atom.op == "max"
            and n > 0
            and len(able := [x for x in atom.args if sizes.highest(x) >= low]) == 1
        ):
            return self._bound(able[0] - int(low))
        if atom.op != "symbol" or atom.name in self._kept:
            return None
        return {atom: int(low) if low == high else sizes.symbol(atom.name, low, high)}
