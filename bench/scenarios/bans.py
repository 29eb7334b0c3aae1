"""Requests from ever-changing addresses that lie between 100,000 banned networks, beside the same with no bans."""

from rig.bench import Bench, Server, free_port
from rig.gateways import serve_command, start_origin, write_config, write_keys
from rig.job import Job, request
from rig.load import Load, measure_cost
from rig.table import Row

NETWORKS = 100_000
ADDRESS = "1??.1??.1??.1??"  # bench_load fills it in, so the last number is never under 100


def start(bench: Bench, job: Job, networks: int) -> Server:
    port = free_port()
    config = write_config(bench, "weir", job, port, start_origin(bench))
    bench.output([bench.weir, "key", "import", "-c", config, write_keys(config.parent, job.keys)])
    if networks:
        blocklist = config.parent / "blocklist.txt"
        blocklist.write_text("".join(f"1{n // 1000:02}.1{n // 10 % 100:02}.1{n % 10}0.0/26\n" for n in range(networks)))
        bench.output([bench.weir, "ban", "add", "-c", config, "--file", blocklist])
    return bench.start(serve_command(bench, config), port, bench.cpus[:job.workers])


def run(bench: Bench) -> list[Row]:
    job = Job(request(fields=f"X-Forwarded-For: {ADDRESS}\r\n"), settings="trusted_proxies: [127.0.0.1]")
    loads = [Load(bench, name, start(bench, job, networks), job)
             for name, networks in (("weir", 0), ("100,000 banned", NETWORKS))]
    return measure_cost(bench, "No bans", {load.name: (load.server, load.flat_out) for load in loads})
