import re

import pytest

import downriver
from downriver.agent import calls
from downriver.redaction import is_secret_name, redact_text, without_login
from downriver.store.scrubbing import Scrubber
from tests.sources.dbt import artifacts as dbt
from tests.support.events import column_lineage, dataset, day, event, schema, symlink, used
from tests.support.graphs import stored_bytes

SECRET = "hunter2SECRET"
TEXTS = [
    "could not connect to postgresql://etl:{}@db:5432/shop",
    "mysql://etl:p@ss/{}@db/shop",
    "https://ghp_0123456789abcdefghij{}@example.com/repo.git",
    "jdbc:sqlserver://db;user=etl;password={};encrypt=true",
    "jdbc:oracle:thin:etl/{}@db:1521/shop",
    "Driver=x;Pwd={{a;{}}};",
    "host=db password='two words {}' dbname=shop",
    "https://store.example.com/x.csv?sv=1&sig={}&se=2",
    "AccountName=a;AccountKey={}==;",
    "export AWS_SECRET_ACCESS_KEY={}",
    "{{'api_key': '{}', 'retries': 3}}",
    '{{\\"token\\": \\"{}\\"}}',
    "Authorization: Bearer {}",
    "load.py --db-password {} --fast",
    "mysql -u etl -p{} shop",
    "curl -u etl:{} https://example.com",
    "conf.set('fs.s3a.secret.key', '{}')",
    "syntax error in: CREATE USER etl IDENTIFIED BY '{}'",
    "near ALTER ROLE etl PASSWORD '{}'",
    "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
    "DETAIL: Failing row contains (7, {}).",
    "postgres://etl:2024,{}@db/shop",
    "postgres://etl:12/{}@db/shop",
    "etl:{}@tcp(db:3306)/shop",
    "sqlplus -s etl/{}@shop",
    "sshpass -p {} ssh db",
    "DB_PASSWORD_PROD=a,{} ./load",
    "os.environ['PASSWORD'] = '{}'",
    "connect(password=r'{}')",
    "password: str = '{}'",
    "<password>{}</password>",
    "Cookie: theme=dark; session={}",
    "in COPY t FROM 's3://b' SECRET_ACCESS_KEY '{}'",
    "in CREATE USER etl IDENTIFIED BY {}",
    "[SQL: INSERT INTO cards (number) VALUES ('{}')]",
    "DETAIL: Key (email)=({}) already exists.",
]
QUERIES = [
    "CREATE USER etl WITH PASSWORD '{}'",
    "COPY t FROM 's3://b/k' CREDENTIALS 'aws_access_key_id=A;aws_secret_access_key={}'",
    "COPY INTO t FROM 's3://b/k' CREDENTIALS = (AWS_KEY_ID = 'A' AWS_SECRET_KEY = '{}')",
    "SELECT * FROM dblink('host=db password={}', 'select 1') AS t(x int)",
    "INSERT INTO cards (number) VALUES ('{}')",
    "UPDATE cards SET number = '{}' WHERE id = 1",
]
FACETS = [
    {"environmentVariables": {"environmentVariables": [{"name": "ANY", "value": SECRET}]}},
    {"environment-properties": {"environment-properties": {"ANY": SECRET}}},
    {"spark_properties": {"properties": {"spark.hadoop.fs.s3a.secret.key": SECRET}}},
    {"spark_properties": {"properties": {"fs.azure.account.key.acme.dfs.example.net": SECRET}}},
    {"spark_properties": {"properties": {"spark.executorEnv.ANY": SECRET}}},
    {"executionParameters": {"parameters": [{"key": "db_password", "value": SECRET}]}},
    {"debezium_config": {"configs": [f"database.password={SECRET}"]}},
    {"airflow": {"task": {"env": {"ANY": SECRET}, "args": ["--token", SECRET]}}},
    {"airflow": {"task": {"sql": f"-- load\nINSERT INTO t VALUES ('{SECRET}')"}}},
    *({"mine": {key: SECRET}} for key in ("secrets", "auth", "dbPwd", "db_pass", "ssh_key")),
    {"mine": {"headers": [["X-Api-Key", SECRET]], "tags": [{"Name": "password", "Value": SECRET}]}},
    {"mine": {"sql": [f"-- load\nINSERT INTO t VALUES ('{SECRET}')"]}},
    {"downriver_behaviour": {"parameters": {"password = ?": [SECRET], "log_in(token)": [SECRET]}}},
    {"mine": {"deep": [{"credentials": {"json": SECRET}}]}},
    {"mine": {f"postgres://etl:{SECRET}@db/shop": "as a key"}},
    {"downriver_behaviour": {"parameters": {"api_key": [SECRET]}}},
]
LEAKS = [
    *(event("j", facets={"errorMessage": {"message": text.format(SECRET)}}) for text in TEXTS),
    *(event("j", sql={"query": query.format(SECRET)}) for query in QUERIES),
    *(event("j", facets=facets) for facets in FACETS),
    event(
        "j",
        [dataset("t", schema={"fields": [{"name": "a", "description": f"password: {SECRET}"}]})],
    ),
]


