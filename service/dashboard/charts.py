"""Plotly figures as plain data. The page's script gives them the colours of its theme."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import median
from typing import Any

from ...db.tables import Event
from ...models.values import Json
from ...models.wording import time_unit
from ...tuner.analysis.insight import MOST_TRIALS, Insight, Point, Prediction
from ...tuner.targets.target import Figure

_STAR = {"symbol": "star", "size": 15, "color": "#e8a200", "line": {"width": 1, "color": "#222"}}
COST_MODELS = {"sflt": "Filter", "scyc": "Analytic model", "svrcyc": "Learned model"}


@dataclass(frozen=True)
class Chart:
    title: str
    source: str | None
    data: list[Json]
    layout: Json
    wide: bool = False
    note: str | None = None


def best_so_far(insight: Insight) -> Chart:
    """Plots each trial's figure from the table: its speed-up, or its cycles."""
    numbers, values = [p.number for p in insight.points], [_figure(p) for p in insight.points]
    record = list(accumulate(values, min if insight.unit == "cycles" else max))
    best = {"mode": "lines", "name": "best so far", "x": numbers, "y": record}
    each = {"mode": "markers", "name": "trial", "x": numbers, "y": values}
    won = _winning(insight)
    star = _star([p.number for p in won], [_figure(p) for p in won])
    name = _figure_name(insight)
    return Chart(
        f"{name.capitalize()} by trial",
        insight.source,
        [best | {"line": {"shape": "hv"}}, each, star],
        axes("trial", name, y={"type": "log"} if insight.unit == "cycles" else {}),
        note=f"Only the first {MOST_TRIALS:,} trials are drawn." if insight.is_partial else None,
    )


def heat_map(insight: Insight) -> Chart:
    """Plots the best trial for each pair of sizes, of the two loops whose tile varied most."""
    counted = insight.unit == "cycles"
    points = sorted((p for p in insight.points if p.scheme), key=_figure, reverse=not counted)
    tiles = [(p.scheme.main_tiles, p) for p in points if p.scheme]
    sizes = [sorted(set(column)) for column in zip(*(tile for tile, _ in tiles), strict=True)]
    varied = sorted(sorted(range(len(sizes)), key=lambda loop: -len(sizes[loop]))[:2])
    down, across = varied[0], varied[-1]
    best: dict[tuple[int, int], float] = {}
    for tile, point in tiles:
        best.setdefault((tile[down], tile[across]), _figure(point))
    least, most = min(best.values()), max(best.values())
    cells = {
        "type": "heatmap",
        "x": [str(size or "all") for size in sizes[across]],
        "y": [str(size or "all") for size in sizes[down]],
        "z": [[best.get((y, x)) for x in sizes[across]] for y in sizes[down]],
        "zmin": least,
        "zmax": min(most, 3 * least) if counted else most,
        "colorscale": "Viridis",
        "reversescale": counted,
        "colorbar": {"title": {"text": _figure_name(insight)}, "thickness": 12},
        "xgap": 2,
        "ygap": 2,
        "hoverongaps": False,
    }
    won = [tile for tile, point in tiles if point.scheme == insight.winner]
    star = _star(*([str(tile[loop] or "all") for tile in won] for loop in (across, down)))
    plain = {"type": "category", "showgrid": False}
    names = insight.loop_names
    layout = axes(f"tile of {names[across]}", f"tile of {names[down]}", x=plain, y=plain)
    note = "Each cell is the best trial with those two sizes."
    if not counted and points[0].scheme != insight.winner:
        verdict = "is not the winner" if insight.winner else "has won no final"
        note += f" The best cell, trial {points[0].number}, {verdict}: one timing can be"
        note += " lucky, so only a clear gain in the finals wins."
    title = f"{_figure_name(insight).capitalize()} by tile sizes"
    return Chart(title, insight.source, [cells, star], layout | {"showlegend": True}, note=note)


def predicted_against_measured(insight: Insight, prediction: Prediction) -> Chart:
    is_time, usual = prediction.unit == "seconds", median(prediction.observed.values())
    length, unit = time_unit(usual) if is_time else (1, prediction.unit)
    observed = [value / length for value in prediction.observed.values()]
    predicted = [prediction.predicted[number] / length for number in prediction.observed]
    labels = [f"trial {number}" for number in prediction.observed]
    dots = {"mode": "markers", "name": "trial", "x": predicted, "y": observed, "text": labels}
    ends = [min(*predicted, *observed), max(*predicted, *observed)]
    exact = {"mode": "lines", "name": "exact", "x": ends, "y": ends, "line": {"dash": "dot"}}
    scale = {"type": "linear" if unit == "rank" else "log"}
    layout = axes(f"predicted {unit}", f"{insight.source} {unit}", x=scale, y=scale)
    errors = [] if unit == "rank" else [f"Median error {prediction.median_error:.0%}."]
    if (correlation := prediction.rank_correlation) is not None:
        errors.append(f"Rank correlation {correlation:.2f}, where 1 is the right order.")
    title = f"{COST_MODELS[prediction.mode]}: predicted against {insight.source}"
    return Chart(title, None, [dots, exact], layout, note=" ".join(errors))


def lanes(figure: Figure) -> Chart:
    bars: dict[str, Json] = {}
    for lane, label, start, length in figure.bars:
        empty: Json = {
            "type": "bar",
            "orientation": "h",
            "name": label,
            "y": [],
            "base": [],
            "x": [],
        }
        for field, value in (("y", lane), ("base", start), ("x", length)):
            bars.setdefault(label, empty)[field].append(value)
    layout = axes(figure.unit, None) | {"barmode": "overlay", "height": 210}
    return Chart(figure.title, figure.source, list(bars.values()), layout, wide=True)


def across_compilers(events: Sequence[Event]) -> Chart:
    counted = any(event.cycles for event in events)

    def trace(name: str, chosen: Sequence[Event]) -> Json:
        figures = [x.cycles or x.speedup or (0 if x.kind == "retired" else None) for x in chosen]
        return {"name": name, "x": [label(event.compiler) for event in chosen], "y": figures}

    lost = trace("regression", [event for event in events if event.kind == "retired"])
    cross = {"mode": "markers", "marker": {"symbol": "x", "size": 14, "color": "#d1453b"}}
    name, title = ("cycles", "cycles") if counted else ("speed-up", "speed-up over its default")
    layout = axes("compiler", title, x={"type": "category"}, y={"rangemode": "tozero"})
    data = [trace(name, events) | {"mode": "lines+markers"}, lost | cross]
    heading = f"{name.capitalize()} across compiler versions"
    return Chart(heading, events[-1].source, data, layout, wide=True)


def _figure(point: Point) -> float:
    """The speed-up where there is one, because times drift between trials and ratios do not."""
    return point.speedup or point.time


def _figure_name(insight: Insight) -> str:
    return "cycles" if insight.unit == "cycles" else "speed-up"


def _winning(insight: Insight) -> list[Point]:
    return [point for point in insight.points if point.scheme and point.scheme == insight.winner]


def _star(x: Sequence[object], y: Sequence[object]) -> Json:
    return {"mode": "markers", "name": "winner", "x": x, "y": y, "marker": _STAR}


def axes(across: str, down: str | None, **more: dict[str, Any]) -> Json:
    return {
        "xaxis": {"title": {"text": across}, **more.get("x", {})},
        "yaxis": {"title": {"text": down}, **more.get("y", {})},
    }


def label(name: str) -> str:
    """Escapes a label, because Plotly reads some HTML in it."""
    return html.escape(name, quote=False)
