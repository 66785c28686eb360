import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

import downriver
from tests.alerts.receivers import eventually
from tests.support.events import event
from tests.support.serving import client, served_here

# Each is what stands beside `proxy_pass`. The first is nginx's default before version 1.30.
NGINX_SETTINGS = {
    "bare": "proxy_http_version 1.0;",
    "named": "proxy_http_version 1.1; proxy_set_header Host $http_host;",
    "forwarding": "proxy_http_version 1.1; proxy_set_header X-Real-IP $remote_addr;",
}


@contextmanager
def behind_nginx(address):
    """Gives a client of a real nginx, where the path /NAME/ has those settings."""
    with tempfile.TemporaryDirectory() as folder:
        places = "".join(
            f"location /{name}/ {{ proxy_pass {address}/; {more} }}"
            for name, more in NGINX_SETTINGS.items()
        )
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        scratch = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
        Path(folder, "nginx.conf").write_text(
            f"daemon off; master_process off; pid {folder}/pid; error_log stderr; events {{}}"
            f"http {{ access_log off; {scratch} server {{ listen unix:{folder}/in; {places} }} }}"
        )
        program = shutil.which("nginx") or "/usr/sbin/nginx"
        with subprocess.Popen([program, "-c", f"{folder}/nginx.conf"]) as nginx:
            try:
                eventually(Path(folder, "pid").exists)
                transport = httpx.HTTPTransport(uds=f"{folder}/in")
                with httpx.Client(base_url="http://lineage.example", transport=transport) as http:
                    yield http
            finally:
                nginx.terminate()


@pytest.fixture(scope="module")
def unlocked(tmp_path_factory):
    with served_here(tmp_path_factory.mktemp("unlocked") / "store.db") as address:
        yield address


def statuses(http, prefix="", **options):
    return {
        http.get(f"{prefix}/api/v1/status", **options).status_code,
        http.post(f"{prefix}/api/v1/lineage", json=event("load"), **options).status_code,
        http.get(f"{prefix}/", **options).status_code,
    }


def test_nginx_is_answered_only_once_there_is_a_token(store_at):
    with served_here(store_at) as address, behind_nginx(address) as http:
        for name in NGINX_SETTINGS:
            assert statuses(http, f"/{name}") == {403}
        assert "came through a proxy" in http.get("/bare/api/v1/status").json()["error"]
        with downriver.open(store_at) as catalog:
            assert catalog.status().events == 0
            token = catalog.create_token("ana", scope="admin").token
        for name in NGINX_SETTINGS:
            assert statuses(http, f"/{name}", headers={"authorization": f"Bearer {token}"}) == {200}


@pytest.mark.parametrize(
    "header",
    [
        *("Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Proto", "X-Forwarded-Host"),
        *("X-Real-IP", "X-Client-IP", "True-Client-IP", "CF-Connecting-IP", "CDN-Loop"),
        *("X-Envoy-External-Address", "X-Original-URL", "Tailscale-User-Login"),
    ],
)
def test_a_proxys_header_is_refused_whatever_it_claims(unlocked, header):
    with client(unlocked) as http:
        assert statuses(http, headers={header: "127.0.0.1"}) == {403}


def test_a_page_under_another_address_is_refused_but_a_link_from_one_is_not(unlocked):
    elsewhere = {"referer": "https://lineage.example/"}
    link = {**elsewhere, "sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
    with client(unlocked) as http:
        assert statuses(http, headers=elsewhere) == {403}
        assert statuses(http, headers={**elsewhere, "sec-fetch-site": "same-origin"}) == {403}
        assert statuses(http, headers={"referer": f"{unlocked}/"}) == {200}
        assert http.get("/", headers=link).status_code == 200


def test_a_local_callers_own_headers_are_not(unlocked):
    usual = dict.fromkeys(["traceparent", "x-request-id", "x-amzn-trace-id"], "1")
    with client(unlocked) as http:
        assert statuses(http, headers=usual) == {200}
