"""Turns a request to forget something into an edit of the log."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from downriver.lineage.graph import stored_graph
from downriver.model.errors import AmbiguousNameError, InputError, UnknownNameError
from downriver.model.events import Document, map_strings, read_event, storable
from downriver.model.facets import LegacyParent, Parent, read_facet
from downriver.model.names import Name, id_of, job_id
from downriver.model.reports import Forgotten, Ingest
from downriver.model.runs import later_run_key
from downriver.projection.projector import refuse_if_stuck, stored_identities
from downriver.redaction import REMOVED, Hasher
from downriver.store import (
    checkpoints,
    forgetting,
    impact,
    log,
    outbox,
    publications,
    sources,
    unredacted,
)
from downriver.store.formats import reset_derived
from downriver.store.properties import read_hasher
from downriver.store.store import Connection, Store

MIN_SECRET_LENGTH = 4


class Request(NamedTuple):
    ingest: int | str | None
    job: str | None
    secret: str | None
    namespace: str | None
    event: int | None = None
    values: bool = False
    literal_key: str | None = None


def forget(
    store: Store, request: Request, catch_up: Callable[[], str | None], *, dry_run: bool
) -> Forgotten:
    """Edit the log, rebuild, and erase. The erasing is done even if `catch_up` falls short."""
    parts = (request.ingest, request.event, request.job, request.secret, request.values or None)
    if sum(part is not None for part in parts) != 1:
        raise InputError("say one thing to forget: an ingest, an event, a job, a secret or values")
    refuse_if_stuck(store)
    if request.job is not None:
        catch_up()
    with store.writing() as connection:
        with connection.begin_nested() as edit:
            logged = _apply(connection, request)
            pruned = checkpoints.release_orphans(connection)
            forgotten = replace(logged, removed=logged.removed + pruned)
            if dry_run:
                edit.rollback()
                return forgotten
        reset_derived(connection)
    if behind := catch_up():
        forgotten = replace(forgotten, notes=(*forgotten.notes, f"Not rebuilt yet: {behind}."))
    store.erase_deleted()
    return forgotten


def _apply(connection: Connection, request: Request) -> Forgotten:
    if request.event is not None:
        return forgetting.remove_event(connection, request.event)
    if request.job is not None:
        job = _job(connection, request.job, request.namespace)
        _forget_beside_log(connection, job)
        return forgetting.edit_events(connection, _without_job(connection, job_id(job)), job.name)
    if request.secret is not None:
        secret = _checked(request.secret)
        hashed = read_hasher(connection, request.literal_key).digits(secret)
        return _replace(connection, {secret: REMOVED, hashed: "0" * len(hashed)})
    if request.values:
        return _purge(connection, read_hasher(connection, request.literal_key))
    ingest = _ingest(connection, str(request.ingest))
    if ingest.source == log.SERVED:
        publications.drop_relayed(connection)
    return forgetting.remove_ingest(connection, ingest.id)


def _replace(connection: Connection, replacements: Mapping[str, str]) -> Forgotten:
    for text, replacement in replacements.items():
        checkpoints.forget_values(connection, text)
        impact.replace_in_names(connection, text, replacement)
        forgetting.replace_text(connection, text, replacement)

    def replaced(value: str) -> str:
        for text, replacement in replacements.items():
            value = value.replace(text, replacement)
        return value

    change = partial(
        map_strings, change=replaced, change_key=forgetting.sparing_plain_keys(replaced)
    )
    return forgetting.edit_events(connection, _following_runs(connection, change), *replacements)


def _purge(connection: Connection, hasher: Hasher) -> Forgotten:
    """Redact all that is stored as it would be if it came now."""
    purged = unredacted.event_purger(connection, hasher)
    unredacted.purge_beside_log(connection, hasher)
    return forgetting.edit_events(connection, _following_runs(connection, purged))


def _job(connection: Connection, name: str, namespace: str | None) -> Name:
    """Find a job.

    One whose events could not be projected is sought in the log, by its whole name.
    """
    try:
        found = stored_graph(connection).find(name, namespace, "job")
    except UnknownNameError:
        identities = stored_identities(connection)
        documents = (
            event for _, event in forgetting.read_holding(connection, [storable(name)], [])
        )
        named = {
            identities.mapped(job)
            for job in (read_event(document).job for document in documents)
            if job and job.name == name and namespace in (None, job.namespace)
        }
        if len(named) > 1:
            raise AmbiguousNameError(f"several jobs are named {name!r}: give a namespace") from None
        if not named:
            raise
        return named.pop()
    return forgetting.job_name(connection, found.id)


def _forget_beside_log(connection: Connection, job: Name) -> None:
    unsent = outbox.unsent_ids(connection)
    forgetting.delete_mentions(connection, job)
    # Such an alert may have told of other jobs too, and is then made again without this one.
    outbox.retract(connection, unsent - outbox.unsent_ids(connection))


def _ingest(connection: Connection, given: str) -> Ingest:
    for ingest in sources.list_ingests(connection):
        if given in (str(ingest.id), ingest.source) or str(Path(given).resolve()) == ingest.source:
            return ingest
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


def _checked(secret: str) -> str:
    if len(secret) < MIN_SECRET_LENGTH:
        raise InputError(f"text under {MIN_SECRET_LENGTH} characters would match far too much")
    return storable(secret)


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
