"""The terminal's reports: the result first, then the layers, and last the next command."""

import shlex
import shutil
import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ..models.breakdown import Line, breakdown
from ..models.dispatch import Dispatch
from ..models.job import Report, Row
from ..models.runtime_options import RuntimeOptions
from ..models.tiles import Pick
from ..models.wording import duration_text, runtime_text, share_text, sizes_text, speedup_text

if TYPE_CHECKING:
    from ..tuner.measuring.race import RaceResult

_WIDTH = 100
_LEAST_TEXT_WIDTH = 30
_MOST_LINES = 10

Figures = Mapping[str, str | None]
Entry = tuple[Figures, Sequence[str]]
"""A row of a table: its figures by title, and the paragraphs beside them."""


def print_report(report: Report, every_row: bool) -> None:
    _say(_result_text(report))
    if report.verdict:
        _say(str(report.verdict))
    elif report.onnx_runtime:
        _say(f"outputs differ from ONNX Runtime's by {report.onnx_runtime}")
    _say(f"platform: {report.platform}")
    if report.recipe:
        _say(f"recipe: {', '.join(report.recipe)}")
    if report.runtime:
        _print_runtime(report.runtime)
    steps = [
        ({"time": duration_text(x.seconds), "source": x.source}, [x.name]) for x in report.steps
    ]
    _print_entries("after the step", steps)
    _print_sizes(report)
    _print_layers(report, every_row)


def print_dispatches(dispatches: Sequence[Dispatch]) -> None:
    rows = [Row.of(dispatch, number, Pick()) for number, dispatch in enumerate(dispatches)]
    works = [row.demand.operations * row.calls if row.demand else 0 for row in rows]
    tunable = sum(bool(dispatch.tunable) for dispatch in dispatches)
    _say(f"{tunable} of {len(rows)} dispatches can be tuned")
    entries: list[Entry] = []
    for dispatch, row, work in zip(dispatches, rows, works, strict=True):
        signature = dispatch.signature
        texts = [", ".join(row.layers) or row.name, row.operation]
        texts += [f"ops: {signature.ops_text}"] if signature and signature.ops_text else []
        texts += [f"dispatch: {row.name}"] if row.layers else []
        texts += [f"keeps its default: {dispatch.reason}"] if dispatch.reason else []
        share = share_text(work / sum(works)) if work else None
        entries.append(({"of work": share, "calls": str(row.calls)}, [x for x in texts if x]))
    _print_entries("layer", entries)
    if any(works):
        print()
        _say("Nothing was timed: a share of the work is counted in operations.")


def print_race(result: "RaceResult", every_row: bool) -> None:
    for race in result.by_size or (result,):
        at = f"at {sizes_text(race.sizes)}: " if race.sizes else ""
        gains = [f"{x.timing.speedup:.2f}x the speed of {x.name}" for x in race.others if x.timing]
        _say(f"{at}tiletune runs at {' and '.join(gains)}, measured in turns")
    for race in result.by_size or (result,):
        entries: list[Entry] = []
        for x in (race.tuned, *race.others):
            figures = {
                "time": duration_text(x.seconds) if x.seconds else None,
                "tiletune's speed-up": x.timing and speedup_text(x.timing),
            }
            differ = [f"outputs differ by {x.difference}"] if x.difference else []
            entries.append((figures, [f"{x.name}, {x.settings}", *differ]))
        _print_entries(f"build at {sizes_text(race.sizes)}" if race.sizes else "build", entries)
    if result.report:
        _print_layers(
            result.report, every_row, f" at {sizes_text(result.sizes)}" * bool(result.sizes)
        )


def print_next(words: Sequence[str]) -> None:
    """A long command goes on in the next line, as a shell reads it."""
    lines = ["next: build with" if words[0].startswith("-") else "next:"]
    for word in map(shlex.quote, words):
        if len(lines[-1]) + len(word) + 3 > _width():
            lines[-1:] = [f"{lines[-1]} \\", "   "]
        lines[-1] += f" {word}"
    print("", *lines, sep="\n")


def _result_text(report: Report) -> str:
    timing, changed = report.timing, sum(bool(row.pick.scheme) for row in report.rows)
    if timing is None:
        return f"schemes for {changed} of {len(report.rows)} dispatches; no whole model was timed"
    before, after = map(duration_text, (timing.baseline_seconds, timing.seconds))
    if report.is_unchanged:
        return f"unchanged: the result is IREE's default build, which takes {before}, measured"
    outputs = "same outputs" if report.check == "ok" else f"outputs {report.check}"
    first = "as proposed" if report.baseline else "before"
    return f"{first} {before}, after {after}: {speedup_text(timing)}, measured, {outputs}"


