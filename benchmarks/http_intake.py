"""The rate of durable HTTP intake, against a bare route and against another release.

    python benchmarks/http_intake.py [--against COMMAND] [--postgres URL] [--events N] [--rounds N]

All servers get the same requests from the same client, in turns: one real-sized event each, no two
alike. The bare Starlette route drops the body. `serve` is as shipped: it checks a token, answers
once the event is committed, and projects meanwhile. A first round, not counted, warms them.

The sustained rate counts the time until the last event is projected and examined. CPU time is that
of the server and its children until then, without the client or a PostgreSQL server.
"""

import argparse
import json
import socket
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import producers
import uvicorn
from sending import add_postgres_option, as_request, new_store, running, send
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

JOBS = 150
LAGS = ("downriver_projection_lag_events", "downriver_projection_lag_jobs")
OURS = Path(sys.executable).with_name("downriver")


class Turn(NamedTuple):
    rate: float
    sustained_rate: float
    cpu_microseconds: float
    p99_milliseconds: float
    catch_up_seconds: float


def serve_bare():
    async def drop(request):
        await request.body()
        return Response()

    app = Starlette(routes=[Route("/api/v1/lineage", drop, methods=["POST"])])
    quiet = {"access_log": False, "server_header": False, "proxy_headers": False}
    with socket.create_server(("127.0.0.1", 0), backlog=2_048) as listener:
        print(f"http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr)
        uvicorn.Server(uvicorn.Config(app, log_level="warning", **quiet)).run([listener])


def start_serving(stack, command, postgres):
    """Start `serve` on a new store. Return it, with a token."""
    line = [command, "--store", str(stack.enter_context(new_store(postgres)))]
    made = subprocess.check_output([*line, "tokens", "create", "load", "--scope=admin", "--json"])
    return stack.enter_context(running([*line, "serve", "--port", "0"])), json.loads(made)["token"]


def turn(server, token, events, connections):
    requests = [as_request(event, token) for event in events]
    cpu, began = server.cpu_seconds(), time.perf_counter()
    waits = send(server, requests, connections)
    sent = time.perf_counter() - began
    while token and any(map(server.metrics(token).get, LAGS)):
        time.sleep(0.1)
    took, cpu = time.perf_counter() - began, server.cpu_seconds() - cpu
    p99, count = statistics.quantiles(waits, n=100)[-1], len(waits)
    return Turn(count / sent, count / took, cpu / count * 1e6, p99 * 1e3, took - sent)


def describe(name, turns):
    rate, sustained, cpu, p99, catch_up = map(statistics.median, zip(*turns, strict=True))
    print(
        f"{name}: {rate:,.0f} events a second, p99 {p99:.0f} ms; caught up {catch_up:.1f} s after "
        f"the last answer, so {sustained:,.0f} sustained; {cpu:.0f} µs of CPU each"
    )


def describe_ratios(name, ours, theirs):
    for measure in ("rate", "sustained_rate", "cpu_microseconds"):
        ratios = [
            getattr(a, measure) / getattr(b, measure) for a, b in zip(ours, theirs, strict=True)
        ]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"serve / {name}, {measure}: {statistics.median(ratios):.2f} ({spread})")


def compare(stack, given):
    servers = {"bare": (stack.enter_context(running([sys.executable, __file__, "--bare"])), None)}
    if given.against:
        servers["other"] = start_serving(stack, given.against, given.postgres)
    servers["serve"] = ours, token = start_serving(stack, OURS, given.postgres)
    stream, turns = producers.real_sized(JOBS, nights=10**6), {name: [] for name in servers}
    for _ in range(given.rounds + 1):
        events = list(islice(stream, given.events))
        for name, server in servers.items():
            turns[name].append(turn(*server, events, given.connections))
    accepted = ours.metrics(token)["downriver_events_total, accepted"]
    assert accepted == (given.rounds + 1) * given.events
    size = statistics.mean(len(as_request(event, token)) for event in events)
    print(f"{given.events:,} requests of {size:,.0f} bytes, {given.connections} at a time")
    for name in servers:
        describe(name, turns[name][1:])
    for name in list(servers)[:-1]:
        describe_ratios(name, turns["serve"][1:], turns[name][1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--connections", type=int, default=64)
    parser.add_argument("--events", type=int, default=15_000, help="in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--against", metavar="COMMAND", help="another installed `downriver`")
    add_postgres_option(parser)
    parser.add_argument("--bare", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.bare:
        return serve_bare()
    with ExitStack() as stack:
        return compare(stack, given)


if __name__ == "__main__":
    main()
