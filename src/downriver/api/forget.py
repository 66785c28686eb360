"""The catalog's method for taking something out of the log for good."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from downriver.api.base import OpenStore
from downriver.lineage.graph import stored_graph
from downriver.model.errors import AmbiguousNameError, InputError, UnknownNameError
from downriver.model.events import Document, map_strings, read_event, storable
from downriver.model.facets import LegacyParent, Parent, read_facet
from downriver.model.names import Name, id_of, job_id
from downriver.model.reports import Forgotten
from downriver.model.runs import later_run_key
from downriver.projection.projector import catch_up, refuse_if_stuck, stored_identities
from downriver.redaction import REMOVED, Hasher
from downriver.store import (
    checkpoints,
    forgetting,
    impact,
    log,
    monitoring,
    outbox,
    publications,
    sources,
    unredacted,
)
from downriver.store.formats import reset_derived
from downriver.store.properties import read_hasher
from downriver.store.store import Connection

MIN_SECRET_LENGTH = 4


class ForgetMethods(OpenStore):
    def forget(
        self,
        *,
        ingest: int | str | None = None,
        event: int | None = None,
        job: str | None = None,
        secret: str | None = None,
        values: bool = False,
        namespace: str | None = None,
        dry_run: bool = False,
    ) -> Forgotten:
        """Take one thing out of the log for good, leaving no trace in the store's files.

        `ingest` is a number or a source from `status`; what other sources brought too stays.
        `event` is a number from `status` or `export`. A `secret` is replaced wherever it stands.
        `values` redacts what an earlier release stored in clear.
        """
        if sum(given is not None for given in (ingest, event, job, secret, values or None)) != 1:
            raise InputError(
                "say one thing to forget: an ingest, an event, a job, a secret or values"
            )

        def edit_log(connection: Connection) -> Forgotten:
            if event is not None:
                return forgetting.remove_event(connection, event)
            if job is not None:
                return _remove_job(connection, _job(connection, job, namespace))
            if ingest is not None:
                return _remove_ingest(connection, str(ingest))
            hasher = read_hasher(connection, self._settings.literal_key)
            if secret is not None:
                return _replace_secret(connection, secret, hasher)
            return _purge(connection, hasher)

        refuse_if_stuck(self._store)
        if job is not None:
            self._attempt(catch_up)
        return self._forget(edit_log, dry_run=dry_run)

    def _forget(self, edit_log: Callable[[Connection], Forgotten], *, dry_run: bool) -> Forgotten:
        """Edit the log, rebuild, and erase. The erasing is done even if the rebuild falls short."""
        with self._store.writing() as connection:
            with connection.begin_nested() as edit:
                logged = edit_log(connection)
                pruned = checkpoints.release_orphans(connection)
                forgotten = replace(logged, removed=logged.removed + pruned)
                if dry_run:
                    edit.rollback()
                    return forgotten
            reset_derived(connection)
        if behind := self._attempt(catch_up):
            forgotten = replace(forgotten, notes=(*forgotten.notes, f"Not rebuilt yet: {behind}."))
        self._store.erase_deleted()
        return forgotten


def _replace_secret(connection: Connection, secret: str, hasher: Hasher) -> Forgotten:
    if len(secret) < MIN_SECRET_LENGTH:
        raise InputError(f"text under {MIN_SECRET_LENGTH} characters would match far too much")
    hashed = hasher.digits(storable(secret))
    replacements = {storable(secret): REMOVED, hashed: "0" * len(hashed)}
    for text, replacement in replacements.items():
        checkpoints.forget_values(connection, text)
        impact.replace_in_names(connection, text, replacement)
        forgetting.replace_text(connection, text, replacement)

    def replaced(value: str) -> str:
        for text, replacement in replacements.items():
            value = value.replace(text, replacement)
        return value

    change_key = forgetting.sparing_plain_keys(replaced)
    change = partial(map_strings, change=replaced, change_key=change_key)
    return forgetting.edit_events(connection, _following_runs(connection, change), *replacements)


def _purge(connection: Connection, hasher: Hasher) -> Forgotten:
    """Redact all that is stored as it would be if it came now."""
    purged = unredacted.event_purger(connection, hasher)
    unredacted.purge_beside_log(connection, hasher)
    return forgetting.edit_events(connection, _following_runs(connection, purged))


def _job(connection: Connection, name: str, namespace: str | None) -> Name:
    """Find a job. One whose events were not projected is sought in the log, by its whole name."""
    try:
        found = stored_graph(connection).find(name, namespace, "job")
    except UnknownNameError:
        identities = stored_identities(connection)
        holding = forgetting.read_holding(connection, [storable(name)], [])
        named = {
            identities.mapped(job)
            for job in (read_event(document).job for _, document in holding)
            if job and job.name == name and namespace in (None, job.namespace)
        }
        if len(named) > 1:
            raise AmbiguousNameError(f"several jobs are named {name!r}: give a namespace") from None
        if not named:
            raise
        return named.pop()
    return monitoring.job_name(connection, found.id)


def _remove_job(connection: Connection, job: Name) -> Forgotten:
    unsent = outbox.unsent_ids(connection)
    forgetting.delete_mentions(connection, job)
    # Such an alert may have named other jobs too, and is then made again without this one.
    outbox.retract(connection, unsent - outbox.unsent_ids(connection))
    return forgetting.edit_events(connection, _without_job(connection, job_id(job)), job.name)


def _remove_ingest(connection: Connection, given: str) -> Forgotten:
    for ingest in sources.list_ingests(connection):
        if given in (str(ingest.id), ingest.source) or str(Path(given).resolve()) == ingest.source:
            if ingest.source == log.SERVED:
                publications.drop_relayed(connection)
            return forgetting.remove_ingest(connection, ingest.id)
    raise UnknownNameError(f"no ingest is known as {given!r}; `downriver status` lists them")


def _without_job(connection: Connection, unwanted: str) -> forgetting.Edit:
    """Make an edit that removes a job's events, and the job as the parent of its tasks."""
    identities = stored_identities(connection)

    def is_unwanted(namespace: str, name: str) -> bool:
        return job_id(identities.mapped(Name(namespace, name))) == unwanted

    def edit(document: Document) -> Document | None:
        event = read_event(document)
        if event.job and is_unwanted(event.job.namespace, event.job.name):
            return None
        for kind in (Parent, LegacyParent):
            if parent := read_facet(event.run_facets, kind):
                facets = {**document["run"]["facets"]}
                if is_unwanted(parent.job.namespace, parent.job.name):
                    del facets[kind.key]
                elif parent.root and is_unwanted(parent.root.job.namespace, parent.root.job.name):
                    facets[kind.key] = {k: v for k, v in facets[kind.key].items() if k != "root"}
                document = {**document, "run": {**document["run"], "facets": facets}}
        return document

    return edit


def _following_runs(
    connection: Connection, change: Callable[[Document], Document]
) -> forgetting.Edit:
    """Wrap a change, so that a run keeps its checkpoint if the change renames it."""

    def edit(document: Document) -> Document:
        edited = change(document)
        try:
            event = read_event(edited)
        except InputError:
            raise InputError("that text is part of the events' own structure") from None
        if event.job and event.run_id and edited != document:
            was = read_event(document)
            old_key, new_key = id_of(was.job, was.run_id), id_of(event.job, event.run_id)
            checkpoints.follow_run(connection, old_key, new_key)
            later = (later_run_key(key, event.time) for key in (old_key, new_key))
            checkpoints.follow_run(connection, *later)
        return edited

    return edit
