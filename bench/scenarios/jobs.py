"""A job of 100,000 different POSTs with no limit in force: weir fetch --requests beside curl --parallel."""

import functools
import json
import os
import subprocess
import time
from pathlib import Path

from rig.bench import Bench, BenchError, Command
from rig.gateways import start_origin
from rig.table import Row

COUNT = 100_000
PARALLEL = 50
REPLY_BYTES = 100


def time_job(bench: Bench, command: Command, results: Path) -> dict[str, float]:
    """The program has the processors that the origin does not. Its memory is sampled, since a child's own account
    includes the parent that it was copied from."""
    results.unlink(missing_ok=True)
    start, peak_kilobytes = time.perf_counter(), 0
    with results.open("ab") if command[0] == "curl" else open(os.devnull, "wb") as output:
        child = subprocess.Popen([str(word) for word in command], stdout=output)
    os.sched_setaffinity(child.pid, bench.cpus[:-1] or bench.cpus)
    while child.poll() is None:
        lines = Path(f"/proc/{child.pid}/status").read_text().splitlines()
        peak_kilobytes = next((int(line.split()[1]) for line in lines if line.startswith("VmHWM")), peak_kilobytes)
        time.sleep(0.01)
    seconds = time.perf_counter() - start
    if child.returncode or results.stat().st_size < COUNT * REPLY_BYTES:
        raise BenchError(f"{command[0]} ended with status {child.returncode} after {results.stat().st_size} bytes")
    return {"requests/s": COUNT / seconds, "peak MB": peak_kilobytes / 1000}


def run(bench: Bench) -> list[Row]:
    url, folder = f"http://127.0.0.1:{start_origin(bench, REPLY_BYTES).port}/items", bench.folder()
    requests, config, results = folder / "in.jsonl", folder / "curl.conf", folder / "out.jsonl"
    bodies = [{"name": f"customer {number}", "plan": "team"} for number in range(COUNT)]
    requests.write_text("".join(json.dumps({"id": number, "url": url, "json": body}) + "\n"
                                for number, body in enumerate(bodies)))
    config.write_text("next\n".join(f'url = "{url}"\njson = {json.dumps(json.dumps(body))}\n'
                                    f'header = "Idempotency-Key: {number:036}"\n'
                                    for number, body in enumerate(bodies)))
    curl: Command = ["curl", "--no-progress-meter", "--parallel", "--parallel-max", PARALLEL]
    commands: dict[str, Command] = {
        "weir": [bench.weir, "fetch", "--parallel", PARALLEL, "--idempotent",
                 "--requests", requests, "--results", results],
        # Each of these writes is noted on the disk before it leaves.
        "weir, no keys": [bench.weir, "fetch", "--parallel", PARALLEL, "--requests", requests, "--results", results],
        "curl": [*curl, "--config", config],
        # Not the same job, but curl at its fastest: it has no file to read.
        "curl, one body": [*curl, "--json", json.dumps(bodies[0]), f"{url}/[1-{COUNT}]"],
    }
    return bench.interleave("Send 100,000 POSTs", {name: functools.partial(time_job, bench, command, results)
                                                   for name, command in commands.items()})
