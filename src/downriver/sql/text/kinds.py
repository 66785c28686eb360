"""Say what kind of statement a step is, from its words alone."""

from collections.abc import Iterable
from itertools import pairwise, takewhile

from downriver.sql.text.tokens import Kind, Step, at, closing, outermost, words

_VERBS = {
    "select": "SELECT FROM VALUES TABLE PIVOT UNPIVOT",
    "insert": "INSERT REPLACE UPSERT",
    "copy": "COPY UNLOAD LOAD EXPORT BULK",
    "alter": "ALTER RENAME",
    "view": "REFRESH",
}
_KINDS = {verb: verb.lower() for verb in words("CREATE DELETE DROP MERGE TRUNCATE UPDATE")}
_KINDS |= {verb: kind for kind, verbs in _VERBS.items() for verb in verbs.split()}
_WEIGHTS = {"other": 0, "select": 1, "drop": 2, "truncate": 2, "alter": 2, "delete": 3}
_HOUSEKEEPING = words(
    """ABORT ADD ANALYZE ASSERT ATTACH BACKUP BREAK CHECK CHECKPOINT CLOSE CLUSTER COMMENT COMMIT
    CONTINUE DBCC DEALLOCATE DENY DESC DESCRIBE DETACH DISCARD EXIT EXPLAIN FETCH FLUSH GET GOTO
    GRANT HELP INSTALL ITERATE KILL LEAVE LIST LISTEN LOAD LOCK LS MOVE MSCK NOTIFY NULL OPTIMIZE
    PERFORM PRAGMA PRINT PURGE PUT QUIT RAISE RAISERROR REINDEX RELEASE REMOVE REPAIR RESET RESIGNAL
    RESTORE REVOKE RM ROLLBACK SAVEPOINT SET SHOW SHUTDOWN SIGNAL START STOP SUMMARIZE THROW UNCACHE
    UNDROP UNLISTEN UNLOCK UNSET VACUUM WAITFOR XA"""
)
_WORDED_VERBS = words("BULK CALL EXEC EXECUTE REFRESH RENAME SP_RENAME UNLOAD USE")
_CHANGING_COLUMNS = words(
    "ADD ALTER APPEND AS CHANGE DROP EXCHANGE MODIFY RENAME REPLACE SCHEMA SWAP"
)
_NOT_COLUMNS = words(
    "CHECK CONSTRAINT DEFAULT FOREIGN GENERATED IDENTITY INDEX KEY NOT PRIMARY UNIQUE"
)
_MOVING_ROWS = (("APPEND", "FROM"), ("EXCHANGE", "PARTITION"), ("SET", "SCHEMA"))
_SWITCHING = (("SWITCH", "PARTITION"), ("SWITCH", "TO"))
HOLDING_DATA = words("TABLE VIEW")


def is_housekeeping(step: Step) -> bool:
    """Recognise a statement that moves no data, so that nothing is lost if it cannot be parsed."""
    if step[0].word in ("CREATE", "ALTER", "DROP"):
        rest = [token.word for token in step[1:]]
        header = takewhile(lambda word: word not in ("(", "ON"), rest)
        leaves_columns = step[0].word == "ALTER" and not _may_change_columns(rest)
        return leaves_columns or HOLDING_DATA.isdisjoint(header)
    if step[0].word == "UPDATE":
        return at(step, 1).word == "STATISTICS" and at(step, 2).word != "SET"
    assigns = at(step, 3 if at(step, 1).word == "." else 1).word == ":="
    return step[0].word in _HOUSEKEEPING or assigns


def is_worded(step: Step) -> bool:
    """Recognise a statement that is understood from its words, with no tree."""
    return (
        step[0].word in _WORDED_VERBS
        or moves_rows(step)
        or inserts_from_call(step)
        or is_bare_call(step)
        or all(token.kind is Kind.TEMPLATE for token in step)
    )


def moves_rows(step: Step) -> bool:
    """Recognise an ALTER TABLE that hands rows from one table to another."""
    if step[0].word != "ALTER" or at(step, 1).word not in HOLDING_DATA:
        return False
    pairs = pairwise(token.word for token in step[3:])
    return any(pair in _MOVING_ROWS or pair in _SWITCHING for pair in pairs)


def inserts_from_call(step: Step) -> bool:
    found = {token.word for token in step} if step[0].word == "INSERT" else set()
    return not found.isdisjoint(("EXEC", "EXECUTE")) and found.isdisjoint(("SELECT", "VALUES"))


def is_bare_call(step: Step) -> bool:
    """Recognise PL/SQL's call of a procedure by its name alone."""
    index = 1
    while at(step, index).word == ".":
        index += 2
    is_named = step[0].kind is Kind.WORD and step[0].word not in _KINDS
    is_call = at(step, index).word == "(" and closing(step, index) == len(step) - 1
    return is_named and is_call and step[0].word not in _HOUSEKEEPING | _WORDED_VERBS | {"DO"}


def _may_change_columns(alteration: list[str]) -> bool:
    """Tell whether an ALTER may change columns, as constraints, indexes and defaults do not."""
    for index, word in enumerate(alteration):
        action = alteration[index + 1 : index + 5]
        if word == "ALTER":
            changes = "DATA" in action or {"ADD", "DROP", "SET"}.isdisjoint(action[:3])
        elif word in ("ADD", "DROP"):
            changes = _NOT_COLUMNS.isdisjoint(action[:1])
        else:
            changes = word in _CHANGING_COLUMNS and (word, action[:1]) != ("AS", ["IDENTITY"])
        if changes:
            return True
    return False


def kind_of(step: Step) -> str:
    first = next((token.word for token in step if token.word != "("), "")
    outer = [word for _, word in outermost(step)]
    if first in ("WITH", "FROM"):
        verbs = ("INSERT", "UPDATE", "DELETE", "MERGE", *("SELECT",) * (first == "WITH"))
        first = next((word for word in outer if word in verbs), "SELECT")
    kind = _KINDS.get(first, "other")
    if kind == "select" and "INTO" in outer:
        return "copy" if "OUTFILE" in outer else "create"
    if kind == "create":
        created = next((word for word in outer if word in ("TABLE", "VIEW", "AS")), "")
        return "view" if created == "VIEW" else kind
    return kind


def main_kind(kinds: Iterable[str]) -> str:
    """Give the kind of the last statement among those that do the most."""
    return max(reversed([*kinds]), key=lambda kind: _WEIGHTS.get(kind, 4), default="other")
