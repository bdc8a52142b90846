"""Stores measurements that were made elsewhere, from a CSV file."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ...db.store import Store
from ...models.dispatch import Dispatch
from ...models.errors import BadInput
from ...models.named import matmul_signature
from ...models.scheme import Scheme
from ...models.signature import Signature
from ...models.spelling import loop_order_of, tiles_of
from ...models.values import Json, digest, first_problem
from ...models.work import Outcome, Timing
from ..advice.advisor import Advisor
from ..search.trials import SearchContext, Trials
from ..targets.target import Target, hazard_of
from .choosing import scheme_of
from .spreadsheets import read_table, real_number, whole_number
from .winners import store_fastest

Row = dict[str, str]
_LOOPS = "mnk"
_IMPORTED: Json = {"trial": digest(), "status": "ok", "detail": "imported from a CSV file"}
_SWITCH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class ImportedMeasurements:
    stored: int
    dispatches: int
    notes: list[str]


def import_measurements(target: Target, store: Store, path: Path) -> ImportedMeasurements:
    """Checks every row, and then stores them all. Repeats of a tile count by their median."""
    found = defaultdict[Signature, defaultdict[Scheme, list[Outcome]]](lambda: defaultdict(list))
    wanted, figures_of = _FIGURES[target.unit]
    skipped, hazards = 0, defaultdict[str, list[int]](list)
    for line, row in read_table(path, [("dispatch",), tuple(_LOOPS)]):
        try:
            figures = figures_of(row) if _is_measurement(row) else None
            if figures is None:
                skipped += 1
                continue
            signature = _signature(target, store, row)
            scheme = _scheme(target, signature, row)
            found[signature][scheme].append(Outcome(**_IMPORTED, **figures))
        except (BadInput, ValidationError) as error:
            cause = first_problem(error) if isinstance(error, ValidationError) else error
            raise BadInput(f"{path}: line {line}: {cause}") from None
        if hazard := hazard_of(target, signature, scheme):
            hazards[hazard].append(line)
    if not found:
        raise BadInput(
            f"{path}: no row has measured {wanted}, which {target.platform.target} needs"
        )
    context = SearchContext(store, target, Advisor(target, None), None, "measured")
    stored = sum(_store(context, signature, schemes) for signature, schemes in found.items())
    notes = [f"{skipped} rows hold no measurement, and were left out"] if skipped else []
    for hazard, (first, *more) in hazards.items():
        where = f"line {first} and {len(more)} more" if more else f"line {first}"
        notes.append(f"warning: {where}: {hazard}; it is stored, but does not become the pick")
    return ImportedMeasurements(stored, len(found), notes)


def _is_measurement(row: Row) -> bool:
    source = row.get("source", "").lower()
    return row.get("status", "ok").lower() == "ok" and source not in ("simulated", "predicted")


def _cycles(row: Row) -> Json | None:
    """The row's cycle count, or None for 0, which a dispatch that did not compile reports."""
    cycles = whole_number(row.get("kernel_cycles") or row.get("cycles", "0"))
    return {"cycles": cycles} if cycles else None


def _timing(row: Row) -> Json | None:
    if "speedup" not in row or "seconds" not in row:
        return None
    speedup, seconds = real_number(row["speedup"]), real_number(row["seconds"])
    return {"timing": Timing(seconds=seconds, baseline_seconds=seconds * speedup, speedup=speedup)}


_FIGURES = {"cycles": ("cycles", _cycles), "seconds": ("speedup and seconds", _timing)}
"""By a target's unit: the columns that it needs, and what reads them."""


def _signature(target: Target, store: Store, row: Row) -> Signature:
    """The row's operation: from a stored signature, its name, or its sizes, in that order."""
    key = row.get("signature")
    if studies := store.studies.by_signature_keys(target.platform, [key] if key else []):
        signature = Signature(**studies[0].signature)
    elif "dispatch" not in row and all(loop in row for loop in _LOOPS):
        signature = _only_matmul(target, [whole_number(row[loop]) for loop in _LOOPS])
    else:
        signature = target.signature_of(row.get("dispatch", ""))
    if signature is None:
        raise BadInput(f"{row.get('dispatch', '')!r} does not spell out its operation")
    if refusal := target.space.refusal(signature):
        raise BadInput(refusal)
    return signature


def _only_matmul(target: Target, sizes: list[int]) -> Signature:
    """The f64 matmul of these sizes, for a target that takes just one of the two layouts of B."""
    forms = [matmul_signature(sizes, "f64", "f64", transposed) for transposed in (False, True)]
    refusals = [target.space.refusal(form) for form in forms]
    if refusals.count(None) != 1:
        raise BadInput("; ".join(filter(None, refusals)) or "sizes are not enough; add `dispatch`")
    return forms[refusals.index(None)]


def _scheme(target: Target, signature: Signature, row: Row) -> Scheme:
    space = target.space
    if "scheme" in row:
        scheme = space.parse(TypeAdapter(Json).validate_json(row["scheme"]))
    else:
        scheme = scheme_of(target, signature, _tiles(row), _choices(row))
    if violation := space.violation(signature, scheme):
        raise BadInput(f"this tile cannot have run: {violation}")
    return scheme


def _tiles(row: Row) -> tuple[int, ...]:
    columns = [f"tile_{letter}" for letter in _LOOPS]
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


def _store(
    context: SearchContext, signature: Signature, schemes: dict[Scheme, list[Outcome]]
) -> int:
    trials, stored = Trials(context, signature, [Dispatch(signature=signature)]), 0
    for scheme, repeats in schemes.items():
        ordered = sorted(repeats, key=lambda x: x.cycles or (x.timing.speedup if x.timing else 0))
        trial = trials.candidate(scheme.to_json()).trial
        outcome = ordered[(len(ordered) - 1) // 2].model_copy(update={"trial": trial})
        stored += context.store.studies.replace(trials.study.id, scheme.to_json(), outcome)
    store_fastest(trials)
    return stored
