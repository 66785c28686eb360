"""URLs that cannot be used."""

import socket
import sys

import pytest

from downriver.model.errors import InputError


@pytest.fixture
def closed_port():
    """Bound, so that no one else has it, but not listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
def test_an_unreachable_database_is_named_without_its_password(command, closed_port, scheme):
    done = command.run("ingest", f"{scheme}://etl:private@127.0.0.1:{closed_port}/bank", status=2)

    said = " ".join((done.stdout + done.stderr).split())
    assert f"{scheme}://127.0.0.1:{closed_port}/bank" in said
    assert "refused" in said
    assert "private" not in said


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://etl:pri@vate@127.0.0.1:PORT/bank", "%40"),
        ("postgresql://etl:12/private@127.0.0.1:PORT/bank", "refused"),
        ("postgresql://127.0.0.1:PORT/bank?password=pri,vate", "refused"),
        ("postgresql://etl:private/bank", "not of the form"),
        ("postgresql://127.0.0.1:PORT/bank?colour=private", "colour"),
        ("postgresql://127.0.0.1:PORT/bank?poll_seconds=often", "poll_seconds"),
        ("mysql://127.0.0.1:PORT/bank?colour=private", "the options of a URL are"),
        ("mysql://etl:private@127.0.0.1:99999/bank", "not of the form"),
        ("sqlite:///missing.db", "sqlite:///missing.db: no such file"),
        ("duckdb:///missing.db", "no such file"),
        ("sqlite://", "give a file as"),
    ],
)
def test_a_wrong_url_says_why(catalog, tmp_path, closed_port, url, cause):
    with pytest.raises(InputError, match=cause) as error:
        catalog.ingest(url.replace("PORT", str(closed_port)))

    assert "vate" not in str(error.value)
    assert not (tmp_path / "missing.db").exists()


@pytest.mark.parametrize(("extra", "driver"), [("postgres", "psycopg"), ("mysql", "pymysql")])
def test_a_missing_driver_gives_its_install_command(
    catalog, monkeypatch, closed_port, extra, driver
):
    monkeypatch.setitem(sys.modules, driver, None)
    monkeypatch.delitem(sys.modules, f"downriver.connectors.{extra}", raising=False)

    with pytest.raises(InputError, match=rf"pip install .*\[{extra}\]"):
        catalog.ingest(f"{extra}://127.0.0.1:{closed_port}/bank")
