"""Puts the routes, the dashboard and the guard together."""

from collections.abc import AsyncGenerator, Collection
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from .dashboard import assets, dispatch_pages, job_pages, result_pages, sign_in
from .errors import HANDLED, RESPONSES, error_response
from .guard import Guard
from .routes import jobs, schemes, status, tiles, workers
from .state import Service

_DESCRIPTION = """Signatures in, tuned tiles out.

Once a token exists, every request needs the header `Authorization: Bearer TOKEN`."""


def create_app(service: Service, names: Collection[str] = (), public: bool = False) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncGenerator[None]:
        with service.supervisor:
            yield

    app = FastAPIOffline(
        title="tiletune",
        description=_DESCRIPTION,
        version=version("tiletune"),
        redoc_url=None,
        lifespan=lifespan,
        responses=RESPONSES,
        exception_handlers=dict.fromkeys(HANDLED, error_response),
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.service = service
    for routes in (tiles, jobs, schemes, status, workers):
        app.include_router(routes.router)
    for pages in (result_pages, dispatch_pages, job_pages, sign_in):
        app.include_router(pages.router, include_in_schema=False)
    assets.mount(app)
    app.add_middleware(Guard, service.store.tokens, service.limits, names, public)
    return app
