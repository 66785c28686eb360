"""Draw small DuckDB pipelines and edits of them, and really run them."""

import copy
import random
import re
from contextlib import suppress
from dataclasses import dataclass, field

import duckdb

NAMES = ["id", "a", "b", "c", "d", "e", "f"]
KNOWN = "CREATE TABLE known (id INT, a INT, b INT); INSERT INTO known VALUES {}"
# The pipeline does not show this table's columns.
OUTSIDE = "CREATE TABLE outside AS SELECT * FROM (VALUES {}) AS v (id, c, d)"
VALUES = [
    *["{x}"] * 6,
    "{x} + {y}",
    "{x} * 2",
    "coalesce({x}, 0)",
    "CASE WHEN {x} > 1 THEN {y} END",
    "sum({x}) OVER (PARTITION BY {y})",
    "(SELECT max(z.id) FROM {table} AS z WHERE z.id < {x})",
    "(SELECT count(*) FROM {table})",
]
CONDITIONS = [
    "{x} > 1",
    "{x} <= {y}",
    "{x} IN (1, 2)",
    "{x} BETWEEN 1 AND 3",
    "NOT ({x} = 2 OR {y} < 1)",
    "{x} IS NOT NULL",
    "{x} IN (SELECT id FROM {table})",
    "NOT EXISTS (SELECT 1 FROM {table} AS z WHERE z.id = {x})",
]
AGGREGATES = ["sum({x})", "count(*)", "count({x})", "max({x})", "list({x} ORDER BY {x})[1]"]
FORMS = [
    *["CREATE TABLE {name} AS {query}"] * 3,
    "CREATE VIEW {name} AS {query}",
    "CREATE TABLE {name} AS WITH w AS ({query}) SELECT * FROM w",
    "CREATE TABLE {name} AS SELECT DISTINCT * FROM ({query})",
    "CREATE TABLE {name} AS {query} ORDER BY ALL LIMIT 3",
    "CREATE TABLE {name} AS {query} UNION ALL SELECT {zeros}",
    "CREATE TABLE {name} AS SELECT {named_zeros} UNION ALL {query}",
    "CREATE TABLE {name} AS SELECT count(DISTINCT q) AS id FROM ({query}) AS q",
    "CREATE TABLE {name} ({declared}); INSERT INTO {name} {query}",
    "CREATE TABLE {name} AS {query}; DELETE FROM {name} WHERE {first} IN (SELECT a FROM known)",
    "CREATE TABLE {name} AS {query}; UPDATE {name} SET {first} = k.b FROM "
    "(SELECT max(b) AS b FROM known) AS k WHERE {first} > 2",
]
# Some keep the result and some only look as if they did.
REWORDINGS = [
    (r"([\w.]+) > 1", r"1 < \1"),
    (r"([\w.]+) > 1", r"NOT \1 <= 1"),
    (r"([\w.]+) > 1", r"1 > \1"),
    (r"([\w.]+) > 1", r"\1 >= 1"),
    (r"([\w.]+) <= ([\w.]+)", r"NOT \2 < \1"),
    (r"([\w.]+) <= ([\w.]+)", r"NOT \1 < \2"),
    (r"([\w.]+) IN \(1, 2\)", r"(\1 = 2 OR \1 = 1)"),
    (r"([\w.]+) IN \(1, 2\)", r"NOT (\1 <> 2 OR \1 <> 1)"),
    (r"([\w.]+) BETWEEN 1 AND 3", r"\1 <= 3 AND \1 >= 1"),
    (r"NOT \(([\w.]+) = 2 OR ([\w.]+) < 1\)", r"\1 != 2 AND \2 >= 1"),
    (r"NOT \(([\w.]+) = 2 OR ([\w.]+) < 1\)", r"\1 != 2 OR \2 >= 1"),
    (r"([\w.]+) \+ ([\w.]+)", r"\2 + \1"),
    (r"([\w.]+) \* 2", r"2 * CAST(\1 AS INT)"),
    (r"CASE WHEN (.*?) THEN ([\w.]+) END", r"if(\1, \2, NULL)"),
    (r"count\(\*\)", "count(1)"),
    (r"ON l\.(\w+) = r\.\1", r"USING (\1)"),
    (r"LEFT JOIN", "JOIN"),
    (r"UNION ALL", "UNION"),
    (r"CREATE VIEW", "CREATE TABLE"),
    (r"\)", ""),
    (r" FROM", ", FROM"),
    (r"\S+ \S+\Z", ""),
]
MIGRATIONS = [
    "DROP TABLE {table}",
    "ALTER TABLE {table} DROP COLUMN {column}",
    "ALTER TABLE {table} RENAME COLUMN {column} TO g",
    "ALTER TABLE {table} ADD COLUMN {new} INT",
    "ALTER TABLE {table} ALTER COLUMN {column} TYPE VARCHAR",
    "ALTER TABLE {table} RENAME TO other",
    "DELETE FROM {table} WHERE {column} > 1",
    "TRUNCATE {table}",
]


