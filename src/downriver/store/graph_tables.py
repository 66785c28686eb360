"""The tables of the lineage graph."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import BigInteger, Boolean, Column, Index, LargeBinary, literal_column

from downriver.store.derived import derived_table, key, link, partial_index, required
from downriver.store.queries import Moment, Text


def _spelling() -> list[Column[Any]]:
    """`leaf` is the name's last part, for finding it by suffix."""
    return [required("namespace"), required("name"), link("leaf"), required("lowered")]


def listing_key(table: sa.Table) -> sa.ColumnElement[str]:
    """The start of the name, since PostgreSQL cannot index a long text."""
    return sa.func.substr(table.c.lowered, literal_column("1"), literal_column("300"))


# Signatures whose SQL is yet to be resolved again, since a schema that it uses has changed.
stale_signatures = derived_table("stale_signatures", key("signature_id"))

# Every spelling of a dataset's name. One that is not `pinned` goes when nothing uses it.
names = derived_table("names", key(), link("dataset_id"), *_spelling(), required("pinned", Boolean))

# One row for each identity. Rows that symlinks join share a `node_id`, which is one of theirs.
datasets = derived_table(
    "datasets", key(), link("node_id"), *_spelling(), link("schema_id", nullable=True)
)

symlinks = derived_table(
    "symlinks",
    key("source_name_id"),
    key("target_name_id"),
    link("source_id"),
    link("target_id"),
    Column("names_a_table", Boolean, primary_key=True),
)

jobs = derived_table("jobs", key(), *_spelling())

for _listed in (datasets, jobs):
    Index(f"ix_{_listed.name}_listing", listing_key(_listed), _listed.c.id)

# The latest statement of something about a job or dataset. `tiebreak` orders equal times.
facts = derived_table(
    "facts",
    key("owner_id"),
    key("key"),
    required("time", Moment),
    required("tiebreak", BigInteger),
    required("value"),
)
IS_PARENT = facts.c.key == literal_column("'parent'")
partial_index(facts.c.value, "parent", IS_PARENT)

schemas = derived_table("schemas", key(), required("columns"))

# The index that `graph_search` keeps.
search_suffixes = derived_table(
    "search_suffixes", key("suffix"), key("word"), sqlite_with_rowid=False
)
search_entries = derived_table(
    "search_entries",
    key("word"),
    key("kind"),
    Column("length", BigInteger, primary_key=True, autoincrement=False),
    key(),
    required("lowered"),
    sqlite_with_rowid=False,
)
schema_columns = derived_table(
    "schema_columns", key("lowered"), key("schema_id"), sqlite_with_rowid=False
)

# What a run read and wrote, and how. All the runs that did the same share one signature.
# Where they are all duplicates of another job's runs, its edges are credited to that job.
signatures = derived_table(
    "signatures",
    key(),
    link("job_id", nullable=True),
    required("declared", Boolean),
    required("has_sql", Boolean),
    required("priority"),
    link("reading", nullable=True),
    required("body", LargeBinary),
    required("first_seen", Moment),
    required("last_seen", Moment),
    required("sightings", BigInteger),
    Column("credited_job_id", Text),
)
CREDITED_JOB = sa.func.coalesce(signatures.c.credited_job_id, signatures.c.job_id)
Index("ix_derived_signatures_credited", CREDITED_JOB)

accesses = derived_table(
    "accesses",
    link("signature_id"),
    link("name_id"),
    required("dataset_id"),
    required("access"),
    Column("schema_id", Text),
    required("schema_is_stated", Boolean),
    Index("ix_derived_accesses_dataset", "dataset_id", "access"),
)

edges = derived_table(
    "edges",
    link("signature_id"),
    link("source_id"),
    link("target_id"),
    required("evidence"),
    required("columns_known", Boolean),
    required("columns", LargeBinary),
)
IS_INFERRED = edges.c.evidence == literal_column("'inferred'")
partial_index(edges.c.signature_id, "inferred", IS_INFERRED)

# The datasets that a search path may mean. The signature is resolved again if one gains a schema.
sought = derived_table("sought", link("signature_id"), link("dataset_id"))

# Edges from every source to every target of a bundle, whose id derives from those ends.
bundles = derived_table("bundles", link("signature_id"), link("bundle_id"), required("evidence"))
bundle_ends = derived_table(
    "bundle_ends",
    key("bundle_id"),
    Column("is_source", Boolean, primary_key=True),
    Column("dataset_id", Text, primary_key=True, index=True),
)

# A signature's gaps, found by its job's id or by the leaf of a name that they bear on.
gaps = derived_table("gaps", key("signature_id"), required("body", LargeBinary))
gap_keys = derived_table("gap_keys", link("signature_id"), link("key"))
