"""The options that several commands share, in groups."""

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, is_dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..models.spelling import dims_of, pairs_of, typical_of

if TYPE_CHECKING:
    from ..db.store import Store
    from ..models.platform import PartialPlatform
    from ..tuner.api import ModelFile, Subject, Tuner

iree_flags = ContextVar[tuple[str, ...]]("iree_flags", default=())

_SECONDS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}


def option(name: str, description: str, *aliases: str, **details: Any) -> Any:
    """An option that an environment variable sets too: TILETUNE_DB for --db."""
    variable = f"TILETUNE_{name.removeprefix('--').replace('-', '_').upper()}"
    return typer.Option(name, *aliases, help=description, envvar=variable, **details)


def duration(text: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([a-z]*)", text.strip().lower())
    if not found or found[2] not in _SECONDS or not float(found[1]):
        raise typer.BadParameter(f"{text!r} is no length of time, as 90s, 5m and 2h are")
    return float(found[1]) * _SECONDS[found[2]]


class ModeName(StrEnum):
    auto = "auto"
    sflt = "sflt"
    scyc = "scyc"
    svrcyc = "svrcyc"


Subjects = Annotated[
    list[str],
    typer.Argument(
        metavar="MODEL",
        help="An MLIR or ONNX file; or dispatch names that spell out their operation, "
        "or a Snitch tiles file that lists them.",
    ),
]
Output = Annotated[Path, typer.Option("--output", "-o", help="The file to write.")]
AsJson = Annotated[bool, option("--json", "Print JSON.")]
Db = Annotated[str | None, option("--db", "A SQLite file or a database URL.", metavar="URL")]
Server = Annotated[str | None, option("--server", "Use this tiletune service.", metavar="URL")]
Mode = Annotated[ModeName, option("--mode", "The cost model.", case_sensitive=False)]
Seed = Annotated[int, option("--seed", "For inputs and the search.", min=0, max=2**31 - 1)]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        metavar="NAME=FILE.npy",
        help="A real input, to check with and to take sizes from.",
    ),
]
Strict = Annotated[bool, option("--strict", "Treat warnings about the tiles file as errors.")]
RecipeName = Annotated[
    str | None, option("--recipe", "Fix the recipe: steps joined by commas, or `none`.")
]
Checkout = Annotated[
    Path | None,
    option(
        "--quidditch",
        "Measure with this checkout: Quidditch, or snitch_cluster for snitch-gemm.",
        "--checkout",
        metavar="FOLDER",
    ),
]


@dataclass(frozen=True)
class Where:
    target: Annotated[
        str | None,
        option("--target", "cpu (the default), apple-m1, apple-m1-gpu, snitch or snitch-gemm."),
    ] = None
    device: Annotated[
        str | None, option("--device", "The CPU to build for: the tiles file's, else this one.")
    ] = None
    threads: Annotated[
        int | None, option("--threads", "By default, the cores IREE would use.", min=1, max=1024)
    ] = None
    db: Db = None
    server: Server = None

    def tuner(self, like: "PartialPlatform | None" = None, **more: Any) -> "Tuner":
        from ..tuner.api import Tuner
        from .printing import warn

        options: dict[str, Any] = {
            "db": self.db,
            "server": self.server,
            "iree_flags": iree_flags.get(),
            **more,
        }
        return Tuner(self.target, self.device, self.threads, like=like, warn=warn, **options)


@dataclass(frozen=True)
class Reading:
    function: Annotated[str | None, option("--function", "The entry point.")] = None
    dim: Annotated[
        list[str] | None, option("--dim", "Fix a symbolic size.", metavar="NAME=SIZE")
    ] = None
    typical: Annotated[
        list[str] | None,
        option("--typical", "Keep a size dynamic, and tune for these.", metavar="NAME=8,128,512"),
    ] = None
    parameters: Annotated[
        list[str] | None, option("--parameters", "An IREE parameter archive.", metavar="SCOPE=FILE")
    ] = None

    def model(self, path: Path, inputs: Sequence[str] | None = None) -> "ModelFile":
        from ..tuner.api import model_file

        archives = [text if "=" in text else f"={text}" for text in self.parameters or ()]
        return model_file(
            path,
            function=self.function,
            dims=dims_of(self.dim or ()),
            typical=typical_of(self.typical or ()),
            parameters=_files(archives, "--parameters", "SCOPE=FILE"),
            inputs=_files(inputs or (), "--input", "NAME=FILE.npy"),
        )

    def subject(
        self, tuner: "Tuner", words: Sequence[str], inputs: Sequence[str] | None = None
    ) -> "Subject":
        path = Path(words[0])
        if len(words) > 1 or (tuner.target.signature_of(words[0]) and not path.is_file()):
            return words
        if path.suffix.lower() == ".json":
            return tuner.read_tiles(path)
        return self.model(path, inputs) if path.suffix or path.exists() else words


def open_store(db: str | None) -> "Store":
    from ..db.store import Store
    from ..system.settings import Settings

    return Store(db or Settings().database)


def recipe_of(text: str | None) -> list[str] | None:
    if text is None:
        return None
    return [step for step in re.split(r"[,+\s]+", text.lower()) if step not in ("", "none")]


def expand_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of each dataclass parameter as options of their own."""
    signature = inspect.signature(command)
    groups: dict[str, Any] = {
        name: p.annotation for name, p in signature.parameters.items() if is_dataclass(p.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def expanded(**values: Any) -> None:
        made = {n: group(**{f: values.pop(f) for f in fields[n]}) for n, group in groups.items()}
        command(**values, **made)

    own = [p for name, p in signature.parameters.items() if name not in groups]
    shared = [p for group in fields.values() for p in group.values()]
    flat = [p.replace(kind=inspect.Parameter.KEYWORD_ONLY) for p in (*own, *shared)]
    vars(expanded)["__signature__"] = signature.replace(parameters=flat)
    expanded.__annotations__ = {p.name: p.annotation for p in flat}
    return expanded


def _files(texts: Sequence[str], flag: str, form: str) -> dict[str, Path]:
    return {name: Path(file) for name, file in pairs_of(texts, flag, form).items()}
