"""An error keeps its explanation, and loses the values that it quotes."""

import re

import pytest

from downriver.redaction import UNKEYED, Hasher, redact_error
from tests.fuzz.damage import damaged_text, rounds

HASHER = Hasher(b"a key for tests")
# What is between « and » is hashed.
ERRORS = """\
ValueError: could not convert string to float: '«Ada Lovelace»'
ValueError: invalid literal for int() with base 10: '«ada»'
KeyError: 'amount'
KeyError: '«Ada»'
KeyError: «48213977»
KeyError: "['amount', 'fee'] not in index"
AttributeError: 'NoneType' object has no attribute 'strip'
TypeError: unsupported operand type(s) for +: 'int' and 'str'
ModuleNotFoundError: No module named 'pyarrow.lib'
FileNotFoundError: [Errno 2] No such file or directory: '/data/in/orders_2026-01-31.csv'
OperationalError: (1054, "Unknown column 'amout' in 'field list'")
DataError: (1366, "Incorrect integer value: '«Ada O'Neil»' for column `shop`.`t`.`n` at row 1")
invalid input syntax for type integer: "«ada»"⏎CONTEXT:  COPY t, line 3, column n: "«ada»"
relation "public.Orders" does not exist⏎LINE 1: select 1 where name = '«ada»' and ssn = «123456789»
Binder Error: Referenced column "amout" not found in FROM clause!⏎Candidate bindings: "amount", "id"
Constraint Error: Duplicate key "«id: 48213, name: ada»" violates primary key constraint.
[CAST_INVALID_INPUT] The value '«Ada»' of the type "STRING" cannot be cast to "INT". SQLSTATE: 22018
Malformed records are detected in record parsing: [«7,ada,null»].
100038 (22018): Numeric value '«ada»' is not recognized
002003 (42S02): SQL compilation error:⏎Object 'DB.PUBLIC.ORDERS' does not exist or not authorized.
Bad int64 value: «ada»
ORA-00001: unique constraint (SHOP.PK_ORDERS) violated
Cannot insert duplicate key in object 'dbo.t'. The duplicate key value is («ada»).
bad customer «Ada» «Lovelace» born «1985-03-04», card «4111 1111 1111 1111», user «alovelace»
bad row Row(id=«48213», name='«ada»', city=«leeds», amount=«1234.56»)
AssertionError: bad rows:⏎«0   7  ada  leeds»⏎«1   8  bob smith  york»
expected 100000 rows, got 99871
connection to server at "db.internal" (10.0.0.5), port 5432 failed: Connection refused
404 Client Error: Not Found for url: https://api.example.com/v1/users/«48213977»/orders?«name=ada»
  File "/app/etl.py", line 12, in <module>⏎    main(a, b)⏎\tat org.apache.Foo$.bar(Foo.scala:123)
ValueError: operands could not be broadcast together with shapes (3,4) (2,)
ComputeError: could not parse `«ada»` as dtype `i64` at column 'n' (column number 2)
Not found: Table proj-1:ds.orders was not found in location US
KeyError: 'Net Revenue'
column "«Lovelace»" does not exist
No such file or directory: 'statements/«Ada_Lovelace.pdf»'
bad row {'birth_date': datetime.date(«1985, 3, 4»), 'address': '«1 Long Loop»', 'user_id': «42»}
Usecols do not match columns, columns expected but not found: ['loyalty_tier']
[FAILED_READ_FILE] SQLSTATE: KD001; timed out after 0.9999317119999 seconds
ValueError: cut short at '«ada lovel»
RuntimeError: The ledger is out of balance; can't post 2026-01-31 at 02:00"""


@pytest.mark.parametrize("case", ERRORS.splitlines())
def test_only_the_values_are_hashed(case):
    case = case.replace("⏎", "\n")
    message = re.sub("[«»]", "", case)
    redacted = redact_error(message, HASHER)

    assert redacted == re.sub("«(.*?)»", lambda value: HASHER.text(value[1]), case)
    assert redact_error(redacted, HASHER) == redacted
    assert redact_error(redact_error(message, UNKEYED), HASHER) == redacted


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("['/bin/load', '--password', 'abc', '--to=abc']", "load --password *** --to=***"),
        ("('load', '-pabc', '-v', PosixPath('abc'))", "load -p*** -v ***"),
        ('PGPASSWORD=abc psql -c "abc"', "*** -c ***"),
    ],
)
def test_a_failed_command_keeps_only_its_program_and_flags(command, expected):
    message = "Command '{}' returned non-zero exit status 1."
    assert redact_error(message.format(command), HASHER) == message.format(expected)


def test_a_statement_goes_and_the_cause_after_it_stays():
    start, cause = "Execution failed on sql", "duplicate key\nDETAIL:  Key (customer_id)="
    message = f"{start} 'INSERT INTO t (a) VALUES ('Ada')': {cause}(7) already exists."
    assert redact_error(message, HASHER) == f"{start} '***': {cause}*** already exists."


@rounds(100)
def test_redacting_again_changes_nothing(chance):
    message = re.sub("[«»]", "", " ".join(chance.sample(ERRORS.splitlines(), 2)))
    redacted = redact_error(damaged_text(chance, message), HASHER)
    assert redact_error(redacted, HASHER) == redacted


@pytest.mark.parametrize("unit", ["'a ", "(a,", "a.", "a  b ", '"', "1 ", "Command '", "a@", "\\'"])
def test_long_text_made_to_send_a_pattern_back_and_forth_still_ends(unit):
    assert "Lovelace" not in redact_error(f"{unit * 10_000}\nAda Lovelace", HASHER)
