"""Small equivalents of dbt's cross-database macros, such as `dbt.date_trunc`."""

from functools import partial
from typing import Any

# Each macro's parameters, and its usual SQL.
CROSS_DATABASE = {
    "any_value expression": "any_value({0})",
    "array_append array new_element": "array_append({0}, {1})",
    "array_concat array_1 array_2": "array_cat({0}, {1})",
    "bool_or expression": "bool_or({0})",
    "cast field type": "cast({0} as {1})",
    "cast_bool_to_text field": "cast({0} as {text})",
    "current_timestamp": "current_timestamp",
    "current_timestamp_backcompat": "cast(current_timestamp as timestamp)",
    "current_timestamp_in_utc_backcompat": "cast(current_timestamp as timestamp)",
    "date year month day": "cast('{0}-{1:0>2}-{2:0>2}' as date)",
    "date_trunc datepart date": "date_trunc('{0}', {1})",
    "dateadd datepart interval from_date_or_timestamp": "dateadd({0}, {1}, {2})",
    "datediff first_date second_date datepart": "datediff({2}, {0}, {1})",
    "equals expr1 expr2": "(({0}) is not distinct from ({1}))",
    "except": "except",
    "hash field": "md5(cast({0} as {text}))",
    "intersect": "intersect",
    "length expression": "length({0})",
    "position substring_text string_text": "position({0} in {1})",
    "replace field old_chars new_chars": "replace({0}, {1}, {2})",
    "right string_text length_expression": "right({0}, {1})",
    "safe_cast field type": "cast({0} as {1})",
    "split_part string_text delimiter_text part_number": "split_part({0}, {1}, {2})",
    "string_literal value": "'{0}'",
    "type_bigint": "bigint",
    "type_boolean": "boolean",
    "type_float": "float",
    "type_int": "integer",
    "type_numeric": "numeric(28,6)",
    "type_string": "{text}",
    "type_timestamp": "timestamp",
}
IN_DIALECT = {
    "bigquery": {
        "array_concat": "array_concat({0}, {1})",
        "bool_or": "logical_or({0})",
        "date_trunc": "timestamp_trunc(cast({1} as timestamp), {0})",
        "dateadd": "datetime_add(cast({2} as datetime), interval {1} {0})",
        "datediff": "datetime_diff(cast({1} as datetime), cast({0} as datetime), {2})",
        "except": "except distinct",
        "hash": "to_hex(md5(cast({0} as string)))",
        "intersect": "intersect distinct",
        "position": "strpos({1}, {0})",
        "safe_cast": "safe_cast({0} as {1})",
        "split_part": "split({0}, {1})[safe_ordinal({2})]",
        "type_float": "float64",
        "type_numeric": "numeric",
    },
    "duckdb": {
        "dateadd": "({2} + cast({1} as bigint) * interval 1 {0})",
        "datediff": "date_diff('{2}', cast({0} as timestamp), cast({1} as timestamp))",
        "split_part": "string_split({0}, {1})[{2}]",
    },
    "postgres": {
        "any_value": "min({0})",
        "dateadd": "({2} + ({1}) * interval '1 {0}')",
        # It stands for a long expression, which has the same columns and the same type.
        "datediff": (
            "cast(date_part('{2}', age(cast({1} as timestamp), cast({0} as timestamp))) as integer)"
        ),
    },
    "snowflake": {"bool_or": "boolor_agg({0})", "safe_cast": "try_cast({0} as {1})"},
    "trino": {"dateadd": "date_add('{0}', {1}, {2})", "datediff": "date_diff('{2}', {0}, {1})"},
}
IN_DIALECT["athena"] = IN_DIALECT["trino"]
TEXT_TYPES = dict.fromkeys(("bigquery", "databricks", "spark"), "string")
TEXT_TYPES |= dict.fromkeys(("athena", "trino"), "varchar")


def cross_database_macros(dialect: str | None) -> dict[str, Any]:
    """Give each macro by its name. Its SQL has the columns and the type that dbt's would."""

    def fill_in(name: str, parameters: list[str], sql: str, /, *args: Any, **kwargs: Any) -> str:
        values = map(str, (*args, *(kwargs[one] for one in parameters[len(args) :])))
        sql = IN_DIALECT.get(dialect or "", {}).get(name, sql)
        return sql.format(*values, text=TEXT_TYPES.get(dialect or "", "text"))

    def last_day(date: Any, datepart: str) -> str:
        following = macros["dateadd"](datepart, 1, macros["date_trunc"](datepart, date))
        return f"cast({macros['dateadd']('day', -1, following)} as date)"

    def listagg(
        measure: Any,
        delimiter_text: Any = "','",
        order_by_clause: Any = None,
        limit_num: Any = None,
    ) -> str:
        order = order_by_clause or ""
        if dialect in ("bigquery", "duckdb", "postgres"):
            whole = f"string_agg({measure}, {delimiter_text} {order})"
        else:
            whole = f"listagg({measure}, {delimiter_text})" + (order and f" within group ({order})")
        if not limit_num:
            return whole
        items = f"(array_agg({measure} {order}))[1:{limit_num}]"
        return f"array_to_string({items}, {delimiter_text})"

    macros: dict[str, Any] = {
        "concat": lambda fields: " || ".join(map(str, fields)),
        "escape_single_quotes": lambda expression: str(expression).replace("'", "''"),
        "last_day": last_day,
        "listagg": listagg,
    }
    for signature, usual in CROSS_DATABASE.items():
        called, *names = signature.split()
        macros[called] = partial(fill_in, called, names, usual)
    return macros
