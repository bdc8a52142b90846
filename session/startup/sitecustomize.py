"""Python runs this as it starts. It calls `install` at the moment that ONNX Runtime is imported.

So a program can still set variables such as OMP_NUM_THREADS first, and workers that it starts
as new interpreters are covered too.
"""

import importlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType


class _InstallOnImport:
    def __init__(self) -> None:
        self._is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "onnxruntime" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_install(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    _install()

            spec.loader.exec_module = execute_and_install
        return spec


def _install() -> None:
    if "tiletune.session.arguments" in sys.modules:
        return  # The program is importing the session itself, and that is half done.
    try:
        session = importlib.import_module("tiletune.session")
    except ImportError:
        return  # This is another Python, which the program has started.
    session.install()


def _run_the_hidden_one() -> None:
    """Runs the `sitecustomize` that Python would have found without this one."""
    here = os.path.dirname(__file__)  # noqa: PTH120
    sys.path[:] = [folder for folder in sys.path if folder != here]
    if (spec := PathFinder.find_spec(__name__)) and spec.loader:
        sys.modules[__name__] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    if os.environ.get("TILETUNE_EXEC"):
        sys.meta_path.insert(0, _InstallOnImport())
    _run_the_hidden_one()
