"""The base of every external format."""

import hashlib
import json
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

F = TypeVar("F", bound=Callable[..., Any])
Json = dict[str, Any]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]


class Record(BaseModel):
    """Immutable, hashable, and strict about unknown fields."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        validate_by_name=True,
        serialize_by_alias=True,
        allow_inf_nan=False,
        defer_build=True,  # Each process uses few of them.
    )

    def to_json(self) -> Json:
        return self.model_dump(mode="json", exclude_none=True)


class Hyphenated(Record):
    """A record whose JSON spells `tile_sizes` as `tile-sizes`."""

    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"))


def is_none(value: object) -> bool:
    """For `exclude_if`: a field that is left out, and not written as null, changes no key."""
    return value is None


def digest(*parts: Any) -> str:
    """A stable key for JSON data. Keys are stored, so this must never change."""
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    field = ".".join(str(part) for part in problem["loc"])
    message = problem["msg"].removeprefix("Value error, ")
    return f"{field}: {message}" if field else message


def memoized(size: int | None) -> Callable[[F], F]:
    """`lru_cache` for functions of values, which type checkers do not know to be hashable."""
    decorator: Any = lru_cache(size)
    return decorator