def _print_runtime(runtime: RuntimeOptions) -> None:
    from ..runtime.device import Options, c_flags  # It loads IREE's runtime.

    _say(f"runtime: {runtime_text(runtime)}")
    flags = shlex.join(c_flags(Options(**runtime.model_dump())))
    batch = runtime.caller_yields and runtime.threads > 1
    _say(f"in IREE's C runtime: {flags}{' (call it under SCHED_BATCH)' if batch else ''}")


def _print_sizes(report: Report) -> None:
    entries: list[Entry] = []
    for result in report.by_size or ():
        timing = result.timing
        figures = {
            "before": timing and duration_text(timing.baseline_seconds),
            "after": timing and duration_text(timing.seconds),
            "measured speed-up": timing and speedup_text(timing),
            "outputs": "same" if result.check == "ok" else result.check,
        }
        entries.append((figures, [sizes_text(result.sizes)]))
    _print_entries("sizes", entries)


def _print_layers(report: Report, every_row: bool, where: str = "") -> None:
    parts = breakdown(report)
    count = len(parts.lines) if every_row or len(parts.lines) <= _MOST_LINES + 1 else _MOST_LINES
    shown, rest = parts.lines[:count], parts.lines[count:]

    def figures(share: float | None, before: float | None, after: float | None) -> Figures:
        return {
            f"of {parts.share_of}": None if share is None else share_text(share),
            "before": duration_text(before) if before else None,
            "after": None if after is None else duration_text(after),
        }

    def summed(lines: Sequence[Line]) -> tuple[float | None, ...]:
        columns = zip(*((line.share, line.before, line.after) for line in lines), strict=True)
        return tuple(sum(filter(None, column)) or None for column in columns)

    entries: list[Entry] = []
    for line in shown:
        cycles, reached = line.row.pick.cycles, line.of_limit
        more = {
            "cycles": f"{cycles:,}" if cycles else None,
            "of limit": f"{reached:.0%} {line.limit_remark}" if reached else None,
            "to win": duration_text(line.to_win) if line.to_win else None,
        }
        own = figures(line.share, line.before, line.after)
        entries.append(({**own, **more}, _texts(line.row, every_row)))
    if rest:
        entries.append((figures(*summed(rest)), [f"{len(rest)} more, which --all lists"]))
    if parts.total and parts.outside is not None:
        outside = figures(parts.outside / parts.total, None, parts.outside)
        entries.append((outside, ["outside any dispatch (derived)"]))
        entries.append((figures(1, None, parts.total), ["the whole model (measured)"]))
    _print_entries(f"layer{where}", entries)
    if parts.notes:
        print()
    for note in parts.notes:
        _say(note)


def _texts(row: Row, in_full: bool) -> list[str]:
    pick = row.pick
    title = ", ".join(row.layers) if in_full and row.layers else row.title
    calls = f", {row.calls} calls" if row.calls > 1 else ""
    grounds = [pick.source] if pick.scheme else []
    grounds += [f"{pick.speedup:.2f}x alone"] if pick.speedup not in (None, 1) else []
    grounds += [f"{row.trials} trial{'s' * (row.trials > 1)}"] if row.trials else []
    scheme = (row.scheme_text or "default tiles") + f" ({', '.join(grounds)})" * bool(grounds)
    texts = [title + calls, row.operation or row.summary, scheme, pick.reason]
    texts += [f"dispatch: {row.name}"] if in_full and row.layers else []
    return [text for text in texts if text]


def _print_entries(title: str, entries: Sequence[Entry]) -> None:
    """Figures stand in columns on the left, so that names of any length can wrap on the right."""
    if not entries:
        return
    titles = dict.fromkeys(name for figures, _ in entries for name in figures)
    longest = {name: max(len(x.get(name) or "") for x, _ in entries) for name in titles}
    widths = {name: max(length, len(name)) for name, length in longest.items() if length}
    print()
    for figures, texts in [({name: name for name in widths}, [title]), *entries]:
        left = "".join(f"{figures.get(name) or '':>{width}}  " for name, width in widths.items())
        _say(texts[0], left)
        for text in texts[1:]:
            _say(text, " " * (len(left) + 2))


def _say(text: str, left: str = "") -> None:
    """A model's names may hold anything, and must not drive the terminal."""
    plain = "".join(char if char.isprintable() else " " for char in text)
    width = max(_width(), len(left) + _LEAST_TEXT_WIDTH)
    wrapper = textwrap.TextWrapper(width, left, " " * (len(left) + 2), break_on_hyphens=False)
    print(wrapper.fill(plain))


def _width() -> int:
    return min(shutil.get_terminal_size().columns, _WIDTH) if sys.stdout.isatty() else _WIDTH
