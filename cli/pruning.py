"""`prune`."""

import re
import time
from typing import Annotated

import typer

from .options import AsJson, Db, open_store, option

_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}


def age(text: str) -> float:
    """Seconds. The unit is required, since a bare 30 that meant days would delete too much."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([a-z]+)", text.strip().lower())
    for unit, seconds in _UNITS.items():
        if found and unit.startswith(found[2]):
            return float(found[1]) * seconds
    raise typer.BadParameter(f"{text!r} is no age, as 12h, 30d and 8w are")


def prune(
    older_than: Annotated[
        float, option("--older-than", "Such as 12h, 30d or 8w.", parser=age, metavar="AGE")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list them.")] = False,
    db: Db = None,
    as_json: AsJson = False,
) -> None:
    """Delete old uploads, cached modules, sessions' builds and losing trials. Winners stay."""
    from rich.filesize import decimal

    from ..session import cache
    from ..tuner.upkeep import pruning
    from .printing import print_json, print_table

    pruned = pruning.prune(open_store(db), older_than, dry_run)
    for name, size in cache.prune(time.time() - older_than, dry_run):
        pruned.append(pruning.Pruned(kind="session's build", name=name, bytes=size))
    if as_json:
        print_json([item.to_json() for item in pruned])
        return
    if pruned:
        print_table(
            ["what", "of", "amount"],
            ([x.kind, x.name, x.trials or decimal(x.bytes or 0)] for x in pruned),
        )
    size, trials = sum(x.bytes or 0 for x in pruned), sum(x.trials or 0 for x in pruned)
    print(f"{'would delete' if dry_run else 'deleted'} {decimal(size)} and {trials:,} trials")
