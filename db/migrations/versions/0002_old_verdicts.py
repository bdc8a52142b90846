"""Withdraws the verdicts of 0.1 that no longer hold."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_studies = sa.table("studies", sa.column("evidence"))
_jobs = sa.table(
    "jobs",
    sa.column("id"),
    sa.column("subject"),
    sa.column("request", sa.JSON()),
    sa.column("plan", sa.JSON(none_as_null=True)),
)


def upgrade() -> None:
    connection = op.get_bind()
    # A winner was barred for all models when one of them did not gain from it.
    barred = _studies.update().where(_studies.c.evidence == "taken-back")
    connection.execute(barred.values(evidence="dispatch"))
    # No finished job answers a new request: it may have had no kernels, or blamed a dispatch for
    # a full disk. An open job races its recipes again, and keeps its trials.
    connection.execute(_jobs.update().values(subject=None, plan=None))
    for job, request in connection.execute(sa.select(_jobs.c.id, _jobs.c.request)).all():
        if request.pop("version", None) is not None:
            connection.execute(_jobs.update().where(_jobs.c.id == job).values(request=request))
