"""The charts of a model's page: where its time goes, and how near the machine's limits it runs."""

from collections.abc import Sequence
from itertools import takewhile
from math import log10

from ...models.breakdown import Breakdown
from ...models.job import Report
from ...models.values import Json
from ...models.wording import time_unit
from .charts import Chart, axes, label

_MOST_BARS = 7
_LABEL_LENGTH = 36
_HEIGHT = 340
_GIGA = 1e9


def time_by_layer(report: Report, parts: Breakdown) -> Chart | None:
    lines = [x for x in parts.lines[:_MOST_BARS] if x.after or x.row.pick.cycles][::-1]
    if not lines:
        return None
    names = [label(name) for name in bar_labels([line.row.title for line in lines[::-1]])[::-1]]
    length, time = time_unit(max(line.after or 0 for line in lines))
    series: dict[str, list[float | None]] = {
        "tuned": [x.after and x.after / length for x in lines],
        "default tiles" + ", under the recipe" * bool(report.recipe): [
            x.before and x.before / length for x in lines
        ],
    }
    if all(x.before in (None, x.after) for x in lines):
        series = {"tuned": series["tuned"]}
    unit, source = f"{time}, all calls", "measured" if report.timed_in_model else "derived"
    if parts.share_of == "cycles":
        series = {"tuned": [x.row.pick.cycles for x in lines]}
        unit, source = "cycles", " and ".join(sorted({x.row.pick.source for x in lines}))
    places = list(range(len(lines)))
    in_full: Json = {"hovertext": [label(x.row.title) for x in lines], "hoverinfo": "text+x"}
    bars = [
        {"type": "bar", "orientation": "h", "name": name, "x": values, "y": places} | in_full
        for name, values in series.items()
    ]
    layout = axes(unit, None, y={"visible": False, "range": [-0.5, len(lines) - 0.3]})
    # Names stand above their bars, so that a narrow screen has room for both.
    above = {"xref": "paper", "x": 0, "xanchor": "left", "yshift": 15, "showarrow": False}
    layout["annotations"] = [above | {"y": y, "text": name} for y, name in enumerate(names)]
    height = _HEIGHT - 36 * (_MOST_BARS - len(lines))
    where = "in the whole model" if report.timed_in_model else "each alone"
    title = f"The slowest layers, {where}"
    return Chart(title, source, bars, layout | {"height": height, "bargap": 0.55})


def bar_labels(names: Sequence[str]) -> list[str]:
    """Numbers the names, and cuts a long one around where it leaves the most similar other."""

    def shared_start(one: str, other: str) -> int:
        return len([*takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))])

    def cut(name: str) -> str:
        shared = max((shared_start(name, x) for x in names if x != name), default=0)
        start = max(0, min(shared - _LABEL_LENGTH // 2, len(name) - _LABEL_LENGTH))
        end = start + _LABEL_LENGTH
        return "…" * (start > 0) + name[start:end] + "…" * (end < len(name))

    return [f"{place}. {cut(name)}" for place, name in enumerate(names, 1)]


def roofline(report: Report, parts: Breakdown) -> Chart | None:
    """Each layer's rate against its operations for a byte, under what the machine allows."""
    dots = [
        (x, x.demand.operations / x.demand.bytes, x.demand.operations * x.row.calls / x.after)
        for x in parts.lines
        if x.demand and x.demand.operations and x.demand.bytes and x.after
    ]
    if (rates := report.rates) is None or not dots:
        return None
    layers: Json = {
        "mode": "markers",
        "name": "layer",
        "x": [intensity for _, intensity, _ in dots],
        "y": [rate / _GIGA for _, _, rate in dots],
        "text": [f"{label(x.row.title)}<br>{x.of_limit:.0%} of its limit" for x, _, _ in dots],
        "hoverinfo": "text",
        "marker": {"size": [6 + 40 * (x.share or 0) ** 0.5 for x, _, _ in dots], "opacity": 0.7},
    }
    peak = max(rates.operations(x.demand.element) for x, _, _ in dots if x.demand)
    left = min(*layers["x"], peak / rates.cache_bytes) / 2
    right = max(*layers["x"], peak / rates.weight_bytes) * 2

    def roof(name: str, top: float, bytes_a_second: float, dash: str) -> Json:
        across = [left, max(top / bytes_a_second, left), right]
        heights = [min(top, x * bytes_a_second) / _GIGA for x in across]
        return {"mode": "lines", "name": name, "x": across, "y": heights, "line": {"dash": dash}}

    roofs = [
        roof("limit from memory", peak, rates.weight_bytes, "dot"),
        roof("limit from the cache", peak, rates.cache_bytes, "solid"),
    ]
    if peak > rates.multiply_adds:
        roofs.append(roof("limit in f32", rates.multiply_adds, rates.cache_bytes, "dash"))
    scale = {"type": "log", "dtick": "D2", "minorloglabels": "complete"}
    across = scale | {"range": [log10(left), log10(right)]}
    layout = axes("operations for a byte", "billions of operations a second", x=across, y=scale)
    note = "A dot grows with its layer's share of the time. A multiply-add is one operation."
    return Chart("Roofline", "estimated", [layers, *roofs], layout | {"height": _HEIGHT}, note=note)
