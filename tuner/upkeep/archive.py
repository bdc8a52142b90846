"""Moves stored winners between installations."""

from pathlib import Path

from pydantic import ValidationError

from ...db.store import Store
from ...db.tables import Study
from ...models.errors import BadInput
from ...models.values import first_problem
from ...models.wire import SchemeArchive, StoredScheme
from ...system.files import read_json
from ..advice.advisor import Advisor
from ..targets.registry import resolve, target_for

MAX_ARCHIVE_BYTES = 2**30


def stored_scheme(study: Study) -> StoredScheme:
    return StoredScheme.model_validate(study, from_attributes=True)


def export_archive(store: Store) -> SchemeArchive:
    schemes = tuple(map(stored_scheme, store.studies.winners()))
    return SchemeArchive(schemes=schemes)


def read_archive(path: Path) -> SchemeArchive:
    try:
        return SchemeArchive.model_validate(read_json(path, MAX_ARCHIVE_BYTES))
    except ValidationError as error:
        raise BadInput(f"{path}: {first_problem(error)}") from None


def import_archive(store: Store, archive: SchemeArchive) -> int:
    """Stores the winners that are new, and returns their count. All are checked first."""
    for number, entry in enumerate(archive.schemes):
        target = target_for(resolve(entry.platform.partial))
        refused = target.space.refusal(entry.signature) or entry.evidence in ("none", "taken-back")
        if refused or not Advisor(target, None).parse(entry.signature, entry.scheme):
            field = f"schemes.{number}"
            raise BadInput(f"{field}: no proved, legal scheme for {entry.signature.summary}", field)
    new = 0
    for entry in archive.schemes:
        study = store.studies.open(entry.platform, entry.signature)
        if study.evidence == "none":
            verdict = (entry.scheme, entry.source, entry.evidence, entry.timing)
            store.studies.settle(
                study, *verdict, cycles=entry.cycles, exact=entry.exact, event="imported"
            )
            new += 1
    return new
