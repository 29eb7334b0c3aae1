"""The OpenAI and Anthropic SDKs through weir pace, with forty workers on each of two models' token buckets.

It runs for sixty times --seconds, and the mock's log is the judge. A bucket starts full, so its budget is its size
and what it regains. The mock takes 0.3 to 1.2 s to answer, which the time of a high-priority call includes.
"""

import json
from concurrent.futures import ThreadPoolExecutor

from rig.bench import HERE, Bench, free_port
from rig.table import Row

# Tokens a minute, and in an average prompt.
MODELS = {"small": (30_000, 700), "large": (2_000_000, 6000)}


def measure(bench: Bench, vendor: str) -> list[Row]:
    duration = 60 * bench.options.seconds
    with bench.part() as part:
        folder, api, port = part.folder(), free_port(), free_port()
        part.start(["node", HERE / "peers/model_api.mjs", api, folder / "log",
                    *(f"{model}={size}" for model, (size, _) in MODELS.items())], api, part.cpus)
        part.start(["env", f"WEIR_STATE_DIR={folder}", part.weir, "pace", "--upstream", f"http://127.0.0.1:{api}",
                    "--listen", port], port, part.cpus)
        seen = json.loads(part.output(["node", HERE / "peers/model_workers.mjs", vendor, f"http://127.0.0.1:{port}",
                                       str(duration + 1), *(f"{model}={each}" for model, (_, each) in MODELS.items())]))
        log = [line.split() for line in (folder / "log").read_text().splitlines()]
    end = float(log[0][0]) + duration
    figures = {"calls failed": seen["failures"], "429s": sum(status != "200" for _, status, _, _ in log),
               "slowest high-priority call, s": max(seen["urgent"])}
    for model, (size, _) in MODELS.items():
        passed = [(float(at), int(tokens)) for at, status, name, tokens in log
                  if name == model and status == "200" and float(at) < end]
        times = [at for at, _ in passed] + [end]
        figures[f"{model}: % of its tokens"] = 100 * sum(tokens for _, tokens in passed) / (size + size * duration / 60)
        figures[f"{model}: longest stall, s"] = max(later - earlier for earlier, later in zip(times, times[1:]))
    return [Row(f"Two models, {vendor} SDK", name, {"weir": [figure]}) for name, figure in figures.items()]


def run(bench: Bench) -> list[Row]:
    with ThreadPoolExecutor() as pool:
        tables = pool.map(lambda vendor: measure(bench, vendor), ["openai", "anthropic"])
    return [row for rows in tables for row in rows]
