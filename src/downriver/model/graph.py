"""The records that the lineage graph is made of."""

from enum import StrEnum
from typing import Literal

import msgspec

from downriver.model.lineage import Column

Direction = Literal["upstream", "downstream"]
Columns = tuple[Column, ...]
decode_columns = msgspec.json.Decoder(Columns).decode


class Access(StrEnum):
    READ = "read"
    WRITE = "write"
    DROP = "drop"
    MENTION = "mention"
    """No sign that it exists, or that it does not: a description, or a drop of one shard."""


class Fact(StrEnum):
    """Something said of a job or dataset, where the latest statement wins."""

    OWNERS = "owners"
    DESCRIPTION = "description"
    TYPE = "type"
    PARENT = "parent"
    ROWS = "rows"
    COLUMN_METRICS = "column_metrics"
    ASSERTIONS = "assertions"
    SURVEY = "survey"
