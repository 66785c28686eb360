"""Following each connection's transaction, to tell which of its statements were rolled back."""

import re
from collections import deque
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Write = TypeVar("Write")

MAX_CONNECTIONS = 10_000
MAX_WRITES = 10_000
"""Of a longer transaction, the latest are followed."""
CONTROL = re.compile(
    r"""(?:\s++|--[^\n]*+|/\*.*?\*/)*+(?:
        (?P<begin>start\s+transaction\b|begin\b\s*+(?=work|transaction|isolation|read|name|;?\s*\Z))
      | savepoint\s+(?P<savepoint>[^\s;]+)
      | rollback\s+(?:work\s+|transaction\s+)?to\s+(?:savepoint\s+)?(?P<back_to>[^\s;]+)
      | (?P<rollback>rollback|abort)\b
      | (?P<commit>commit|end|prepare\s+transaction)\b
      | (?:set|alter\s+session\s+set)\s+(?:session\s+|@@(?:session\.)?)?autocommit\s*=\s*
            (?P<autocommit>\w+)
      | (?P<may_commit>create|drop|alter|rename|truncate|grant|revoke|lock|unlock|analyze|optimize
            |flush|call)\b
    )""",
    re.I | re.S | re.X,
)
CHAINS = re.compile(r"\band\s+chain\b", re.I)


@dataclass(slots=True)
class _Transaction(Generic[Write]):
    writes: deque[tuple[int, Write]] = field(default_factory=lambda: deque(maxlen=MAX_WRITES))
    """Each with the number of savepoints that were made before it."""
    savepoints: dict[str, int] = field(default_factory=dict)
    savepoints_made: int = 0
    has_failed: bool = False
    reopens: bool = False
    """Autocommit is off, so another begins as this one ends."""

    def undo(self, savepoint: int = 0) -> list[Write]:
        undone = []
        while self.writes and self.writes[-1][0] >= savepoint:
            undone.append(self.writes.pop()[1])
        return undone[::-1]


class Transactions(Generic[Write]):
    """Knows of a transaction only where its beginning was seen."""

    def __init__(self, dialect: str) -> None:
        # Elsewhere an error costs only its own statement, and a change of schema commits.
        self._is_postgres = dialect == "postgres"
        self._open: dict[str, _Transaction[Write]] = {}

    def add(self, connection: str, write: Write) -> None:
        if transaction := self._open.get(connection):
            transaction.writes.append((transaction.savepoints_made, write))

    def follow(self, connection: str, sql: str, *, failed: bool) -> list[Write]:
        """Takes the connection's next statement, and gives the writes that it undid."""
        found = CONTROL.match(sql)
        kind, transaction = found and found.lastgroup, self._open.get(connection)
        if failed:
            return self._fail(connection, ends=kind == "commit")
        if found is None:
            return []
        if kind == "autocommit":
            if found[kind].lower() in ("0", "off", "false"):
                (transaction or self._begin(connection)).reopens = True
            elif transaction and transaction.reopens:
                del self._open[connection]
        elif kind == "begin" and not (transaction and self._is_postgres):
            self._begin(connection).reopens = bool(transaction and transaction.reopens)
        elif transaction and kind in ("savepoint", "back_to"):
            return _use_savepoint(transaction, found[kind].strip('"`').lower(), kind == "back_to")
        elif transaction and (kind in ("rollback", "commit") or not self._is_postgres):
            del self._open[connection]
            if transaction.reopens or (kind != "may_commit" and CHAINS.search(sql)):
                self._begin(connection).reopens = transaction.reopens
            return transaction.undo() if kind == "rollback" or transaction.has_failed else []
        return []

    def _begin(self, connection: str) -> _Transaction[Write]:
        self._open.pop(connection, None)
        if len(self._open) >= MAX_CONNECTIONS:
            del self._open[next(iter(self._open))]
        return self._open.setdefault(connection, _Transaction())

    def _fail(self, connection: str, *, ends: bool) -> list[Write]:
        """A client may leave without a word after an error, so what is lost by then is given."""
        transaction = self._open.get(connection)
        if transaction and ends:
            return self._open.pop(connection).undo()
        if transaction is None or not self._is_postgres:
            return []
        transaction.has_failed = True
        return transaction.undo(transaction.savepoints_made)


def _use_savepoint(transaction: _Transaction[Write], name: str, goes_back: bool) -> list[Write]:
    if not goes_back:
        transaction.savepoints_made += 1
        transaction.savepoints[name] = transaction.savepoints_made
        return []
    transaction.has_failed = False
    return transaction.undo(transaction.savepoints[name]) if name in transaction.savepoints else []
