"""Matches the entries of a tiles file to a model's dispatches, and sets their schemes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...compiler.backend import Backend
from ...compiler.builds import Builds, Schemes, apply_scheme, describe
from ...compiler.iree.annotations import Annotations
from ...compiler.iree.dynamic_sizes import read_dynamic_sizes
from ...compiler.iree.program import Function, Program
from ...models.dispatch import Dispatch
from ...models.errors import BadInput
from ...models.job import Report, Row
from ...models.platform import PartialPlatform, Platform
from ...models.tiles import Entry, Pick, Tiles
from ...models.values import Json
from ...system.files import read_json
from ..targets.iree_target import parse_tiles
from ..targets.target import Target

Propose = Callable[[Sequence[Dispatch]], Sequence[Pick]]


@dataclass
class Applied:
    """What became of a tiles file."""

    tiled: list[tuple[Function, Annotations]] = field(
        default_factory=list[tuple[Function, Annotations]]
    )
    """Each of IREE's functions that got a scheme, with the default that it had before."""
    count: int = 0
    """How many dispatches got one, our kernels included."""
    schemes: dict[str, Json] = field(default_factory=dict[str, Json])
    """By signature key."""
    generated: Schemes = field(default_factory=dict[str, Json])
    """Those that the program's kernels were generated with."""
    proposed: int = 0
    warnings: list[str] = field(default_factory=list[str])


def platform_of(path: Path) -> PartialPlatform:
    """Read first, since the platform says whose schemes the entries hold."""
    try:
        return parse_tiles(read_json(path)).platform
    except BadInput as error:
        raise _in_file(path, error) from None


def read_tiles(path: Path, target: Target) -> Tiles:
    try:
        return target.load_tiles(read_json(path))
    except BadInput as error:
        raise _in_file(path, error) from None


def tiled_program(builds: Builds, tiles: Tiles, propose: Propose | None) -> tuple[Program, Applied]:
    """The model with the file's schemes set.

    A kernel is generated with its scheme before IREE sees the model. One whose scheme only turns
    up later, by its name or from `propose`, takes a second run of the compiler's first half.
    """
    listed = {x.signature: x.scheme for x in tiles.dispatches.values() if x.signature and x.scheme}
    generated = builds.without_defaults(tiles.recipe, listed)
    try:
        program = Program(builds.configured(tiles.recipe, generated))
    except BadInput:
        # The generator knows no entry's name. Held against the default kernels, the entry is named.
        _apply(builds.backend, Program(builds.configured(tiles.recipe)), tiles, None)
        raise
    applied = _apply(builds.backend, program, tiles, propose)
    kernels = ((x.signature.key, x.kernel_scheme) for x in program.functions if x.signature)
    parse, wanted = builds.backend.space.parse, applied.schemes
    if any(used and key in wanted and parse(wanted[key]) != used for key, used in kernels):
        generated = wanted
        program = Program(builds.configured(tiles.recipe, generated))
        applied = _apply(builds.backend, program, tiles, propose)
    applied.generated = generated
    return program, applied


def _apply(backend: Backend, program: Program, tiles: Tiles, propose: Propose | None) -> Applied:
    """Entries come first, those that say `default` too. `propose` is asked about the rest."""
    applied = Applied(warnings=_platform_warnings(tiles.platform, backend.platform))
    unused, left_out = dict(tiles.dispatches), list[Function]()
    for function in program.functions:
        names = _entries_for(
            function.name, function.signature.key if function.signature else None, tiles
        )
        if not names:
            left_out.append(function)
        elif (scheme := tiles.dispatches[names[0]].scheme) is not None:
            _set(backend, function, Pick(scheme=scheme), applied, names[0])
        for name in names:
            unused.pop(name, None)
    applied.warnings += [
        f"{name} matches no dispatch of this model"
        for name, entry in unused.items()
        if entry.scheme is not None
    ]
    limit = tiles.runtime and tiles.runtime.one_thread_elements
    if limit and not read_dynamic_sizes(program.module).takes(limit):
        applied.warnings.append(
            "one_thread_elements is left out: it needs a model with dynamic sizes and no state, "
            "and one number for each input"
        )
    if propose and left_out:
        picks = propose([describe(backend, function) for function in left_out])
        for function, pick in zip(left_out, picks, strict=True):
            if pick.scheme is not None:
                _set(backend, function, pick, applied, function.name)
                applied.proposed += 1
    return applied


def overlaid(report: Report, imported: Tiles) -> Report:
    """Imported entries take the place of picks. Those that match no dispatch are carried along."""
    unused, rows = dict(imported.dispatches), list[Row]()
    for row in report.rows:
        names = _entries_for(row.name, row.signature, imported)
        pick = (
            Pick(scheme=imported.dispatches[names[0]].scheme, source="imported")
            if names
            else row.pick
        )
        rows.append(row.model_copy(update={"pick": pick}))
        unused = {name: entry for name, entry in unused.items() if name not in (*names, row.name)}
    for name, entry in unused.items():
        pick = Pick(scheme=entry.scheme, source="imported")
        rows.append(Row(name=name, calls=0, signature=entry.signature, pick=pick))
    return Report(
        platform=report.platform,
        recipe=report.recipe,
        runtime=imported.runtime,
        typical=report.typical,
        rows=tuple(rows),
        notes=report.notes,
    )


def _entries_for(dispatch: str, key: str | None, tiles: Tiles) -> list[str]:
    """All that match a dispatch's name or signature key, the most specific first."""

    def named(name: str) -> bool:
        return name.strip().lower() == dispatch.lower()

    def matches(name: str, entry: Entry) -> bool:
        return entry.signature == key if entry.signature else named(name)

    found = [name for name, entry in tiles.dispatches.items() if matches(name, entry)]
    return sorted(found, key=lambda name: (not named(name), tiles.dispatches[name].scheme is None))


def _set(backend: Backend, function: Function, pick: Pick, applied: Applied, entry: str) -> None:
    if function.signature is None:
        raise BadInput(f"{entry}: no scheme fits this dispatch: {function.reason}")
    default = function.annotations
    try:
        apply_scheme(backend, function, backend.space.parse(pick.scheme))
    except BadInput as error:
        raise BadInput(f"{entry}: {error}") from None
    if not function.signature.kernel:
        applied.tiled.append((function, default))
    applied.count += 1
    applied.schemes[function.signature.key] = pick.scheme or {}


def _platform_warnings(made_for: PartialPlatform, built_for: Platform) -> list[str]:
    differences = [
        f"{name} {theirs}, not {ours}"
        for name in ("target", "device", "threads", "compiler")
        if (theirs := getattr(made_for, name)) is not None
        and str(theirs).lower() != str(ours := getattr(built_for, name))
    ]
    if made_for.device and made_for.flags != built_for.flags:
        differences.append("other IREE flags")
    return (
        [f"the tiles were made for another platform: {'; '.join(differences)}"]
        if differences
        else []
    )


def _in_file(path: Path, error: BadInput) -> BadInput:
    return error if str(error).startswith(str(path)) else BadInput(f"{path}: {error}")
