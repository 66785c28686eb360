"""The catalog's methods for publishing to other catalogs."""

from contextlib import ExitStack, closing

from downriver.api.base import OpenStore
from downriver.model.delivery import Publication
from downriver.model.errors import InputError, UnknownNameError
from downriver.model.reports import Progress
from downriver.model.settings import CatalogSettings, Settings
from downriver.redaction import without_login
from downriver.store import publications


class PublishMethods(OpenStore):
    def publish(
        self,
        *catalogs: str,
        kind: str | None = None,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> list[Publication]:
        """Send other catalogs what has changed since they were last sent anything.

        Each is a name from the settings, or the URL of a catalog of that `kind`. With none, all in
        the settings. A `dry_run` gives the requests, and neither sends nor records anything.
        """
        # It brings in the HTTP client, which most commands do without.
        from downriver.delivery import publishing

        chosen, page = _choose(self._settings, catalogs, kind), self._settings.page_address()
        with ExitStack() as stack:
            ready, listed = [], []
            for name, catalog in chosen.items():
                try:
                    if dry_run:
                        listed.append(publishing.dry_run(self._store, name, catalog, page))
                    else:
                        one = publishing.Publishing(self._store, name, catalog, page)
                        ready.append(stack.enter_context(closing(one)))
                except InputError as error:
                    raise InputError(f"the catalog {name}: {error}") from None
            return listed or [one.finish(progress) for one in ready]

    def reset_publishing(self, catalog: str) -> None:
        """Forget what a catalog was sent and what waits for it, so that it starts afresh.

        It need no longer be in the settings. Nothing is taken out of the catalog itself.
        """
        name = _name_of(catalog)
        with self._store.writing() as connection:
            if name not in self._settings.catalogs and not publications.is_known(connection, name):
                raise UnknownNameError(f"nothing was ever published to {name!r}")
            publications.reset(connection, name)


def _choose(
    settings: Settings, given: tuple[str, ...], kind: str | None
) -> dict[str, CatalogSettings]:
    if kind and not any("://" in catalog for catalog in given):
        raise InputError("a kind goes with a URL; a catalog in the settings has its own")
    if not given and not settings.catalogs:
        raise InputError(
            "no catalog is configured: give a URL, or add a [catalogs.NAME] table to downriver.toml"
        )
    chosen = {}
    for catalog in given or settings.catalogs:
        if "://" in catalog:
            table = {"kind": (kind or "openlineage").lower(), "url": catalog}
            chosen[_name_of(catalog)] = CatalogSettings.of(table)
        elif catalog in settings.catalogs:
            chosen[catalog] = CatalogSettings.of(settings.catalogs[catalog])
        else:
            known = ", ".join(settings.catalogs) or "none"
            raise UnknownNameError(f"no catalog is named {catalog!r}; the settings have {known}")
    return chosen


def _name_of(catalog: str) -> str:
    """Name a catalog. A URL is its own name, less the parts that could hold a credential."""
    return without_login(catalog).partition("?")[0].rstrip("/") if "://" in catalog else catalog
