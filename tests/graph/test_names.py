import pytest

import downriver
from downriver.model.errors import AmbiguousNameError, UnknownNameError
from downriver.model.names import Name, identify
from tests.support.events import dataset, dataset_event, day, event, lifecycle, schema, symlink
from tests.support.graphs import edges

ODD_NAMES = [
    "a:b",
    "a/b/c",
    "two\nlines",
    "100%_sure",
    'it\'s "so"',
    "[b]<i>x",
    "日本.表",
    "a.",
    " ",
]


def test_an_alias_that_arrives_last_merges_both_datasets(either_catalog):
    path, table = dataset("/wh/t", "file"), dataset("shop.t", "hive://metastore")
    either_catalog.ingest(event("write", ["a"], [path]), event("read", [table], ["b"]))
    old_id = either_catalog.dataset("/wh/t").dataset.id
    assert edges(either_catalog.lineage("a")) == {("a", "/wh/t")}

    either_catalog.ingest(dataset_event(dataset("/wh/t", "file", symlinks=symlink("shop.t"))))
    assert edges(either_catalog.lineage("a")) == {("a", "shop.t"), ("shop.t", "b")}
    merged = either_catalog.dataset(old_id).dataset
    assert (merged.name, merged.kind, merged.aliases) == (
        "shop.t",
        "table",
        (Name("file", "/wh/t"),),
    )


def test_aliases_join_through_each_other(catalog):
    for path, table in [("/one", "x"), ("/two", "y"), ("/one", "y")]:
        catalog.ingest(dataset_event(dataset(path, "file", symlinks=symlink(table))))
    (only,) = catalog.lineage().datasets
    assert {alias.name for alias in only.aliases} == {"/one", "/two", "y"}


@pytest.mark.parametrize("name", ODD_NAMES)
def test_any_name_can_be_found_and_listed(either_catalog, name):
    either_catalog.ingest(event(f"job {name}", [dataset(name, f"ns:{name}")], ["target"]))
    assert edges(either_catalog.lineage(name, namespace=f"ns:{name}")) == {(name, "target")}
    assert either_catalog.profile(f"job {name}").runs == 1
    assert name.isspace() or name in [match.name for match in either_catalog.search(name)]


def test_a_name_and_its_namespace_cannot_run_together(catalog):
    catalog.ingest(event("load", [dataset("b:c", "a")], [dataset("c", "a:b")]))
    assert len(catalog.lineage().datasets) == 2


def test_what_a_database_cannot_store_is_replaced(either_catalog):
    either_catalog.ingest(event("load", ["nul\0here"], ["half\ud83d"]))
    assert edges(either_catalog.lineage()) == {("nul\ufffdhere", "half\ufffd")}


def test_suffixes_ties_and_near_names(catalog):
    catalog.ingest(
        event("a", ["prod.sales.orders"], ["prod.mart.orders"]),
        event("b", [dataset("prod.mart.orders", "replica")], ["prod.mart.customers"]),
    )
    assert catalog.dataset("SALES.Orders").dataset.name == "prod.sales.orders"
    assert catalog.dataset("mart.orders", namespace="replica").dataset.namespace == "replica"
    with pytest.raises(AmbiguousNameError, match=r"'prod\.mart\.orders' in 'replica'"):
        catalog.lineage("mart.orders")
    with pytest.raises(UnknownNameError, match=r"Did you mean 'prod\.mart\.customers'"):
        catalog.lineage("custmers")
    with pytest.raises(UnknownNameError):
        catalog.lineage("les.orders")
    assert catalog.status().possible_duplicates == (
        (Name("db", "prod.mart.orders"), Name("replica", "prod.mart.orders")),
    )


def test_search_finds_datasets_jobs_and_columns(either_catalog):
    orders = dataset("shop.orders", schema=schema("order_id", "total"))
    either_catalog.ingest(event("load_orders", ["shop.orders_raw"], [orders]))
    assert [(m.kind, m.name, m.column) for m in either_catalog.search("ORDER")] == [
        ("table", "shop.orders", None),
        ("table", "shop.orders_raw", None),
        ("job", "load_orders", None),
        ("column", "shop.orders", "order_id"),
    ]
    assert [match.name for match in either_catalog.search("raw shop")] == ["shop.orders_raw"]
    assert not either_catalog.search("%")


@pytest.mark.parametrize(
    ("namespace", "name", "same_namespace", "same_name"),
    [
        ("postgresql://DB", "d.s.t", "postgres://db:5432", "d.s.t"),
        ("snowflake://acme", "D.S.T", "snowflake://acme", "d.s.t"),
        ("s3a://lake/", "/raw/t/", "s3://lake", "raw/t"),
        ("s3://lake", "raw/t/dt=2026-01-05/h=3/part-0.parquet", "s3://lake", "raw/t"),
        ("s3://lake", "raw/t/part-00012-abc.parquet", "s3://lake", "raw/t"),
        ("s3://lake", "raw/dt=2026-01-05/orders.csv", "s3://lake", "raw/orders.csv"),
        ("s3://lake", "raw/layer=gold/kpi/country=FR", "s3://lake", "raw/layer=gold/kpi"),
        ("s3://lake", "raw/table=orders/dt=1/000001_0", "s3://lake", "raw/table=orders"),
        ("s3://lake", "raw/2026/01/05/t.csv", "s3://lake", "raw/*/t.csv"),
        ("file", "/in/t_2026-01-05.csv", "file", "/in/t_*.csv"),
        ("snowflake://acme", "@STG/2026/01/05/", "snowflake://acme", "@stg/*"),
        ("bigquery", "p.d.events_20260105", "bigquery", "p.d.events_*"),
        ("bigquery", "p.d.events$20260105", "bigquery", "p.d.events"),
        ("db", "s.t__dbt_tmp", "db", "s.t"),
        ("db", "s.t_tmp_3fa85f64", "db", "s.t_tmp_*"),
    ],
)
def test_spellings_of_one_dataset(namespace, name, same_namespace, same_name):
    assert identify(Name(namespace, name)).name == Name(same_namespace, same_name)


@pytest.mark.parametrize(
    "name", ["d.s.Orders", "s.sales_2026", "s.item_20261399", "s.tmp_3fa85f64", "s.a_temp_facade"]
)
def test_names_that_only_look_foldable_are_kept(name):
    assert identify(Name("postgres://db:5432", name)).name.name == name


def test_shards_fold_and_dropping_one_leaves_the_rest(catalog):
    shards = ["events_20260101", "events_20260102"]
    catalog.ingest(event("sum", [shard], ["totals"], day(n)) for n, shard in enumerate(shards))
    expired = dataset(shards[0], lifecycleStateChange=lifecycle("DROP"))
    catalog.ingest(event("expire", [], [expired], day(9)))
    assert edges(catalog.lineage(shards[1])) == {("events_*", "totals")}
    assert [alias.name for alias in catalog.dataset("events_*").dataset.aliases] == shards


def test_the_namespaces_setting_joins_what_is_already_stored(catalog, store_at, tmp_path):
    catalog.ingest(
        event("x", ["a"], [dataset("t", "one")]), event("y", [dataset("t", "two")], ["b"])
    )
    (tmp_path / "downriver.toml").write_text('[namespaces]\none = "two"\n')
    with downriver.open(store_at) as configured:
        assert edges(configured.lineage("a")) == {("a", "t"), ("t", "b")}
    assert catalog.dataset("t").dataset.aliases == (Name("one", "t"),)