@pytest.mark.parametrize("leak", LEAKS, ids=lambda leak: str((leak["run"], leak["job"]))[60:130])
def test_a_secret_is_removed_and_scrubbing_again_changes_nothing(leak):
    assert SECRET in str(leak)
    scrubbed = Scrubber().event(leak)
    assert SECRET not in str(scrubbed)
    assert Scrubber().event(scrubbed) == scrubbed


def test_a_scrubber_that_has_seen_a_secret_before_still_removes_it():
    scrubber = Scrubber()
    for leak in LEAKS * 2:
        assert scrubber.event(leak) == Scrubber().event(leak)


def test_what_is_harmless_in_one_place_is_still_removed_from_another():
    scrubber, columns = Scrubber(), {"password": SECRET}
    for name, is_kept in (("schema", True), ("settings", False)):
        sent = {"run": {"runId": "1", "facets": {name: columns}}}
        assert (SECRET in str(scrubber.event(sent))) is is_kept


@pytest.mark.parametrize(
    "start",
    [
        *("AKIA", "ASIA", "ghp_" + "a" * 20, "xoxb-", "AIza" + "a" * 19, "sk-" + "a" * 20),
        *("dapi" + "a" * 16, "eyJaaaaaaaa.aaaaaaaa.", "hooks.slack.com/services/", "Bearer "),
        *("Duplicate entry ", "[parameters: ", "mariadb -p", "jaas.config=", "credential="),
    ],
)
def test_a_secret_with_no_other_hint_beside_it_is_removed(start):
    digits = "0123456789012345"
    assert digits not in redact_text(f"saw {start}{digits}")


def test_a_tuple_is_searched_like_a_list():
    sent = {"run": {"runId": "1", "facets": {"command": {"words": ("load", "--token", SECRET)}}}}
    assert SECRET not in str(Scrubber().event(sent))


def test_no_secret_reaches_the_stores_files(catalog, tmp_path):
    assert not catalog.ingest(LEAKS).rejected
    assert SECRET.encode() not in stored_bytes(catalog, tmp_path)


def test_a_login_in_a_namespace_is_no_part_of_its_identity(catalog):
    login = f"postgres://etl:{SECRET}@db:5432"
    lineage = column_lineage(id=[{**used("a.id"), "namespace": login}])
    source = dataset("a", login, symlinks=symlink("a", login))
    catalog.ingest(event("j", [source], [dataset("b", columnLineage=lineage)]))
    assert [found.namespace for found in catalog.lineage().datasets] == ["db", "postgres://db:5432"]


def test_what_only_looks_like_a_secret_is_kept():
    users = dataset(
        "auth.password_resets",
        "abfss://container@account.dfs.example.net",
        schema=schema("password", "token"),
        columnLineage=column_lineage(token=[used("a.token")]),
        dataQualityMetrics={"columnMetrics": {"password": {"nullCount": 3}}},
        documentation={"description": "Update each night. The password column holds a hash."},
    )
    mine = {
        "passed": 3,
        "bypass": "yes",
        "max_tokens": 512,
        "partition_key": "day",
        "env": "prod",
        "link": "https://example.com:8080/users/team",
        "owner": "team@example.com",
    }
    functions = {"functions": {"hash_password": 2}}
    sent = event(
        "refresh:token:daily", [users], facets={"mine": mine, "downriver_behaviour": functions}
    )
    assert Scrubber().event(sent) == sent


