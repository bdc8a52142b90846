"""Gives every size that stays dynamic its typical values: those of `--typical`, or usual ones."""

from collections.abc import Sequence
from math import prod

from ...models.errors import BadInput
from ...models.typical import Case, DynamicSizes, Typical
from ...runtime.description import TensorSpec
from ...models.size_names import is_expression, key_of, terms_of, value_of

_USUAL_BATCHES, _USUAL_LENGTHS = (1,), (8, 128)
# Sizes without names may have to be equal, so all get the same values.
_USUAL_UNNAMED = (1, 8)
_ODD_SIZES = (3, 7, 5)


def dynamic_sizes(inputs: Sequence[TensorSpec], given: Typical) -> DynamicSizes:
    names: dict[str, str] = {}
    spellings: dict[str, str] = {}
    usual: Typical = {}
    for position, spec in enumerate(inputs):
        for axis, size in enumerate(spec.shape or ()):
            if not isinstance(size, int):
                place = f"arg{position}.{axis}"
                name = names[place] = key_of(size or f"{spec.name}.{axis}")
                spellings |= {place: name, key_of(f"{spec.name}.{axis}"): name}
                values = _USUAL_UNNAMED if not size else _USUAL_LENGTHS if axis else _USUAL_BATCHES
                for term in terms_of(name) if is_expression(name) else [name]:
                    usual.setdefault(term, values)
    asked = _asked(given, spellings | {name: name for name in usual}, list(usual))
    typical = usual | asked

    def case_of(by_name: dict[str, int]) -> Case:
        values = {place: value_of(name, by_name) for place, name in names.items()}
        by_place = {place: 1 if value is None else value for place, value in values.items()}
        return Case(by_name=by_name, by_place=by_place, elements=_elements(inputs, by_place))

    count = max(map(len, typical.values()), default=0)
    cases = [{name: x[min(i, len(x) - 1)] for name, x in typical.items()} for i in range(count)]
    # Sizes with equal values may have to be equal, so they stay so.
    lists = list(dict.fromkeys(typical.values()))
    odd = {name: _ODD_SIZES[lists.index(x) % len(_ODD_SIZES)] for name, x in typical.items()}
    others = [x for x in (dict.fromkeys(typical, 1), odd) if x and x not in cases]
    return DynamicSizes(
        typical=typical,
        assumed=tuple(name for name in typical if name not in asked),
        names=names,
        cases=tuple(map(case_of, cases)),
        other_cases=tuple(map(case_of, others)),
    )


def _elements(inputs: Sequence[TensorSpec], by_place: dict[str, int]) -> tuple[int, ...]:
    return tuple(
        prod(
            size if isinstance(size, int) else by_place[f"arg{position}.{axis}"]
            for axis, size in enumerate(spec.shape or ())
        )
        for position, spec in enumerate(inputs)
    )


def _asked(given: Typical, spellings: dict[str, str], names: list[str]) -> Typical:
    asked: Typical = {}
    for typed, values in given.items():
        if (name := spellings.get(key_of(typed))) not in names:
            offer = f"it has {', '.join(names)}" if names else "all its sizes are fixed"
            raise BadInput(f"the model has no dynamic size {typed!r}; {offer}", "typical")
        if asked.setdefault(name, values) != values:
            raise BadInput(f"--typical gives {name} twice, with different values", "typical")
    return asked
