"""Telling where a request comes from: this machine, a proxy, or another site in the browser."""

import re
from collections.abc import Mapping
from ipaddress import ip_address
from urllib.parse import urlsplit

RawHeaders = Mapping[bytes, bytes]

# The standard ones, and what Envoy, IIS, Varnish, Tailscale and the large CDNs add.
PROXY_HEADER = re.compile(
    rb"via|cdn-loop|x-varnish|(?:x-)?forwarded(?:-.*)?|.*(?:real|client|connecting)-?ip"
    rb"|(?:x-envoy|x-original|x-arr|tailscale)-.*"
)
# What Docker, Podman, Lima, minikube and their kin call the machine that they run on.
HOST_OF_A_CONTAINER = re.compile(r"(?:host|gateway)\.[a-z\d-]+\.internal(?::\d+)?", re.I)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def asks_for_loopback(headers: RawHeaders) -> bool:
    """A site can point its own name at 127.0.0.1, and is then the same origin as the server."""
    return _is_local_url(f"//{_text(headers, b'host')}")


def _is_local_url(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname or "localhost")
    except ValueError:
        return False


def asks_for_its_host(headers: RawHeaders) -> bool:
    """A container reaches this machine's loopback under a name that means nothing elsewhere."""
    return bool(HOST_OF_A_CONTAINER.fullmatch(_text(headers, b"host")))


def sign_of_a_proxy(headers: RawHeaders, http_version: str) -> str | None:
    """Gives what shows that a request was passed on, in words."""
    if name := next(filter(PROXY_HEADER.fullmatch, headers), None):
        return f"its header {name.decode('latin-1')}"
    is_own_page = headers.get(b"sec-fetch-site", b"same-origin") == b"same-origin"
    if is_own_page and b"referer" in headers and not _is_local_url(_text(headers, b"referer")):
        return "the address of its page"
    # Before 1.30, a bare `proxy_pass` of nginx adds no header but speaks what clients have left.
    return "its use of HTTP/1.0" if http_version == "1.0" else None


def is_from_a_page(headers: RawHeaders) -> bool:
    """A browser sends one of these with whatever could change something."""
    return b"origin" in headers or b"sec-fetch-site" in headers


def is_from_another_site(headers: RawHeaders, page_url: str) -> bool:
    """A proxy may rewrite the host, but not what the browser says of where a request began."""
    if site := headers.get(b"sec-fetch-site"):
        return site not in (b"same-origin", b"none")
    # Over plain HTTP to anywhere but loopback, browsers say only this.
    origin, host = _text(headers, b"origin"), _text(headers, b"host")
    ours = (f"http://{host}", f"https://{host}", "/".join(page_url.lower().split("/")[:3]))
    return bool(origin) and origin not in ours


def is_a_followed_link(headers: RawHeaders) -> bool:
    return headers.get(b"sec-fetch-dest") == b"document" and b"origin" not in headers


def _text(headers: RawHeaders, name: bytes) -> str:
    return headers.get(name, b"").decode("latin-1")
