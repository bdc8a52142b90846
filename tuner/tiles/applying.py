"""Matches the entries of a tiles file to a model's dispatches, and gives each its scheme."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ...compiler.backend import Backend
from ...compiler.builds import Builds, require_legal
from ...compiler.iree.recipes.steps import KERNELS
from ...compiler.sources import GraphSource
from ...models.dispatch import Dispatch
from ...models.errors import BadInput
from ...models.job import Report, Row
from ...models.platform import PartialPlatform, Platform
from ...models.tiles import Entry, Pick, Tiles
from ...models.values import Json
from ...system.files import read_json
from ..advice.advisor import Advisor
from ..targets.iree_target import parse_tiles
from ..targets.registry import target_for
from ..targets.target import Target

Propose = Callable[[Sequence[Dispatch]], Sequence[Pick]]


@dataclass
class Applied:
    """What became of a tiles file."""

    tiles: Tiles
    """The file, under the recipe that is used."""
    dispatches: list[Dispatch]
    count: int = 0
    """How many dispatches got a scheme."""
    schemes: dict[str, Json] = field(default_factory=dict[str, Json])
    proposed: int = 0
    warnings: list[str] = field(default_factory=list[str])

    def scheme_of(self, dispatch: Dispatch) -> Json | None:
        own = self.schemes.get(dispatch.name or "")
        return (
            own
            or (dispatch.signature and self.schemes.get(dispatch.signature.key))
            or dispatch.default_scheme
        )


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


def apply_tiles(builds: Builds, tiles: Tiles, propose: Propose | None) -> Applied:
    """Entries come first, those that say `default` too. `propose` is asked about the rest."""
    backend, warnings = builds.backend, _platform_warnings(tiles.platform, builds.backend.platform)
    if _has_outlived_its_dispatches(builds, tiles):
        if (KERNELS,) in builds.recipes():
            tiles, successors = tiles.model_copy(update={"recipe": (KERNELS,)}), "kernels"
        else:
            propose, successors = propose or partial(_predicted, backend.platform), "proposals"
        warnings.append(f"some of the file's dispatches are gone; {successors} take their place")
    applied = Applied(tiles, builds.dispatches(tiles.recipe), warnings=warnings)
    keys = {x.signature.key for x in applied.dispatches if x.signature}
    orphans = {
        name: x for name, x in tiles.dispatches.items() if x.signature and x.signature not in keys
    }
    unused, left_out = dict(tiles.dispatches), list[Dispatch]()
    for dispatch in applied.dispatches:
        key = dispatch.signature.key if dispatch.signature else None
        names = _entries_for(dispatch.name or "", key, tiles)
        names = names or _of_the_same_layer(backend, dispatch, orphans)
        scheme = tiles.dispatches[names[0]].scheme if names else None
        if scheme and (why := _why_withdrawn(backend, dispatch, scheme)):
            applied.warnings.append(f"{names[0]} gives way to a proposal: {why}")
            left_out.append(dispatch)
        elif scheme is not None:
            _set(backend, dispatch, scheme, applied, names[0])
        elif not names:
            left_out.append(dispatch)
        for name in names:
            unused.pop(name, None)
    applied.warnings += [
        f"{name} matches no dispatch of this model"
        for name, entry in unused.items()
        if entry.scheme is not None
    ]
    limit = tiles.runtime and tiles.runtime.one_thread_elements
    if limit and not builds.dynamic_sizes().takes(limit):
        applied.warnings.append(
            "one_thread_elements is left out: it needs a model with dynamic sizes and no state, "
            "and one number for each input"
        )
    for dispatch, pick in zip(
        left_out, propose(left_out) if propose and left_out else (), strict=False
    ):
        if pick.scheme is not None:
            _set(backend, dispatch, pick.scheme, applied, dispatch.name or "")
            applied.proposed += 1
    return applied


def _has_outlived_its_dispatches(builds: Builds, tiles: Tiles) -> bool:
    """The linalg of an ONNX model depends on the release that read it, and so do its signatures."""
    wanted = {x.signature for x in tiles.dispatches.values() if x.signature and x.scheme}
    if KERNELS in tiles.recipe or not wanted or not isinstance(builds.source, GraphSource):
        return False
    present = {x.signature.key for x in builds.dispatches(tiles.recipe) if x.signature}
    return not wanted <= present


def _predicted(platform: Platform, dispatches: Sequence[Dispatch]) -> list[Pick]:
    """By the cost model alone, with no store."""
    return list(map(Advisor(target_for(platform), None).pick, dispatches))


def _of_the_same_layer(
    backend: Backend, dispatch: Dispatch, orphans: dict[str, Entry]
) -> list[str]:
    """A kernel's key changes with what it fuses. Its name keeps its family, sizes and types."""
    signature, stem = dispatch.signature, (dispatch.name or "").rpartition("_")[0]
    if signature is None or signature.kernel is None:
        return []
    alike = ((name, x.scheme) for name, x in orphans.items() if name.rpartition("_")[0] == stem)
    return [
        name
        for name, x in alike
        if x and not backend.space.violation(signature, backend.space.parse(x))
    ]


def _why_withdrawn(backend: Backend, dispatch: Dispatch, scheme: Json) -> str | None:
    """Stored files give Strassen's variant to layers in which it would mix samples."""
    if dispatch.signature is None or scheme.get("variant") != "strassen":
        return None
    return backend.space.violation(dispatch.signature, backend.space.parse(scheme))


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


def _set(backend: Backend, dispatch: Dispatch, scheme: Json, applied: Applied, entry: str) -> None:
    """One of IREE's dispatches may differ from an earlier one with its signature."""
    if dispatch.signature is None:
        raise BadInput(f"{entry}: no scheme fits this dispatch: {dispatch.reason}")
    try:
        require_legal(backend, dispatch.signature, backend.space.parse(scheme))
    except BadInput as error:
        raise BadInput(f"{entry}: {error}") from None
    if applied.schemes.setdefault(dispatch.signature.key, scheme) != scheme:
        applied.schemes[dispatch.name or ""] = scheme
    applied.count += 1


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
