"""Lists what programs may rely on: `python -m tests.release.surface` prints it for a release."""

import dataclasses
import inspect
import json
import tempfile

import typer

from tiletune.cli.main import app
from tiletune.compiler.iree.recipes.steps import STEPS, SUPERSEDED
from tiletune.db.store import Store
from tiletune.service.app import create_app
from tiletune.service.state import Service
from tiletune.tuner import api
from tiletune.tuner.targets.registry import TARGETS


def commands(command, name="tiletune"):
    yield name
    for parameter in command.params:
        names = [*parameter.opts, *parameter.secondary_opts]
        yield from (f"{name} {flag}" for flag in names if flag.startswith("-"))
        yield from [f"{name} ${parameter.envvar}"] * bool(parameter.envvar)
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def _parameters(name, function):
    """One that may be passed by position must also keep its place."""
    yield name
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        by_name = parameter.kind == parameter.KEYWORD_ONLY
        yield f"{name}({parameter.name})" if by_name else f"{name}({parameter.name} at {place})"


def functions():
    for name in api.__all__:
        member = getattr(api, name)
        yield from _parameters(name, member) if inspect.isfunction(member) else [name]
        fields = dataclasses.fields(member) if dataclasses.is_dataclass(member) else ()
        yield from (
            f"{name}.{x}" for x in [*getattr(member, "model_fields", ()), *(f.name for f in fields)]
        )
    for kind in (api.Tuner, api.Client):
        for method in filter(inspect.isfunction, vars(kind).values()):
            if method.__name__ == "__init__" or not method.__name__.startswith("_"):
                yield from _parameters(method.__qualname__, method)


def openapi():
    with tempfile.TemporaryDirectory() as folder:
        return create_app(Service(Store(f"{folder}/db"))).openapi()


def names():
    return {
        "commands": list(commands(typer.main.get_command(app))),
        "functions": list(functions()),
        "recipes": [*STEPS, *SUPERSEDED],
        "targets": list(TARGETS),
    }


if __name__ == "__main__":
    print(json.dumps(names() | {"openapi": openapi()}, indent=1))
