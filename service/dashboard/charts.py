"""Plotly figures as plain data. The page's script gives them the colours of its theme."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from ...db.tables import Event
from ...models.job import Report
from ...models.values import Json
from ...tuner.analysis.insight import Insight, Prediction
from ...tuner.targets.target import Figure

_MOST_BARS = 12


@dataclass(frozen=True)
class Chart:
    title: str
    source: str | None
    data: list[Json]
    layout: Json
    wide: bool = False


def time_by_dispatch(report: Report) -> Chart | None:
    rows = sorted(report.rows, key=lambda row: -(row.seconds_before or row.pick.cycles or 0))
    rows = [row for row in rows[:_MOST_BARS] if row.seconds_before or row.pick.cycles][::-1]
    if not rows:
        return None
    names = [_text(row.name.partition("dispatch_")[2] or row.name)[:44] for row in rows]
    series: dict[str, list[float | None]] = {
        "tuned": [row.seconds_after and row.seconds_after * 1e3 for row in rows],
        "default tiles" + ", under the recipe" * bool(report.recipe): [
            row.seconds_before and row.seconds_before * 1e3 for row in rows
        ],
    }
    unit, source = "ms, all calls", "measured"
    if not rows[0].seconds_before:
        series = {"tuned": [row.pick.cycles for row in rows]}
        unit, source = "cycles", " and ".join(sorted({row.pick.source for row in rows}))
    bars = [
        {"type": "bar", "orientation": "h", "name": name, "x": values, "y": list(range(len(rows)))}
        for name, values in series.items()
    ]
    layout = _axes(unit, None, y={"tickvals": list(range(len(rows))), "ticktext": names})
    where = "in the whole model" if report.timed_in_model else "each alone"
    return Chart(
        f"Time by dispatch, {where}",
        source,
        bars,
        layout | {"height": 120 + 32 * len(rows)},
        wide=True,
    )


def best_so_far(insight: Insight) -> Chart:
    numbers, times = [p.number for p in insight.points], [p.time for p in insight.points]
    best = {"mode": "lines", "name": "best so far", "x": numbers, "y": list(accumulate(times, min))}
    each = {"mode": "markers", "name": "trial", "x": numbers, "y": times}
    layout = _axes("trial", insight.unit, y={"type": "log"})
    return Chart(
        "Best time against trials", insight.source, [best | {"line": {"shape": "hv"}}, each], layout
    )


def heat_map(insight: Insight) -> Chart:
    """Over the two loops whose main tile took the most sizes; each cell is its best trial."""
    tiles = [(p.scheme.main_tiles, p.time) for p in insight.points if p.scheme]
    sizes = [sorted(set(column)) for column in zip(*(tile for tile, _ in tiles), strict=True)]
    varied = sorted(sorted(range(len(sizes)), key=lambda loop: -len(sizes[loop]))[:2])
    down, across = varied[0], varied[-1]
    best: dict[tuple[int, int], float] = {}
    for tile, time in sorted(tiles, key=lambda pair: pair[1]):
        best.setdefault((tile[down], tile[across]), time)
    cells = {
        "type": "heatmap",
        "x": [str(size or "all") for size in sizes[across]],
        "y": [str(size or "all") for size in sizes[down]],
        "z": [[best.get((y, x)) for x in sizes[across]] for y in sizes[down]],
        "zmin": min(best.values()),
        "zmax": min(max(best.values()), 3 * min(best.values())),
        "colorscale": "Viridis",
        "reversescale": True,
        "colorbar": {"title": {"text": insight.unit}, "thickness": 12},
        "xgap": 2,
        "ygap": 2,
        "hoverongaps": False,
    }
    plain = {"type": "category", "showgrid": False}
    layout = _axes(f"tile of loop {across}", f"tile of loop {down}", x=plain, y=plain)
    return Chart("Time against tile sizes", insight.source, [cells], layout)


def predicted_against_measured(insight: Insight, prediction: Prediction) -> Chart:
    dots = {"mode": "markers", "x": prediction.values, "y": prediction.times}
    scale = {"type": "linear" if prediction.unit == "rank" else "log"}
    layout = _axes(
        f"predicted {prediction.unit}",
        f"{insight.source} {insight.unit}",
        x=scale,
        y={"type": "log"},
    )
    return Chart(f"{prediction.mode}: predicted against {insight.source}", None, [dots], layout)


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
    layout = _axes(figure.unit, None) | {"barmode": "overlay", "height": 210}
    return Chart(figure.title, figure.source, list(bars.values()), layout, wide=True)


def across_compilers(events: Sequence[Event]) -> Chart:
    def trace(name: str, chosen: Sequence[Event]) -> Json:
        speedups = [event.speedup or (0 if event.kind == "retired" else None) for event in chosen]
        return {"name": name, "x": [_text(event.compiler) for event in chosen], "y": speedups}

    lost = trace("regression", [event for event in events if event.kind == "retired"])
    cross = {"mode": "markers", "marker": {"symbol": "x", "size": 14, "color": "#d1453b"}}
    layout = _axes(
        "compiler", "speed-up over its default", x={"type": "category"}, y={"rangemode": "tozero"}
    )
    data = [trace("speed-up", events) | {"mode": "lines+markers"}, lost | cross]
    return Chart("Speed-up across compiler versions", events[-1].source, data, layout, wide=True)


def _axes(across: str, down: str | None, **more: dict[str, Any]) -> Json:
    return {
        "xaxis": {"title": {"text": across}, **more.get("x", {})},
        "yaxis": {"title": {"text": down}, **more.get("y", {})},
    }


def _text(name: str) -> str:
    """Plotly reads some HTML in labels."""
    return html.escape(name, quote=False)
