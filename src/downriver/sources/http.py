"""Makes HTTP clients. No error quotes a URL, since any part of one may be a password."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from urllib.parse import urlsplit

import httpx

from downriver.model.errors import InputError

SCHEMES = ("http://", "https://")
VARIABLE = re.compile(r"\$\{(\w+)\}")

_trusted = cache(httpx.create_ssl_context)


def checked_url(url: str) -> str:
    with suppress(ValueError, httpx.InvalidURL):
        # Each of the two parsers lets some faults pass, and the resolver encodes the host so.
        host = httpx.URL(url).raw_host.decode().encode("idna")
        if host and urlsplit(url).port != 0 and url.lower().startswith(SCHEMES):
            return url
    raise InputError("its url is not of the form https://host/path")


def http_client(headers: Mapping[str, str], timeout: httpx.Timeout | float) -> httpx.Client:
    """Make a client that follows no redirect, since that leads to a host nobody configured."""
    sent = {"user-agent": "downriver", **headers}
    try:
        return httpx.Client(headers=sent, timeout=timeout, verify=_trusted())
    except OSError:
        raise InputError("the certificates that SSL_CERT_FILE names cannot be read") from None
    except ImportError:
        raise InputError("the environment's SOCKS proxy needs `pip install socksio`") from None
    except (ValueError, httpx.InvalidURL):
        raise InputError("one of the environment's *_PROXY variables cannot be used") from None


def expanded(text: str) -> str:
    """Fill in each `${VARIABLE}`, so that no settings file need hold a credential."""

    def value(found: re.Match[str]) -> str:
        if not os.environ.get(found[1]):
            raise InputError(f"the variable {found[1]} is not set")
        return os.environ[found[1]]

    return VARIABLE.sub(value, text).strip()


def bearer_header(token: str) -> dict[str, str]:
    token = expanded(token)
    if not (token.isascii() and token.isprintable()):
        raise InputError("its token has characters that a header cannot hold")
    return {"authorization": f"Bearer {token}"} if token else {}
