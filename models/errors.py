"""Errors that users see as one line, with no traceback."""


class TiletuneError(Exception):
    """Something failed, through no fault of the input. The command exits with 1."""


class BadInput(TiletuneError):
    """The user can mend this. The command exits with 2; the service answers 422."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


def missing_extra(what: str, extra: str) -> TiletuneError:
    return TiletuneError(
        f"{what} needs the {extra} extra. Install it from where you got tiletune, "
        f"for example in a clone: pip install '.[{extra}]'"
    )
