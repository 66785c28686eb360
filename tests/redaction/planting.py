"""Made-up values of many kinds, and everything that a store gives out, to look for them in."""

import base64
import string
import uuid
from contextlib import suppress

import msgspec
import zstandard
from sqlalchemy import inspect, text

from downriver.server.report import as_report


def _some(chance, alphabet, count):
    return "".join(chance.choices(alphabet, k=count))


def _word(chance):
    return "".join(_some(chance, "bdgklmnprstvz", 1) + _some(chance, "aeiou", 1) for _ in range(4))


def _digits(chance, count):
    return _some(chance, "123456789", count)


def _card(chance):
    start = "4" + _digits(chance, 14)
    doubled = [sum(divmod(int(d) * (2 - i % 2), 10)) for i, d in enumerate(start)]
    return start + str(-sum(doubled) % 10)


def _iban(chance):
    account = _digits(chance, 18)
    return f"DE{98 - int(account + '131400') % 97:02}{account}"


def _jwt(chance):
    parts = [b'{"alg":"HS256"}', f'{{"sub":"{_word(chance)}"}}'.encode(), chance.randbytes(32)]
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


ALPHANUMERIC = string.ascii_letters + string.digits
TOKENS = {
    "GitHub token": lambda c: "ghp_" + _some(c, ALPHANUMERIC, 36),
    "JWT": _jwt,
    "AWS key": lambda c: "AKIA" + _some(c, string.ascii_uppercase, 16),
}
PERSONAL = {
    "email": lambda c: f"{_word(c)}.{_word(c)}@example.org",
    "card": _card,
    "card in groups": lambda c: " ".join(map("".join, zip(*[iter(_card(c))] * 4, strict=True))),
    "IBAN": _iban,
    "social security number": lambda c: f"{_digits(c, 3)}-{_digits(c, 2)}-{_digits(c, 4)}",
    "phone": lambda c: f"+44 20 {_digits(c, 4)} {_digits(c, 4)}",
}
FORMLESS = {
    "surname": lambda c: _word(c).title(),
    "full name": lambda c: f"{_word(c)} {_word(c)}".title(),
    "name in another script": lambda c: _some(c, "王李张刘陈杨黄赵周吴", 6),
    "street": lambda c: f"{_digits(c, 5)} {_word(c).title()} Street",
    "account number": lambda c: _digits(c, 9),
    "UUID": lambda c: str(uuid.UUID(bytes=c.randbytes(16), version=4)),
    "IP address": lambda c: f"8{_digits(c, 1)}.1{_digits(c, 2)}.1{_digits(c, 2)}.{_digits(c, 2)}",
    "password": lambda c: f"{_word(c).title()}!{_digits(c, 3)}x",
    "key": lambda c: f"Zq7{_some(c, ALPHANUMERIC, 20)}",
}
EVERY_KIND = TOKENS | PERSONAL | FORMLESS


def stored(catalog):
    """Every cell of every table as text, and uncompressed."""
    with catalog._store.reading() as connection:
        tables = inspect(connection).get_table_names()
        rows = [row for t in tables for row in connection.execute(text(f"SELECT * FROM {t}"))]
    return "\n".join(_as_text(cell) for row in rows for cell in row)


def _as_text(cell):
    if not isinstance(cell, bytes | memoryview):
        return str(cell)
    with suppress(zstandard.ZstdError):
        cell = zstandard.decompress(cell)
    return bytes(cell).decode(errors="replace")


def shown(catalog):
    """What the commands, the page and the report show, and what other catalogs are sent."""
    lineage = catalog.lineage(columns=True)
    answers = [lineage, catalog.status(), catalog.overview(), catalog.incidents(), catalog.alerts()]
    for job in lineage.jobs:
        answers += [catalog.job(job.id), catalog.profile(job.id), catalog.runs(job.id)]
    answers += [catalog.dataset(node.id) for node in lineage.datasets]
    answers.append(catalog.publish("http://127.0.0.1:9", dry_run=True))
    return msgspec.json.encode(answers).decode() + as_report(lineage, catalog)


def assert_none_in(output, planted):
    """`planted` maps each value to where it was put."""
    leaks = [
        f"{place}: …{output[max(at - 60, 0) : at + len(value)]!r}"
        for value, place in planted.items()
        if (at := output.find(value)) >= 0
    ]
    assert not leaks, "\n".join(leaks)
