"""What counting usage costs, and how fast the dashboard's queries are with a million active keys."""

import json
import time
from functools import partial
from http.client import HTTPConnection

from rig.bench import Bench, BenchError, free_port
from rig.gateways import serve_command, start_gateway, start_origin, write_config
from rig.job import Job, key
from rig.load import Load
from rig.table import Row

TOKEN = "a-token-for-the-benchmark-alone"
KEYS = 1_000_000


def counting(bench: Bench, keys: int, per_second: int, seconds: int, refuse: bool, pause_s: int) -> dict[str, float]:
    """On a simulated clock, for long enough that saving and summing are in the figure."""
    with bench.part() as part:
        figures: dict[str, float] = json.loads(part.output(
            [part.tool("usage"), part.folder(), keys, per_second, seconds, int(refuse), pause_s], part.cpus[:1]))
    return figures


def ask(port: int, target: str, body: dict[str, object] | None = None) -> tuple[bytes, float]:
    """The answer, and its milliseconds."""
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    start = time.perf_counter()
    connection.request("POST" if body else "GET", target, json.dumps(body) if body else None,
                       {"Authorization": f"Bearer {TOKEN}"})
    response = connection.getresponse()
    if response.status != 200:
        raise BenchError(f"{target} answered {response.status}")
    return response.read(), (time.perf_counter() - start) * 1000


def queries(load: Load, port: int) -> dict[str, float]:
    load.flat_out()
    key_id = json.loads(ask(port, "/v1/ranking")[0])["callers"][0]["caller"]
    targets = ["/v1/ranking", "/v1/ranking?limit=50", "/v1/usage?range=15m", "/v1/usage?range=7d",
               "/v1/keys/{id}/usage?range=7d", "/v1/keys/{id}/usage?range=15m",
               "/v1/callers/ip:127.0.0.1/usage?range=15m", "/v1/keys?limit=50", "/v1/keys?search=nobody",
               "/v1/bans", "/metrics"]
    return {f"{target}, ms": ask(port, target.format(id=key_id))[1] for target in targets}


def searches(port: int) -> dict[str, float]:
    texts = ["nobody", "КЛИЕНТ 123456", "customer 123456", "654321", "k_"]
    return {f"/v1/key-search {text}, ms": ask(port, "/v1/key-search", {"search": text, "limit": 50})[1]
            for text in texts}


def named_keys(bench: Bench) -> list[Row]:
    """Every key has a name and an account, and half of the names are in Cyrillic."""
    with bench.part() as part:
        job, port = Job(admin_port=free_port(), settings=f"admin_token: {TOKEN}"), free_port()
        config = write_config(part, "weir", job, port, start_origin(part))
        keys = config.parent / "keys.csv"
        lines = (f"{key(n)},{'Клиент' if n % 2 else 'Customer'} {n},account-{n // 5}\n" for n in range(KEYS))
        keys.write_text("key,name,account\n" + "".join(lines), encoding="utf-8")
        part.output([part.weir, "key", "import", "-c", config, keys])
        part.start(serve_command(part, config), job.admin_port, part.cpus[:1])
        rows = part.interleave("Search, a million named keys", {"weir": partial(searches, job.admin_port)})
    return rows


def dashboard(bench: Bench, case: str, refuse: bool) -> list[Row]:
    with bench.part() as part:
        job = Job(keys=KEYS, refuse=refuse, admin_port=free_port(), settings=f"admin_token: {TOKEN}")
        load = Load(part, "weir", start_gateway(part, "weir", job, start_origin(part)), job)
        sent = 0
        while sent < 2 * KEYS:  # so that most keys have been used
            sent += load.flat_out().requests
        rows = part.interleave(case, {"weir": partial(queries, load, job.admin_port)})
    return rows


def run(bench: Bench) -> list[Row]:
    rows = bench.interleave("Usage, admitting", {"weir": partial(counting, bench, 100_000, 50_000, 120, False, 0)})
    rows += bench.interleave("Usage, refusing", {"weir": partial(counting, bench, 1000, 120_000, 120, True, 0)})
    week = counting(bench, KEYS, 200_000, 7 * 24, False, 3599)
    rows += [Row("Usage, a week", name, {"weir": [figure]}) for name, figure in week.items() if "week" in name]
    rows += dashboard(bench, "Dashboard, a million keys", False) + named_keys(bench)
    return rows + dashboard(bench, "Dashboard, all refused", True)
