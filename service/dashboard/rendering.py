"""Fills the page templates. Everything that reaches one is escaped."""

from datetime import UTC, datetime
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from ...models.platform import Platform
from ...models.typical import typical_words
from ...models.values import Json
from ...models.wording import duration_text, runtime_text, sizes_text, speedup_text
from .form_words import in_form_words

_HEADERS = {
    # Plotly styles its charts inline, and saves them as images through a blob.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; frame-ancestors 'none'; form-action 'self'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_API = ("/v1", "/healthz", "/metrics")


def date_text(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%d %H:%M UTC")


def platform_text(platform: Json) -> str:
    generator = f", generator {platform['generator'][:6]}" if "generator" in platform else ""
    return f"{Platform.model_construct(**platform)}{generator}"


_TEMPLATES = Environment(
    loader=PackageLoader(__package__ or ""),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_FILTERS: dict[str, Any] = {
    "date": date_text,
    "duration": duration_text,
    "form_words": in_form_words,
    "platform": platform_text,
    "runtime": runtime_text,
    "sizes": sizes_text,
    "speedup": speedup_text,
    "typical": typical_words,
}
_TEMPLATES.filters.update(_FILTERS)


def wants_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "") and not request.scope[
        "path"
    ].startswith(_API)


def page(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    text = _TEMPLATES.get_template(template).render(request=request, **values)
    return HTMLResponse(text, status, _HEADERS)
