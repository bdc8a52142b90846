"""Styles and scripts, all from installed packages."""

from importlib.metadata import distribution
from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles


def mount(app: FastAPI) -> None:
    plotly = str(distribution("plotly").locate_file("plotly/package_data"))
    app.mount("/static/plotly", StaticFiles(directory=plotly))
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
