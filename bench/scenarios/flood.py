"""What everybody else keeps of their rate while one key, far over its limit, retries on 512 connections."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial

from rig.bench import Bench, BenchError, Server, free_port
from rig.gateways import contenders, start_gateway, start_origin, start_store
from rig.job import KEY_NUMBER, KEY_PREFIX, SERIAL, Job, key, request
from rig.load import Load
from rig.table import Row

OTHERS = Job(keys=100_000, connections=32, per_second=100, spare_connections=3000)
LOOPS = 512
HEAD_START_S = 0.3

Flood = Callable[[], AbstractContextManager[None]]

SHARED_PROXY = """
global
    nbthread 1
    maxconn 2000
    tune.pool-low-fd-ratio 100
    tune.pool-high-fd-ratio 100
defaults
    mode http
    timeout connect 5s
    timeout client 75s
    timeout server 60s
    http-reuse always
listen front
    bind 127.0.0.1:{port}
    server gateway 127.0.0.1:{gateway_port} {options}
"""


@contextmanager
def looping(load: Load) -> Iterator[None]:
    load.begin(HEAD_START_S + load.seconds + 0.1, 0)
    time.sleep(HEAD_START_S)
    yield
    if (tally := load.end()).closed:
        raise BenchError(f"{load.name} dropped a flooding connection: {tally}")


def loops(text: str, bench: Bench, name: str, server: Server, key_number: int) -> Flood:
    text = text.replace(KEY_NUMBER, f"{key_number:0{len(KEY_NUMBER)}}")
    return partial(looping, Load(bench, name, server, Job(request=text, keys=1, connections=LOOPS, floods=True)))


def streams(flags: list[str], bench: Bench, _name: str, server: Server, key_number: int) -> Flood:
    @contextmanager
    def flood() -> Iterator[None]:
        milliseconds = round((HEAD_START_S + bench.options.seconds + 0.1) * 1000)
        process = bench.spawn(["h2load", f"--duration={milliseconds}ms", *flags,
                               "--header", f"x-api-key: {key(key_number)}",
                               f"http://127.0.0.1:{server.port}/v2/projects"], bench.load_cpus)
        time.sleep(HEAD_START_S)
        yield
        if process.wait() != 0:
            raise subprocess.CalledProcessError(process.returncode, "h2load")
    return flood


def share_kept(others: Load, flood: Flood) -> dict[str, float]:
    def rate() -> float:
        others.begin(others.seconds, 0)
        tally = others.end()
        if tally.failed or tally.closed or tally.refused:
            raise BenchError(f"{others.name} answered the others wrongly: {tally}")
        return tally.passed / tally.seconds

    alone = rate()
    with flood():
        beside = rate()
    return {"others' requests/s": beside, "% of their rate alone": 100 * beside / alone}


def behind_proxy(options: str, bench: Bench, gateway: Server) -> Server:
    config, port = bench.folder() / "front.cfg", free_port()
    config.write_text(SHARED_PROXY.format(port=port, gateway_port=gateway.port, options=options))
    return bench.start(["haproxy", "-db", "-f", config], port)


def compare(bench: Bench, case: str, job: Job, start_flood: Callable[[Bench, str, Server, int], Flood],
            way_in: Callable[[Bench, Server], Server] = lambda _bench, gateway: gateway) -> list[Row]:
    """The flood has a key of its own. If the others used it too, their round would wait for a deferred answer."""
    with bench.part() as part:
        drives = {}
        for name in contenders(part, job):
            server = way_in(part, start_gateway(part, name, replace(job, keys=job.keys + 1), start_origin(part)))
            drives[name] = partial(share_kept, Load(part, name, server, job), start_flood(part, name, server, job.keys))
        rows = part.interleave(case, drives)
    return rows


def decisions(bench: Bench, case: str, text: str, job: Job) -> list[Row]:
    port = free_port()
    job = replace(job, request=text, settings=f"decisions: 127.0.0.1:{port}")
    return compare(bench, case, job, partial(loops, text), lambda _bench, gateway: Server(gateway.pid, port))


def run(bench: Bench) -> list[Row]:
    weir, same = replace(OTHERS, contenders=("weir",)), partial(loops, request())
    question = json.dumps({"subject": f"user-{KEY_NUMBER}"})
    invented = request().replace(f"{KEY_PREFIX}{KEY_NUMBER}", f"invented_{SERIAL}")
    fleet = replace(weir, keys=200, per_second=100_000, settings=(
        "routes: [{match: /v2/projects, limits: {slow: {token_bucket: 100/s}}}]\n"
        f"store: redis://127.0.0.1:{start_store(bench).port}"))
    return [
        *compare(bench, "Flood", OTHERS, same),
        *compare(bench, "Flood, a connection per request", weir,
                 partial(loops, request(fields="Connection: close\r\n"))),
        *compare(bench, "Flood over HTTP/2", weir, partial(streams, ["--clients=8", "--max-concurrent-streams=128"])),
        *compare(bench, "Flood, pipelined", weir,
                 partial(streams, ["--h1", "--clients=64", "--max-concurrent-streams=16"])),
        *compare(bench, "Flood of invented keys", weir, partial(loops, invented)),
        *compare(bench, "Flood through a shared proxy", weir, same, partial(behind_proxy, "")),
        *compare(bench, "Flood through a shared HTTP/2 proxy", weir, same, partial(behind_proxy, "proto h2")),
        *decisions(bench, "Flood at /forward-auth", request("GET /forward-auth", "X-Forwarded-Uri: /v2\r\n"), weir),
        *decisions(bench, "Flood at /v1/decide", request("POST /v1/decide", body=question), weir),
        *compare(bench, "Flood in a fleet", fleet, partial(loops, request("GET /v2/projects"))),
    ]
