"""HTTP/2 and gRPC over TLS 1.3, and full handshakes with an ECDSA certificate, driven by h2load."""

import re
import time
from dataclasses import replace
from functools import partial

from rig.bench import Bench, BenchError, Server
from rig.gateways import contenders, start_gateway, start_origin
from rig.job import Job, key
from rig.load import Tally, measure_cost
from rig.table import Row

JOB = Job(tls=True, connections=500)
H2C_JOB = replace(JOB, h2c=True, contenders=("weir", "haproxy"))
STREAMS = ["--clients=16", "--max-concurrent-streams=8"]
MESSAGE_BYTES = 100


def drive(bench: Bench, server: Server, count: int, flags: list[str]) -> Tally:
    start = time.perf_counter()
    report = bench.output(["h2load", f"--requests={count}", *flags, "--header", f"x-api-key: {key(0)}",
                           f"https://127.0.0.1:{server.port}/v2/projects/4711/deployments?state=live"], bench.load_cpus)
    if not re.search(rf"status codes: {count} 2xx", report):
        raise BenchError(f"not every request passed: {report[-1000:]}")
    return Tally(count, time.perf_counter() - start)


def compare(bench: Bench, case: str, job: Job, count: int, flags: list[str]) -> list[Row]:
    with bench.part() as part:
        servers = {name: start_gateway(part, name, job, start_origin(part, h2c=job.h2c))
                   for name in contenders(part, job)}
        rows = measure_cost(part, case, {name: (server, partial(drive, part, server, count, flags))
                                         for name, server in servers.items()})
    return rows


def run(bench: Bench) -> list[Row]:
    message = bench.folder() / "message"
    message.write_bytes(b"\0" + MESSAGE_BYTES.to_bytes(4, "big") + b"7" * MESSAGE_BYTES)
    call = [f"--data={message}", "--header=content-type: application/grpc", "--header=te: trailers"]
    return [
        *compare(bench, "HTTP/2 over TLS", JOB, 60_000, STREAMS),
        *compare(bench, "HTTP/2 over TLS, to h2c", H2C_JOB, 60_000, STREAMS),
        *compare(bench, "gRPC over TLS, to h2c", H2C_JOB, 60_000, STREAMS + call),
        *compare(bench, "A TLS handshake per request", JOB, 500, ["--clients=500", "--h1"]),
    ]
