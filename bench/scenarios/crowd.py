"""What quiet tenants feel while a busy one, inside its limits, keeps 200 requests at an API that serves 8 at once."""

import asyncio
import contextlib
import random
import time
from dataclasses import replace
from functools import partial

from rig.bench import Bench, Server, free_port
from rig.gateways import contenders, serve_command, start_gateway, write_config
from rig.job import Job, key
from rig.table import Row

SEATS, SERVICE_S, BUSY, QUIET, PAUSE_S = 8, 0.02, 200, 10, 0.2
WARM_UP_S = 3
LEAST_S = 4  # for a 99th percentile
JOB = Job(keys=1 + QUIET, connections=BUSY + QUIET, spare_connections=100)


async def serve(seats: asyncio.Semaphore, served: list[float], reader: asyncio.StreamReader,
                writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError, EOFError, asyncio.CancelledError), contextlib.closing(writer):
        while await reader.readuntil(b"\r\n\r\n"):
            async with seats:
                await asyncio.sleep(SERVICE_S)
            served.append(time.monotonic())
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


async def ask(port: int, tenant: int, pause_s: float, until: float) -> list[float]:
    """Each request's latency in milliseconds. That of a failure is infinite."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    latencies = []
    with contextlib.closing(writer):
        while time.monotonic() < until:
            await asyncio.sleep(random.uniform(0, 2 * pause_s))
            began = time.monotonic()
            writer.write(f"GET /v1/items HTTP/1.1\r\nHost: api\r\nX-API-Key: {key(tenant)}\r\n\r\n".encode())
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            latencies.append(1000 * (time.monotonic() - began) if head[9:12] == b"200" else float("inf"))
    return latencies


async def crowd(port: int, origin_port: int, seconds: float) -> dict[str, float]:
    served: list[float] = []
    handler = partial(serve, asyncio.Semaphore(SEATS), served)
    async with await asyncio.start_server(handler, "127.0.0.1", origin_port, backlog=1024):
        warm = time.monotonic() + WARM_UP_S
        until = warm + seconds
        busy = asyncio.gather(*(ask(port, 0, 0, until) for _ in range(BUSY)))
        await asyncio.sleep(WARM_UP_S)
        each = await asyncio.gather(*(ask(port, 1 + number, PAUSE_S, until) for number in range(QUIET)))
        await busy
    quiet = sorted(latency for latencies in each for latency in latencies)
    return {"quiet tenants' p50, ms": quiet[len(quiet) // 2], "quiet tenants' p99, ms": quiet[len(quiet) * 99 // 100],
            "% of the API used": 100 * sum(warm <= at < until for at in served) * SERVICE_S / SEATS / seconds}


def start(bench: Bench, name: str, job: Job, origin: Server) -> Server:
    """HAProxy is told the API's capacity too. nginx can only refuse what is over it."""
    if name != "haproxy":
        return start_gateway(bench, name, job, origin)
    port = free_port()
    config = write_config(bench, name, job, port, origin)
    config.write_text(f"{config.read_text().rstrip()} maxconn {SEATS}\n")
    return bench.start(serve_command(bench, config), port)


def measure(bench: Bench, name: str, job: Job) -> dict[str, float]:
    """With a new gateway each time, so that `auto` starts from nothing."""
    with bench.part() as part:
        origin = Server(0, free_port())
        gateway = start(part, name, job, origin)
        figures = asyncio.run(crowd(gateway.port, origin.port, max(bench.options.seconds, LEAST_S)))
    return figures


def run(bench: Bench) -> list[Row]:
    cases = {f"Crowd, capacity: {SEATS}": replace(JOB, settings=f"capacity: {SEATS}"),
             "Crowd, capacity: auto": replace(JOB, settings="capacity: auto", contenders=("weir",))}
    return [row for case, job in cases.items()
            for row in bench.interleave(case, {name: partial(measure, bench, name, job)
                                               for name in contenders(bench, job)})]
