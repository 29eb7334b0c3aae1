"""What statements add to a request, how fast a month is exported, and the disk that 400 days take."""

import json
import os
import subprocess
import time
from functools import partial
from pathlib import Path

from rig.bench import Bench, BenchError
from rig.gateways import start_gateway, start_origin
from rig.job import Job
from rig.load import Load, measure_cost
from rig.table import Row

ACCOUNTS = 100_000


def fill(bench: Bench, kind: str, keys: int, days: int) -> Path:
    folder = bench.folder()
    bench.output([bench.tool("statements"), folder, kind, keys, days])
    return folder


def added(bench: Bench, keys: int, per_second: int, request_us: float) -> dict[str, float]:
    """Statements cannot be turned off, so their share of a request's time is measured apart."""
    with bench.part() as part:
        steps = json.loads(part.output([part.tool("statements"), part.folder(), "traffic", keys, per_second],
                                       part.cpus[:1]))
    return {"ns/request": sum(steps.values()), "% of a request": sum(steps.values()) / 10 / request_us}


def requests(bench: Bench, keys: int) -> list[Row]:
    case = f"Statements, {keys:,} keys"
    with bench.part() as part:
        job = Job(keys=keys)
        load = Load(part, "weir", start_gateway(part, "weir", job, start_origin(part)), job)
        cost, pace = measure_cost(part, case, {"weir": (load.server, load.flat_out)})
    measure = partial(added, bench, keys, round(max(pace.rounds["weir"])), min(cost.rounds["weir"]))
    return [cost, *bench.interleave(case, {"weir": measure})]


def peak_megabytes(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1000 for line in lines if line.startswith("VmHWM")), 0)


def export(bench: Bench, folder: Path, accounts: int) -> dict[str, float]:
    command = [bench.weir, "usage", "export", "--data-dir", folder, "--month", "2027-01", "--by", "account"]
    start, lines, peak = time.perf_counter(), 0, 0.0
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as process:
        assert process.stdout
        while piece := os.read(process.stdout.fileno(), 1 << 20):
            lines, peak = lines + piece.count(b"\n"), max(peak, peak_megabytes(process.pid))
    if lines != accounts + 1:
        raise BenchError(f"the export has {lines} lines")
    return {"seconds": time.perf_counter() - start, "peak MB": peak}


def run(bench: Bench) -> list[Row]:
    rows = requests(bench, 1000) + requests(bench, ACCOUNTS)
    for accounts in ACCOUNTS // 10, ACCOUNTS:
        measure = partial(export, bench, fill(bench, "history", accounts, 31), accounts)
        rows += bench.interleave(f"Export, a month of {accounts:,} accounts", {"weir": measure})
    for kind, name in ("history", "bytes/key"), ("models", "bytes/key, with a model"):
        size = (fill(bench, kind, 1000, 400) / "statements.db").stat().st_size
        rows.append(Row("Statements, 400 days", name, {"weir": [size / 1000]}))
    return rows
