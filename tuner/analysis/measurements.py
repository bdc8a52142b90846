"""Stores measurements that were made elsewhere, from a CSV file."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from ...db.studies import study_id
from ...models.dispatch import Dispatch
from ...models.errors import BadInput
from ...models.scheme import Scheme
from ...models.signature import Signature
from ...models.spelling import loop_order_of, tiles_of
from ...models.values import Json, digest, first_problem
from ...models.work import Outcome, Timing
from ..advice.advisor import Advisor
from ..api import Tuner
from ..search.search import Context, Search
from .choosing import scheme_of
from .spreadsheets import read_table, real_number, whole_number

Row = dict[str, str]
_SWITCH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class Imported:
    stored: int
    dispatches: int
    notes: list[str]


def import_measurements(tuner: Tuner, path: Path) -> Imported:
    """Every row is checked before any is stored. Repeats of a tile count by their median."""
    found = defaultdict[Signature, defaultdict[Scheme, list[Outcome]]](lambda: defaultdict(list))
    skipped = 0
    for line, row in read_table(path, "dispatch"):
        try:
            if outcome := _outcome(row, tuner.target.unit):
                signature = _signature(tuner, row)
                found[signature][_scheme(tuner, signature, row)].append(outcome)
            skipped += outcome is None
        except (BadInput, ValidationError) as error:
            cause = first_problem(error) if isinstance(error, ValidationError) else error
            raise BadInput(f"{path}: line {line}: {cause}") from None
    if not found:
        wanted = "cycles" if tuner.target.unit == "cycles" else "speedup and seconds"
        raise BadInput(f"{path}: no row has measured {wanted}, which {tuner.platform.target} needs")
    context = Context(tuner.store, tuner.target, Advisor(tuner.target, None), None, "measured")
    stored = sum(_store(context, signature, schemes) for signature, schemes in found.items())
    notes = [f"{skipped} rows hold no measurement, and were left out"] if skipped else []
    return Imported(stored, len(found), notes)


def _outcome(row: Row, unit: str) -> Outcome | None:
    """Quidditch reports 0 cycles for a dispatch that it could not compile."""
    if row.get("status", "ok").lower() != "ok" or row.get("source", "").lower() in (
        "simulated",
        "predicted",
    ):
        return None
    fields: Json = {"trial": digest(), "status": "ok", "detail": "imported from a CSV file"}
    if unit == "cycles":
        cycles = whole_number(row.get("kernel_cycles") or row.get("cycles", "0"))
        return Outcome(**fields, cycles=cycles) if cycles else None
    if "speedup" not in row or "seconds" not in row:
        return None
    speedup, seconds = real_number(row["speedup"]), real_number(row["seconds"])
    return Outcome(
        **fields,
        timing=Timing(seconds=seconds, baseline_seconds=seconds * speedup, speedup=speedup),
    )


def _signature(tuner: Tuner, row: Row) -> Signature:
    study = (
        tuner.store.studies.get(study_id(tuner.platform, row["signature"]))
        if "signature" in row
        else None
    )
    signature = (
        Signature(**study.signature)
        if study
        else tuner.target.signature_of(row.get("dispatch", ""))
    )
    if signature is None:
        raise BadInput(f"{row.get('dispatch', '')!r} does not spell out its operation")
    if refusal := tuner.target.space.refusal(signature):
        raise BadInput(refusal)
    return signature


def _scheme(tuner: Tuner, signature: Signature, row: Row) -> Scheme:
    space = tuner.target.space
    if "scheme" in row:
        scheme = space.scheme_type.model_validate_json(row["scheme"])
    else:
        scheme = scheme_of(tuner.target, signature, _tiles(row), _choices(row))
    if violation := space.violation(signature, scheme):
        raise BadInput(f"this tile cannot have run: {violation}")
    return scheme


def _tiles(row: Row) -> tuple[int, ...]:
    columns = [f"tile_{letter}" for letter in "mnk"]
    if all(column in row for column in columns):
        return tuple(whole_number(row[column]) for column in columns)
    if "tiles" not in row:
        raise BadInput("it has neither tiles, nor tile_m, tile_n and tile_k, nor a scheme")
    return tiles_of(row["tiles"])


def _choices(row: Row) -> Json:
    choices: Json = {"loop-order": loop_order_of(row["loop_order"])} if "loop_order" in row else {}
    if "dual_buffer" in row:
        if row["dual_buffer"].lower() not in _SWITCH:
            raise BadInput(f"dual_buffer is {row['dual_buffer']!r}, not true or false")
        choices["dual-buffer"] = _SWITCH[row["dual_buffer"].lower()]
    return choices


def _store(context: Context, signature: Signature, schemes: dict[Scheme, list[Outcome]]) -> int:
    search, stored = Search(context, signature, [Dispatch(signature=signature)]), 0
    for scheme, repeats in schemes.items():
        ordered = sorted(repeats, key=lambda x: x.cycles or (x.timing.speedup if x.timing else 0))
        trial = search.candidate(scheme.to_json()).trial
        outcome = ordered[(len(ordered) - 1) // 2].model_copy(update={"trial": trial})
        stored += context.store.studies.replace(search.study.id, scheme.to_json(), outcome)
    if context.target.unit == "cycles":
        # A time in seconds must beat the noise here before it wins; it only teaches the models.
        search.refresh()
        search.settle()
    return stored