@pytest.mark.parametrize(
    "text",
    [
        "Done. PASS=12 WARN=0",
        "Unexpected token: FROM at line 3",
        "Bearer securities are excluded",
        "Columns ['token', 'amount'] are missing",
        "docker run -u 1000:1000 image",
        "Could not read secret 'prod/db' from the vault",
        "GET http://api:8080/find?user=team failed",
        "Each row is identified by its key",
    ],
)
def test_ordinary_text_is_kept(text):
    assert redact_text(text) == text


def test_an_error_keeps_its_explanation():
    said = 'Key (id)=(5) is not present in table "accounts".'
    assert redact_text(said) == 'Key (id)=*** is not present in table "accounts".'


def test_names_that_differ_stay_apart():
    sent = event("price[token=ETH]", ["prices/token=ETH"])
    assert Scrubber().event(sent) == sent


@pytest.mark.parametrize("login", ["etl:12/ab@", "etl:a b@", 'etl:a"@b?@', ""])
def test_a_database_is_named_without_its_login(login):
    assert without_login(f"postgresql://{login}db/shop?password=a,b@c") == "postgresql://db/shop"


@pytest.mark.parametrize(
    "unit", ["://a:80/=", "://a:", "password={", ",a", "Key (", "INSERT INTO "]
)
def test_long_text_made_to_send_a_pattern_back_and_forth_still_ends(unit):
    assert SECRET not in redact_text(f"password=a{unit * 5_000} @ password={SECRET}")


def test_forgetting_a_value_takes_its_hash_too(catalog):
    sql = {"query": "DELETE FROM people WHERE email = 'ada@example.org'"}
    catalog.ingest(event("erase", [], ["people"], sql=sql))
    (hashed,) = re.findall(r"#\d{15}", catalog.job("erase").sql)

    assert catalog.forget(secret="ada@example.org").rewritten == 1
    assert hashed not in str(list(catalog.export()))


def test_each_store_has_a_key_of_its_own_which_a_copy_keeps(tmp_path):
    sent = event("erase", sql={"query": "DELETE FROM people WHERE name = 'Ada'"})
    with downriver.open("a.db") as first, downriver.open("b.db") as second:
        first.copy("c.db")
        with downriver.open("c.db") as copied:
            for catalog in (first, second, copied):
                catalog.ingest(sent)
            assert list(first.export()) == list(copied.export()) != list(second.export())


@pytest.mark.parametrize("name", ["password", "db_pass", "license_key", "ssh_key", "signature"])
def test_the_agent_which_can_import_nothing_knows_the_names_of_secrets_too(name):
    assert is_secret_name(name) and re.search(calls.SECRET_NAME, name)


@pytest.mark.parametrize("integration", ["DBT", "AIRFLOW"])
def test_new_sql_is_compared_with_the_very_literals_that_last_ran(catalog, integration):
    def model(name):
        return f"CREATE TABLE t AS SELECT a FROM u WHERE name = '{name}'"

    def said(name):
        return catalog.impact({"kind": "logic", "dataset": "t", "sql": model(name)}).notes[0]

    for night, name in enumerate(["Ada", "Bob"]):
        facets = {"sql": {"query": model(name)}, "jobType": {"integration": integration}}
        catalog.ingest(event("make", ["u"], ["t"], day(night), **facets))

    assert ("Bob" in catalog.job("make").sql) is (integration == "DBT")
    assert "just as it is now" in said("Bob")
    assert "any row may differ" in said("Ada")


def test_what_a_dbt_variable_fills_in_is_hashed_and_what_was_written_is_kept(catalog):
    def query(erased, day):
        return f"select x from u where a <> 'Ada' and b <> 'Bob' and c <> '{erased}' and d > {day}"

    manifest = dbt.manifest(models={"t": ["raw"]})
    manifest["macros"] = {
        "macro.desk.staff": {"macro_sql": "{% macro staff() %}'Bob'{% endmacro %}"}
    }
    source = query("{{ var('erase') }}", "{{ var('day') }}").replace("'Bob'", "{{ staff() }}")
    compiled = query("Cy Lovelace", "'2026-01-31'")
    manifest["nodes"]["model.desk.t"] |= {"raw_code": source, "compiled_code": compiled}
    catalog.ingest(dbt.target("target", manifest))

    hashed = catalog._store.hasher(None).text("Cy Lovelace")
    assert catalog.job("t").sql.endswith(query(hashed, "'2026-01-31'"))
    same = catalog.impact({"kind": "logic", "dataset": "t", "sql": compiled})
    assert "gives the same result" in same.notes[0]
