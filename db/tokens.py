"""Access tokens. Only their hashes are stored."""

import hashlib
import secrets
from typing import Literal

from sqlalchemy import select, update

from ..models.errors import BadInput
from .database import Database
from .tables import Token

Access = Literal["none", "read", "write"]
_ALL = select(Token.digest, Token.can_write, Token.revoked)


class Tokens:
    def __init__(self, database: Database) -> None:
        self._db = database

    def create(self, name: str, can_write: bool, secret: str | None = None) -> str:
        """Giving the same name and secret again changes nothing, so a start-up script may."""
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

    def access(self, secret: str | None) -> Access:
        """Open to all until a first token is made. Revoking the last one does not open it again."""
        with self._db.engine.connect() as connection:
            rows = connection.execute(_ALL).all()
        if not rows:
            return "write"
        digest = _hash(secret or "")
        for stored, can_write, revoked in rows:
            if secrets.compare_digest(stored, digest) and not revoked:
                return "write" if can_write else "read"
        return "none"


def _hash(secret: str) -> str:
    # Secrets are long and random, so a fast hash gives nothing away.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
