"""Stored winners."""

from typing import Annotated

from fastapi import APIRouter, Query

from ...db.studies import winners_query
from ...db.tables import Study
from ...models.platform import Name
from ...models.values import Digest, Record
from ...models.wire import SchemeArchive, StoredScheme, Verdicts
from ...tuner.upkeep.archive import export_archive, import_archive, stored_scheme
from ..state import Serving
from .paging import Listing, Window

router = APIRouter(prefix="/v1/schemes", tags=["schemes"])


class Imported(Record):
    new: int


@router.get("")
def list_schemes(
    service: Serving,
    window: Window,
    target: Name | None = None,
    signature: Annotated[Digest | None, Query(description="A signature's key.")] = None,
) -> Listing[StoredScheme]:
    filters = ((Study.target, target), (Study.signature_key, signature))
    query = winners_query(*(column == value for column, value in filters if value))
    page = service.store.database.page(query, window.limit, window.offset)
    return Listing(items=[stored_scheme(study) for study in page.items], total=page.total)


@router.get("/export")
def export_schemes(service: Serving) -> SchemeArchive:
    return export_archive(service.store)


@router.post("/import")
def import_schemes(archive: SchemeArchive, service: Serving) -> Imported:
    """Stores those for which this installation has no verdict of its own."""
    return Imported(new=import_archive(service.store, archive))


@router.post("/verdicts", status_code=204)
def report_verdicts(verdicts: Verdicts, service: Serving) -> None:
    """A client tells what its whole-model check showed."""
    platform = service.platform(verdicts)
    service.store.studies.set_evidence(platform, verdicts.kept, "model")
