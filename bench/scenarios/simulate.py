"""`weir simulate` beside GoAccess on one nginx log, and its memory as the log grows."""

import json
import os
import subprocess
import time

from rig.bench import Bench, BenchError, Command
from rig.table import Row

LINES, CALLERS = 500_000, 10_000
STREAMED = {1_000_000: CALLERS, 10_000_000: CALLERS, 5_000_000: 1_000_000}
CONFIG = """
tiers: {everyone: {second: {token_bucket: 10/s}, hour: {sliding_window: 10000/h}}}
routes:
  - {match: "GET /v1/reports/{id}", cost: 5}
  - {match: "POST /v1/carts/{id}", limits: {carts: {fixed_window: 100/min}}}
"""


def generate(bench: Bench, lines: int, callers: int) -> list[str]:
    return [str(bench.tool("access_log")), str(lines), str(callers)]


def lines_a_second(bench: Bench, command: Command) -> dict[str, float]:
    start = time.perf_counter()
    result = json.loads(bench.output(command, bench.cpus[:1]))
    seconds = time.perf_counter() - start
    if (result["general"]["valid_requests"] if "general" in result else result["requests"]) != LINES:
        raise BenchError(f"{command[0]} did not read every line")
    return {"lines/s": LINES / seconds}


def peak_megabytes(generator: list[str], command: Command) -> float:
    with subprocess.Popen(generator, stdout=subprocess.PIPE) as source:
        process = subprocess.Popen([*map(str, command), "-"], stdin=source.stdout, stdout=subprocess.DEVNULL)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode != 0:
        raise BenchError(f"{command[0]} failed on a streamed log")
    return float(usage.ru_maxrss) / 1024


def run(bench: Bench) -> list[Row]:
    log, config = bench.scratch / "access.log", bench.scratch / "weir.yaml"
    config.write_text(CONFIG)
    with log.open("w") as file:
        subprocess.run(generate(bench, LINES, CALLERS), stdout=file, check=True)
    weir: Command = [bench.weir, "simulate", "-c", config, "--json"]
    goaccess: Command = ["goaccess", log, "--no-global-config", "--log-format=COMBINED", "--no-progress", "-o", "json"]
    rows = bench.interleave(f"An nginx log, {CALLERS:,} callers", {
        "weir": lambda: lines_a_second(bench, [*weir, log]), "GoAccess": lambda: lines_a_second(bench, goaccess)})
    return rows + [Row(f"{lines:,} lines, {callers:,} callers", "peak MiB",
                       {"weir": [peak_megabytes(generate(bench, lines, callers), weir)]})
                   for lines, callers in STREAMED.items()]
