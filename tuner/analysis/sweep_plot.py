"""A sweep's plot of time against tile, as a page that needs no network."""

import html
import importlib
from collections.abc import Sequence
from typing import Any


def plot_page(name: str, unit: str, source: str, rows: Sequence[dict[str, Any]]) -> str:
    plotly: Any = importlib.import_module("plotly.io")
    ordered = sorted(rows, key=lambda row: [int(size) for size in row["tiles"].split("x")])
    labels = [row["tiles"] if row[unit] else f"{row['tiles']} ({row['status']})" for row in ordered]
    figure = {
        "data": [{"type": "bar", "x": labels, "y": [row[unit] for row in ordered]}],
        "layout": {
            "title": {"text": html.escape(name)},
            "xaxis": {"title": {"text": "tile"}, "type": "category", "automargin": True},
            "yaxis": {"title": {"text": f"{unit} ({source})"}},
        },
    }
    return plotly.to_html(figure, validate=False)
