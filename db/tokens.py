"""Access tokens. Only their hashes are stored."""

import hashlib
import secrets
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import select, update

from ..models.errors import BadInput
from .database import Database
from .tables import Token

Access = Literal["none", "read", "write"]
_ALL = select(Token.digest, Token.can_write, Token.revoked)


@dataclass(frozen=True)
class Rights:
    """The tokens as they were at one moment, so that one read can answer for many requests."""

    tokens: list[tuple[str, bool, bool]]
    """Each one's hash, whether it may write, and whether it is revoked."""

    def access(self, secret: str | None) -> Access:
        """Returns what a secret may do. All may write until a first token is made, never after."""
        if not self.tokens:
            return "write"
        digest = _hash(secret or "")
        for stored, can_write, revoked in self.tokens:
            if secrets.compare_digest(stored, digest) and not revoked:
                return "write" if can_write else "read"
        return "none"


class Tokens:
    def __init__(self, database: Database) -> None:
        self._db = database

    def create(self, name: str, can_write: bool, secret: str | None = None) -> str:
        """Stores a token and returns its secret. A start-up script may repeat the same call."""
        secret = secret or f"tt_{secrets.token_urlsafe(32)}"
        digest = _hash(secret)
        self._db.change(self._db.insert_new(Token, name=name, digest=digest, can_write=can_write))
        token = self._db.get(Token, name)
        if token is None or token.digest != digest:
            raise BadInput(f"a token named {name!r}, or with this secret, exists already")
        return secret

    def revoke(self, name: str) -> None:
        if not self._db.change(update(Token).where(Token.name == name).values(revoked=True)):
            raise BadInput(f"no token is named {name!r}")

    def all(self) -> list[Token]:
        return self._db.all(select(Token).order_by(Token.created))

    def rights(self) -> Rights:
        with self._db.engine.connect() as connection:
            return Rights([(row[0], row[1], row[2]) for row in connection.execute(_ALL)])

    def access(self, secret: str | None) -> Access:
        return self.rights().access(secret)


def _hash(secret: str) -> str:
    # Secrets are long and random, so a fast hash gives nothing away.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
