"""A store and a server to measure, and a light client that loads the server over loopback."""

import asyncio
import json
import os
import re
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import NamedTuple
from urllib.parse import urlsplit

import httpx
import psutil
import uvloop
from prometheus_client.parser import text_string_to_metric_families

LENGTH = re.compile(rb"content-length: (\d+)")


class Server(NamedTuple):
    address: str
    process: psutil.Process

    def cpu_seconds(self):
        """Give the CPU time of the server and its children."""
        family = [self.process, *self.process.children(recursive=True)]
        return sum(sum(member.cpu_times()[:2]) for member in family)

    def metrics(self, token):
        login = {"authorization": f"Bearer {token}"}
        text = httpx.get(f"{self.address}/metrics", headers=login, timeout=60).text
        found = {}
        for family in text_string_to_metric_families(text):
            for sample in family.samples:
                found[", ".join([sample.name, *sample.labels.values()])] = sample.value
        return found


def add_postgres_option(parser):
    meaning = "use databases on this server, which are made and dropped again, in place of SQLite"
    parser.add_argument("--postgres", metavar="URL", help=meaning)


@contextmanager
def new_store(postgres=None):
    """Give the place for a store: a file, or a new database on a PostgreSQL server."""
    if postgres is None:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, "store.db")
        return
    import psycopg

    name = f"benchmark_{token_hex(4)}"
    with psycopg.connect(postgres, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        try:
            yield urlsplit(postgres)._replace(path=f"/{name}").geturl()
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def running(command, **environment):
    """Run a server, which must first say its address on stderr."""
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        try:
            address = re.search(r"http://\S+", process.stderr.readline())[0]
            httpx.get(f"{address}/healthz", timeout=60)
            yield Server(address, psutil.Process(process.pid))
        finally:
            process.terminate()


def as_request(event, token):
    body = json.dumps(event, separators=(",", ":")).encode()
    head = (
        "POST /api/v1/lineage HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json\r\n"
        f"authorization: Bearer {token}\r\ncontent-length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


def send(server, requests, connections, rate=None):
    """Send each connection's next request when its last is answered. Return the waits.

    With a `rate`, none leaves before its time, and those that are late catch up.
    """
    host, port = server.address.removeprefix("http://").split(":")
    began, gap, waits = time.perf_counter(), 1 / rate if rate else 0, []
    remaining = ((began + number * gap, request) for number, request in enumerate(requests))

    async def one_connection():
        loop = asyncio.get_running_loop()
        sender = _Sender(remaining, waits, loop.create_future())
        await loop.create_connection(lambda: sender, host, int(port))
        await sender.finished

    async def all_connections():
        await asyncio.gather(*(one_connection() for _ in range(connections)))

    uvloop.run(all_connections())
    return waits


class _Sender(asyncio.Protocol):
    def __init__(self, requests, waits, finished):
        self.requests, self.waits, self.finished = requests, waits, finished

    def connection_made(self, transport):
        self.transport = transport
        self.send_next()

    def send_next(self):
        due, request = next(self.requests, (0, None))
        if request is None:
            self.finished.set_result(None)
            self.transport.close()
        elif (early := due - time.perf_counter()) > 0:
            asyncio.get_running_loop().call_later(early, self.write, request)
        else:
            self.write(request)

    def write(self, request):
        self.answer, self.began = b"", time.perf_counter()
        self.transport.write(request)

    def data_received(self, data):
        self.answer += data
        head, is_whole, body = self.answer.partition(b"\r\n\r\n")
        if not is_whole or len(body) < int(LENGTH.search(head)[1]):
            return
        if head.startswith(b"HTTP/1.1 200"):
            self.waits.append(time.perf_counter() - self.began)
            self.send_next()
        else:
            self.transport.close()

    def connection_lost(self, _):
        if not self.finished.done():
            self.finished.set_exception(RuntimeError(f"the server said {self.answer!r}"))
