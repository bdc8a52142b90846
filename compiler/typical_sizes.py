"""Gives every size that stays dynamic its typical values: those of `--typical`, or usual ones."""

from collections.abc import Callable, Sequence
from math import prod

from ..models.errors import BadInput
from ..models.size_names import named, terms_of, value_of
from ..models.typical import Case, DynamicSizes, Typical
from ..runtime.description import TensorSpec
from .graph.builder import definition
from .graph.declared import places_of
from .graph.evaluating import Evaluator
from .graph.layers import Graph, Measure
from .graph.rewriting import sizes_in
from .graph.sizes import Size, Substitution, atoms_of
from .size_roles import Conditions, usual_values

# MLIR's sizes have no names and may have to be equal, so all get the same values.
_USUAL_IN_MLIR = (1, 8)
_ODD_SIZES = (3, 7, 5)
_FROM_DATA, _MOST_GUESSED_ELEMENTS = (128, 16, 2), 2**31


def dynamic_sizes(
    inputs: Sequence[TensorSpec], given: Typical, graph: Graph | None = None
) -> DynamicSizes:
    """With the model's graph, sizes are chosen by their roles and meet its conditions."""
    places = places_of(inputs)
    names = {
        x: places[x]
        for i, spec in enumerate(inputs)
        for axis in range(len(spec.shape or ()))
        if (x := f"arg{i}.{axis}") in places
    }
    asked = _asked(given, places)
    usual = usual_values(inputs, asked) if graph else dict.fromkeys(names.values(), _USUAL_IN_MLIR)
    conditions = Conditions(graph or Graph((), (), ()))
    wanted = usual | asked
    count = max(map(len, (asked if usual.keys() <= asked.keys() else wanted).values()), default=0)

    def case_of(values: dict[str, int], fixed: Sequence[str]) -> Case:
        met = conditions.met(values, fixed)
        by_name = {name: met[name] for name in usual}
        by_place = {place: by_name[name] for place, name in names.items()}
        return Case(by_name=by_name, by_place=by_place, elements=_elements(inputs, by_place))

    rows = ({name: x[min(i, len(x) - 1)] for name, x in wanted.items()} for i in range(count))
    cases = _distinct([case_of(row, list(asked)) for row in rows])
    # Sizes with equal values may have to be equal, so they stay so.
    lists = list(dict.fromkeys(wanted.values()))
    odd = {name: _ODD_SIZES[lists.index(x) % len(_ODD_SIZES)] for name, x in wanted.items()}
    others = [case_of(x, ()) for x in (dict.fromkeys(wanted, 1), odd) if x]
    columns = {name: tuple(case.by_name[name] for case in cases) for name in usual}
    return DynamicSizes(
        typical={name: x[:1] if len(set(x)) == 1 else x for name, x in columns.items()},
        assumed=tuple(
            name
            for name in usual
            if name not in asked and value_of(name, dict.fromkeys(asked, 1)) is None
        ),
        names=names,
        cases=tuple(cases),
        other_cases=tuple(x for x in _distinct(others) if x not in cases),
    )


def typical_of(graph: Graph, dynamic: DynamicSizes) -> Callable[[Size], int]:
    """Any of a graph's sizes in the case that is tuned.

    One that follows from data is a guess, which is smaller where several multiply.
    """
    counts = {x.count for layer in graph.walk() for x in layer.results}
    guessed = (_guessing(graph, dynamic, guess) for guess in _FROM_DATA)
    fitting = (x for x in guessed if max(map(x, counts), default=0) <= _MOST_GUESSED_ELEMENTS)
    return next(fitting, None) or _guessing(graph, dynamic, _FROM_DATA[-1])


def _guessing(graph: Graph, dynamic: DynamicSizes, from_data: int) -> Callable[[Size], int]:
    evaluator, guesses = Evaluator(definition), dict[str, int]()
    for atom in {
        atom for size in sizes_in(graph) for atom in atoms_of(size) if atom.op == "symbol"
    }:
        guess = int(min(max(from_data, atom.low), atom.high))
        guesses[atom.name] = min(guess, guesses.get(atom.name, guess))
    evaluator.symbols |= guesses | dynamic.tuned.by_name
    for layer in graph.walk():
        if isinstance(layer, Measure) and all(x.data is not None for x in layer.inputs):
            evaluator.step(layer)
    at = Substitution(evaluator.symbols)
    return lambda size: number if isinstance(number := at(size), int) else from_data


def _distinct(cases: list[Case]) -> list[Case]:
    return list({str(case): case for case in cases}.values())


def _elements(inputs: Sequence[TensorSpec], by_place: dict[str, int]) -> tuple[int, ...]:
    return tuple(
        prod(
            size if isinstance(size, int) else by_place[f"arg{position}.{axis}"]
            for axis, size in enumerate(spec.shape or ())
        )
        for position, spec in enumerate(inputs)
    )


def _asked(given: Typical, places: dict[str, str]) -> Typical:
    asked: Typical = {}
    terms = [term for name in places.values() for term in terms_of(name)]
    for typed, values in given.items():
        name = named(typed, places, "typical", terms)
        if asked.setdefault(name, values) != values:
            raise BadInput(f"--typical gives {name} twice, with different values", "typical")
    return asked
