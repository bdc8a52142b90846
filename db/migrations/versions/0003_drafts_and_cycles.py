"""Gives a job its best result so far, and the history its cycle counts."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_studies = sa.table("studies", sa.column("id"), sa.column("scheme", sa.JSON()), sa.column("cycles"))
_history = sa.table(
    "history",
    sa.column("number"),
    sa.column("study_id"),
    sa.column("scheme", sa.JSON()),
    sa.column("cycles"),
)


def upgrade() -> None:
    op.add_column("jobs", sa.Column("draft", sa.JSON(none_as_null=True)))
    op.add_column("history", sa.Column("cycles", sa.BigInteger()))
    # Only the count of a scheme that is still the winner is on record.
    connection = op.get_bind()
    counted = sa.select(_history.c.number, _history.c.scheme, _studies.c.scheme, _studies.c.cycles)
    counted = counted.where(_studies.c.id == _history.c.study_id, _studies.c.cycles.is_not(None))
    for number, scheme, winner, cycles in connection.execute(counted).all():
        if scheme == winner:
            connection.execute(
                _history.update().where(_history.c.number == number).values(cycles=cycles)
            )
