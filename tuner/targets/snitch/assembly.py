"""Follows a microkernel's control flow, to count what its hardware loops really run."""

import operator
from collections import Counter, defaultdict

from ....models.snitch.costs import Kernel

_ARITHMETIC = {"add": operator.add, "addi": operator.add, "sub": operator.sub, "mul": operator.mul}


def trace(assembly: str, rows: int) -> Kernel:
    lines = [line.partition("#")[0].replace(",", " ").split() for line in assembly.splitlines()]
    program = [words for words in lines if words]
    labels = {words[0][:-1]: i for i, words in enumerate(program) if words[0].endswith(":")}
    registers = defaultdict[str, int](int)
    loops = Counter[tuple[int, int]]()

    def value(word: str) -> int:
        return int(word) if word.lstrip("-").isdigit() else registers[word]

    counter = 0
    while program[counter] != ["ret"]:
        match program[counter]:
            case ["li" | "mv", target, source]:
                registers[target] = value(source)
            case [name, target, left, right] if name in _ARITHMETIC:
                registers[target] = _ARITHMETIC[name](value(left), value(right))
            case ["blt", left, right, label] if value(left) < value(right):
                counter = labels[label]
            case ["frep.o", repeats, length, *_]:
                loops[int(length), value(repeats) + 1] += 1
            case _:
                pass
        counter += 1
    [((interleaved, steps), groups)] = loops.items()
    return Kernel(rows, groups, interleaved, steps)
