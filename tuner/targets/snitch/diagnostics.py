"""Finds the warnings in a Quidditch build that mean that a candidate did not compile.

Quidditch only warns, falls back to LLVM, and lets the build succeed.
"""

import re

from ....models.snitch.tiling import K, Tiling

_FATAL = ("does not fit into L1 memory", "missing tiling scheme")
_UNTRANSLATED = "Failed to translate kernel with xDSL"
# A diagnostic, with its notes, runs until the next one or until Ninja's next step.
_DIAGNOSTIC_END = re.compile(r"\b(?:warning|error): |^\[\d+/\d+\] ", re.MULTILINE)
_DISPATCH = re.compile(r"\w+\$async_dispatch_\w+")
_MATMUL = re.compile(r'linalg\.matmul|"reduction"')
_MATRIX = re.compile(r"memref<(\d+|\?)x(\d+|\?)xf64")


def fatal_warning(output: str, dispatch: str, tiling: Tiling) -> str | None:
    """The warning that spoils the timing of this dispatch, or None.

    A healthy NsNet2 build fails to translate its activations, so that warning counts only for
    the dispatch's own matmul.
    """
    if found := next((warning for warning in _FATAL if warning in output), None):
        return found
    notes = (_DIAGNOSTIC_END.split(text)[0] for text in output.split(_UNTRANSLATED)[1:])
    return _UNTRANSLATED if any(_is_about(x, dispatch, tiling) for x in notes) else None


def _is_about(notes: str, dispatch: str, tiling: Tiling) -> bool:
    """Whether the notes show this dispatch's matmul.

    They print one core's kernel and, as a rule, no name. The core's share of B tells it apart.
    """
    if names := _DISPATCH.findall(notes):
        return dispatch in names
    matrices = _MATRIX.findall(notes)
    shares = {"?", *(str(columns) for _, columns in tiling.shares())}
    ours = any(rows in shares and depth in ("?", str(tiling.tile[K])) for rows, depth in matrices)
    return bool(_MATMUL.search(notes)) and (ours or not matrices)
