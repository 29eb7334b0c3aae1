"""A million accounts beside a million keys: listing, searching and starting. Weir's column has the accounts."""

import functools
import time
from http.client import HTTPConnection
from pathlib import Path

from rig.bench import Bench, BenchError, free_port
from rig.gateways import serve_command, start_origin, write_config
from rig.job import Job, key
from rig.table import Row

COUNT = 1_000_000
TOKEN = "the-benchmark's-admin-token"


def milliseconds_to_get(port: int, target: str) -> float:
    start = time.perf_counter()
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("GET", target, headers={"Authorization": f"Bearer {TOKEN}"})
    if (status := connection.getresponse().status) != 200:
        raise BenchError(f"{target} got {status}")
    return (time.perf_counter() - start) * 1000


def measure(bench: Bench, config: Path, admin_port: int, kind: str) -> dict[str, float]:
    listing: list[str | Path] = [bench.weir, kind, "list", "-c", config]
    figures = {"list s": bench.seconds_to_run(listing),
               "search s": bench.seconds_to_run([*listing, "--search", "org-123456"])}
    with bench.part() as part:
        start = time.perf_counter()
        part.start(serve_command(part, config), admin_port)
        milliseconds_to_get(admin_port, "/v1/status")
        figures["start-up s"] = time.perf_counter() - start
        figures["API page ms"] = milliseconds_to_get(admin_port, f"/v1/{kind}s")
        figures["API search ms"] = milliseconds_to_get(admin_port, f"/v1/{kind}s?search=org-123456")
    return figures


def run(bench: Bench) -> list[Row]:
    origin, admin_port, csv = start_origin(bench), free_port(), bench.scratch / "keys.csv"
    records, keys = bench.folder(), bench.folder()
    jobs = (Job(admin_port=admin_port, settings=f"admin_token: {TOKEN}\ndata_dir: {data}") for data in (records, keys))
    with_records, with_keys = (write_config(bench, "weir", job, free_port(), origin) for job in jobs)
    bench.output([bench.tool("accounts"), records, COUNT, "bench"])
    csv.write_text("key,account\n" + "".join(f"{key(number)},org-{number}\n" for number in range(COUNT)))
    bench.output([bench.weir, "key", "import", "-c", with_keys, csv])
    return bench.interleave("A million accounts", {
        "weir": functools.partial(measure, bench, with_records, admin_port, "account"),
        "accounts that only keys name": functools.partial(measure, bench, with_keys, admin_port, "account"),
        "those keys": functools.partial(measure, bench, with_keys, admin_port, "key"),
    })
