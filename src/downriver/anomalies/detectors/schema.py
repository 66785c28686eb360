from collections.abc import Iterator
from typing import NamedTuple

from downriver.anomalies.detector import Evidence, Opinion
from downriver.anomalies.detectors.novelty import opinion_on_news
from downriver.model.findings import AnomalyKind, Finding, Severity
from downriver.model.lineage import Column, with_nested
from downriver.model.wording import listed
from downriver.profiles.history import forget_oldest
from downriver.profiles.norms import Norms
from downriver.profiles.observing import MAX_OUTPUTS

MEMORY_DAYS = 35


class Alteration(NamedTuple):
    column: str
    was: Column | None
    now: Column | None

    @property
    def words(self) -> str:
        if self.was and self.now:
            return f"has {self.column} as {self.now.type} instead of {self.was.type}"
        return f"lost {self.column}" if self.was else f"gained {self.column}"


class SchemaChange:
    """A column of an input or output lost, gained or retyped. Order and letter case are ignored."""

    kind = AnomalyKind.SCHEMA

    def examine(self, run: Evidence, norms: Norms) -> Opinion | None:
        stated = run.touched.schemas
        if not stated:
            return None
        items = {f"{dataset} {schema}": dataset for dataset, schema in stated.items()}

        def describe(news: list[str]) -> Finding | None:
            return self._describe(
                run, {items[item]: norms.schemas.get(items[item]) for item in news}
            )

        opinion = opinion_on_news(run, norms, self.kind, items, describe, MEMORY_DAYS)
        norms.schemas |= stated
        forget_oldest(norms.schemas, len(stated) + MAX_OUTPUTS)
        return opinion

    def _describe(self, run: Evidence, earlier: dict[str, str | None]) -> Finding | None:
        columns, names = run.records.columns, run.records.dataset_names(earlier)
        altered = {
            dataset: found
            for dataset, schema in earlier.items()
            if schema
            if (found := list(_compare(columns(schema), columns(run.touched.schemas[dataset]))))
        }
        if not altered:
            return None
        clauses = [f"{names[key]} {listed([a.words for a in altered[key]])}" for key in altered]
        every = [alteration for found in altered.values() for alteration in found]
        lines = [
            f"{sign}{alteration.column} {column.type or ''}".rstrip()
            for alteration in every
            for sign, column in (("-", alteration.was), ("+", alteration.now))
            if column
        ]
        return Finding(
            self.kind,
            f"The schema changed: {'; '.join(sorted(clauses)[:3])}.",
            Severity.HIGH if any(alteration.was for alteration in every) else Severity.LOW,
            dataset=names[min(altered)] if len(altered) == 1 else None,
            columns=tuple(dict.fromkeys(alteration.column for alteration in every)),
            diff="\n".join(lines),
        )


def _compare(before: tuple[Column, ...], after: tuple[Column, ...]) -> Iterator[Alteration]:
    old, new = ({c.name.lower(): c for c in with_nested(side)} for side in (before, after))
    for key, column in (old | new).items():
        was, now = old.get(key), new.get(key)
        if not (was and now) or (was.type and now.type and was.type.lower() != now.type.lower()):
            yield Alteration(column.name, was, now)