@dataclass
class Model:
    source: str
    inputs: list[str]
    """The columns in scope, as it writes them."""
    outputs: list[str] = field(default_factory=list)
    where: str = ""
    is_grouped: bool = False
    form: str = FORMS[0]

    @property
    def query(self):
        rest = f" WHERE {self.where}" * bool(self.where) + " GROUP BY ALL" * self.is_grouped
        return f"SELECT {', '.join(self.outputs)} FROM {self.source}{rest}"

    def sql(self, name):
        return self.form.replace("{name}", name).replace("{query}", self.query)


class Pipeline:
    def __init__(self, seed, size=6):
        self.random = random.Random(seed)
        self.outside = OUTSIDE.format(self._rows())
        self.files = {"known": KNOWN.format(self._rows())}
        self.models = {}
        self.columns = {"known": ["id", "a", "b"], "outside": ["id", "c", "d"]}
        with duckdb.connect(config={"threads": 1}) as database:
            database.execute(f"{self.outside}; {self.files['known']}")
            while len(self.models) < size:
                self._try_a_model(f"t{len(self.models)}", database)

    def edited(self):
        """Give the files after one or two edits. A migration is named after its table."""
        files = dict(self.files)
        for _ in range(self.random.choice([1, 1, 2])):
            name = self.random.choice(list(self.models)[:-1])
            edit = self.random.choice(
                [self._remodel] * 4 + [self._reword] * 2 + [self._migrate] * 2
            )
            files |= edit(name)
        return {name: sql for name, sql in files.items() if sql}

    def run(self, files):
        """Give each table's columns and rows, or None if it fails."""
        found = {}
        with duckdb.connect(config={"threads": 1}) as database:
            database.execute(self.outside)
            for table in ["outside", "known", *self.models]:
                own = [files[name] for name in (table, f"{table}_migration") if name in files]
                try:
                    database.execute(";".join(own))
                    found[table] = _contents(database, table)
                except duckdb.Error:
                    found[table] = None
                    _remove(database, table)
        return found

    def _rows(self):
        values = ["NULL", "0", "1", "1", "2", "3", "4"]
        rows = (f"({n % 6}, {', '.join(self.random.choices(values, k=2))})" for n in range(9))
        return ", ".join(rows)

    def _draw(self, templates, model):
        x, y = self.random.choices(model.inputs, k=2)
        tables = [t for t, columns in self.columns.items() if "id" in columns and t < "t1"]
        return self.random.choice(templates).format(x=x, y=y, table=self.random.choice(tables))

    def _value(self, model):
        return self._draw(AGGREGATES if model.is_grouped else VALUES, model)

    def _try_a_model(self, name, database):
        draw = self.random
        left, right = draw.choices(list(self.columns), range(1, len(self.columns) + 1), k=2)
        model = Model(f"{left} AS l", [f"l.{c}" for c in self.columns[left]])
        if draw.random() < 0.45:
            on = f"l.{draw.choice(self.columns[left][:2])} = r.{self.columns[right][0]}"
            join = draw.choice(["JOIN", "LEFT JOIN", "LEFT JOIN", "FULL JOIN"])
            model.source += f" {join} {right} AS r ON {on}"
            model.inputs += [f"r.{column}" for column in self.columns[right]]
        model.inputs = [c[2:] if draw.random() < 0.3 else c for c in model.inputs]
        model.is_grouped = draw.random() < 0.25
        names = ["id", *draw.sample(NAMES[1:], 2)]
        model.outputs = [f"{draw.choice(model.inputs)} AS id"]
        model.outputs += [f"{self._value(model)} AS {column}" for column in names[1:]]
        if not model.is_grouped and draw.random() < 0.4:
            model.outputs = draw.choice([["l.*"], ["l.*", f"{self._value(model)} AS f"], ["*"]])
        model.where = self._draw(CONDITIONS, model) if draw.random() < 0.5 else ""
        try:
            names = [column[0] for column in database.execute(model.query).description]
            model.form = draw.choice(FORMS).format(
                name="{name}",
                query="{query}",
                first=names[0],
                zeros=", ".join("0" for _ in names),
                named_zeros=", ".join(f"0 AS {column}" for column in names),
                declared=", ".join(f"{column} INT" for column in names),
            )
            if len(set(names)) == len(names):
                database.execute(model.sql(name))
                self.columns[name] = database.table(name).columns
                self.models[name], self.files[name] = model, model.sql(name)
        except duckdb.Error:
            _remove(database, name)

    def _remodel(self, name):
        draw, model = self.random, copy.deepcopy(self.models[name])
        outputs, new = model.outputs, draw.choice(NAMES)
        at = draw.randrange(len(outputs))
        value, _, alias = outputs[at].rpartition(" AS ")
        match draw.choice(["add", "drop", "rename", "move", "value", "cast", "filter", "remove"]):
            case "drop" if alias and len(outputs) > 1:
                del outputs[at]
            case "drop":
                outputs[at] += f" EXCLUDE ({draw.choice(self.columns[name])})"
            case "rename" if value:
                outputs[at] = f"{value} AS g"
            case "move":
                outputs.reverse()
            case "value" if value:
                outputs[at] = f"{self._value(model)} AS {alias}"
            case "cast" if value:
                outputs[at] = f"CAST({value} AS {draw.choice(['VARCHAR', 'DOUBLE'])}) AS {alias}"
            case "filter":
                model.where = self._draw(CONDITIONS, model)
            case "remove" if draw.random() < 0.3:
                return {name: None}
            case _:
                new = "g" if new in self.columns[name] else new
                outputs.insert(draw.choice([0, len(outputs)]), f"{self._value(model)} AS {new}")
        return {name: model.sql(name)}

    def _reword(self, name):
        sql = self.files[name]
        old, new = self.random.choice([pair for pair in REWORDINGS if re.search(pair[0], sql)])
        return {name: re.sub(old, new, sql, count=1)}

    def _migrate(self, name):
        table = self.random.choice([name, name, "known", "outside"])
        if "VIEW" in self.files.get(table, ""):
            return {}
        column = self.random.choice(self.columns[table])
        new = self.random.choice(
            [name for name in [*NAMES, "g"] if name not in self.columns[table]]
        )
        sql = self.random.choice(MIGRATIONS).format(table=table, column=column, new=new)
        return {f"{table}_migration": sql}


def _remove(database, table):
    for kind in ("TABLE", "VIEW"):
        with suppress(duckdb.CatalogException):
            database.execute(f"DROP {kind} {table}")


def _contents(database, table):
    exists = "SELECT 1 FROM information_schema.tables WHERE table_name = ?"
    if not database.execute(exists, [table]).fetchall():
        return "gone"
    rows = database.execute(f"FROM {table} ORDER BY ALL")
    return [(column[0], str(column[1])) for column in rows.description], rows.fetchall()
