"""The only record of what tiletune has learned."""

from .database import Database
from .fleet import Fleet
from .jobs import Jobs
from .studies import Studies
from .tokens import Tokens


class Store:
    def __init__(self, address: str) -> None:
        self.database = Database(address)
        self.studies = Studies(self.database)
        self.jobs = Jobs(self.database)
        self.tokens = Tokens(self.database)
        self.fleet = Fleet(self.database)
