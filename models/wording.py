"""Figures as the command line and the dashboard spell them."""

from .runtime_options import RuntimeOptions
from .values import Json
from .work import Timing


def time_unit(seconds: float) -> tuple[float, str]:
    """The unit in which such a time is shown: its length in seconds, and its name."""
    return next(((s, u) for s, u in ((1, "s"), (1e-3, "ms")) if seconds >= s), (1e-6, "us"))


def duration_text(seconds: float) -> str:
    scale, unit = time_unit(seconds)
    value = seconds / scale
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def speedup_text(timing: Timing) -> str:
    if timing.low is None or timing.high is None:
        return f"{timing.speedup:.2f}x"
    return f"{timing.speedup:.2f}x (95% interval {timing.low:.2f} to {timing.high:.2f})"


def share_text(share: float) -> str:
    return f"{share:.1%}"


def sizes_text(sizes: dict[str, int]) -> str:
    return " ".join(f"{name}={size}" for name, size in sizes.items())


def runtime_text(runtime: RuntimeOptions) -> str:
    threads = threads_text(runtime.threads, runtime.one_thread_elements)
    allocator = f"{runtime.allocator} allocator"
    if runtime.threads == 1:
        return f"{threads}, {allocator}"
    caller = "yields" if runtime.caller_yields else "does not yield"
    spin = f"workers spin {runtime.worker_spin_us} us"
    return f"{threads}, {allocator}, {spin}, the caller {caller}"


def threads_text(threads: int, one_thread_elements: tuple[int, ...] = ()) -> str:
    if threads == 1:
        return "1 thread"
    if not one_thread_elements:
        return f"{threads} threads"
    limits = [*map(str, one_thread_elements[:4]), *["…"] * (len(one_thread_elements) > 4)]
    return f"{threads} threads (1 for inputs of up to {', '.join(limits)} elements)"


def scheme_text(scheme: Json | None) -> str:
    """Any target's scheme on one line, from its JSON."""
    if scheme is None:
        return "IREE's default"
    tiles = scheme["tile-sizes"]
    levels: Json = tiles if isinstance(tiles, dict) else {"tiles": tiles}  # pyright: ignore
    others = {name: value for name, value in scheme.items() if name != "tile-sizes"}
    fields: Json = {"variant": scheme.get("variant")} | levels | others
    return ", ".join(_field_text(name, value) for name, value in fields.items() if value)


def _field_text(name: str, value: str | int | list[int] | list[list[int]]) -> str:
    if isinstance(value, list):
        numbers = (str(item[0] if isinstance(item, list) else item) for item in value)
        return f"{name} {('-' if 'order' in name else 'x').join(numbers)}"
    if name == "workgroups":
        return f"{value} workgroup{'s' * (value != 1)}"
    return name if value is True else str(value)
