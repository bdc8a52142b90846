"""`iree-compile` with a pause for `cache_large_transients`: `python -m … SOURCE FLAGS… -o OUTPUT`.

It calls the stock compiler's library, because no file can hold a model's weights at that stage
except as text, at twice their size.
"""

import importlib
import sys
from ctypes import c_void_p
from typing import Any

from .compiler import UNVERIFIED
from .transients import cache_large_transients

api: Any = importlib.import_module("iree.compiler.api.ctypes_dl")

_PAUSE = "stream"
_FROM = "--compile-from="


def compile_paused(source: str, output: str, flags: list[str]) -> bool:
    """Prints the compiler's errors, and returns whether there were none."""
    [start] = (flag.removeprefix(_FROM) for flag in flags if flag.startswith(_FROM))
    api._initializeGlobalCL(
        "iree-compile", *(x for x in flags if not x.startswith((_FROM, UNVERIFIED)))
    )
    session = api.Session()
    before, after = _invocation(session, start, _PAUSE), _invocation(session, _PAUSE, "end")
    for invocation in (before, after):
        api._dylib.ireeCompilerInvocationSetVerifyIR(
            c_void_p(invocation._inv_p), UNVERIFIED not in flags
        )
    if not before.parse_source(api.Source.open_file(session, source)):
        return False
    if not before.execute():
        return False
    with session.context:
        cache_large_transients(module := before.export_module())
    after.import_module(module)
    if not after.execute():
        return False
    with api.Output.open_file(output) as file:
        after.output_vm_bytecode(file)
        file.keep()
    return True


def _invocation(session: Any, start: str, end: str) -> Any:
    """The Python bindings leave out the two functions of the C interface that name the stages."""
    invocation = session.invocation()
    invocation.enable_console_diagnostics()
    handle = c_void_p(invocation._inv_p)
    api._dylib.ireeCompilerInvocationSetCompileFromPhase(handle, start.encode())
    api._dylib.ireeCompilerInvocationSetCompileToPhase(handle, end.encode())
    return invocation


if __name__ == "__main__":
    _, source, *flags, _, output = sys.argv
    sys.exit(not compile_paused(source, output, flags))
