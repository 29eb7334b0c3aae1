"""Eight processes on one key's budget: weir fetch, scripts behind weir pace, curl --retry and urllib3's Retry.

An nginx is the API, or stands in front of Weir, and its log is the judge. Each case runs once, with a job that the
limit permits in twenty times --seconds. The share is that shortest time, over the time taken.
Callers that are still at it after three times as long are stopped.
"""

import math
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from rig.bench import Bench, Command, free_port
from rig.gateways import start_origin
from rig.logged_nginx import nginx_command
from rig.table import Row

PROCESSES = 8
PER_SECOND = 40
BURST = 10
RETRIES = 4
STAGGER_S = 0.6
KEY = "Bearer bench-key"

FIXED_WINDOW = """content_by_lua_block {
    local now, header, limit = ngx.now(), ngx.header, %d
    local reset = math.floor(now) + 1
    local left = limit - ngx.shared.windows:incr(reset, 1, 0, 5)
    local shown = math.max(left, 0)
    %s
    ngx.status = left < 0 and 429 or 200
    ngx.print("ok")
}"""
PLAIN = "header.x_ratelimit_limit, header.x_ratelimit_remaining, header.x_ratelimit_reset = limit, shown, reset "
RETRY_AFTER = " if left < 0 then header.retry_after = 1 end"
GITHUB = PLAIN + "header.x_ratelimit_resource = 'core'"
DISCORD = PLAIN + ("header.x_ratelimit_bucket = '7f3b' "
                   "header.x_ratelimit_reset_after = ('%.3f'):format(reset - now)") + RETRY_AFTER
OPENAI = ("header.x_ratelimit_limit_requests, header.x_ratelimit_remaining_requests = limit, shown "
          "header.x_ratelimit_reset_requests = math.ceil((reset - now) * 1000) .. 'ms'") + RETRY_AFTER

SCRIPT = """
import sys, urllib3
retry = urllib3.Retry(int(sys.argv[1]), backoff_factor=1, status_forcelist=[429], raise_on_status=False)
pool = urllib3.PoolManager(retries=retry, headers={"Authorization": sys.argv[2]})
for url in sys.argv[3:]:
    pool.request("GET", url)
"""


@dataclass
class Case:
    name: str
    kind: str  # bucket, sliding or fixed
    location: str = ""
    weir_limit: str = ""

    def shortest_seconds(self, count: int, start: float) -> float:
        if self.kind == "bucket":
            return (count - BURST) / PER_SECOND
        return math.ceil(count / PER_SECOND) - 1 - (start % 1 if self.kind == "fixed" else 0)


CASES = [
    Case("Weir, token bucket", "bucket", weir_limit=f"token_bucket: {PER_SECOND}/s, burst: {BURST}"),
    Case("Weir, sliding window", "sliding", weir_limit=f"sliding_window: {PER_SECOND}/s"),
    Case("GitHub's dialect", "fixed", FIXED_WINDOW % (PER_SECOND, GITHUB)),
    Case("OpenAI's dialect", "fixed", FIXED_WINDOW % (PER_SECOND, OPENAI)),
    Case("Discord's dialect", "fixed", FIXED_WINDOW % (PER_SECOND, DISCORD)),
    Case("nginx limit_req", "bucket",
         f"limit_req zone=all burst={BURST - 1} nodelay; limit_req_status 429; empty_gif;"),
]


def start_weir(bench: Bench, limit: str) -> str:
    config, port = bench.folder() / "weir.yaml", free_port()
    config.write_text(f"listen: 127.0.0.1:{port}\nadmin: 'off'\nupstream: http://127.0.0.1:{start_origin(bench).port}\n"
                      f"tiers: {{only: {{second: {{{limit}}}}}}}\n")
    bench.start([bench.weir, "serve", "-c", config], port)
    return f"proxy_pass http://127.0.0.1:{port};"


def prepare_callers(bench: Bench, contender: str, base_url: str) -> tuple[Command, str]:
    """The command that each process runs, before its URLs; and the base of those."""
    weir: Command = ["env", f"WEIR_STATE_DIR={bench.folder()}", bench.weir]
    if contender == "weir":
        return [*weir, "fetch", "-H", f"Authorization: {KEY}"], base_url
    if contender == "curl --retry":
        return ["curl", "--retry", str(RETRIES), "-H", f"Authorization: {KEY}"], base_url
    if contender == "urllib3 Retry":
        return [sys.executable, "-c", SCRIPT, str(RETRIES), KEY], base_url
    port = free_port()
    bench.start([*weir, "pace", "--upstream", base_url, "--listen", port], port)
    return [sys.executable, "-c", SCRIPT, "0", KEY], f"http://127.0.0.1:{port}"


def finish(callers: list[subprocess.Popen[bytes]], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for process in callers:
        try:
            process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def measure(bench: Bench, case: Case, contender: str) -> dict[str, float]:
    each = math.ceil(20 * bench.options.seconds + 1) * PER_SECOND // PROCESSES
    with bench.part() as part:
        folder, port = part.folder(), free_port()
        location = case.location or start_weir(part, case.weir_limit)
        part.start(nginx_command(folder, port, PER_SECOND, location), port)
        command, base_url = prepare_callers(part, contender, f"http://127.0.0.1:{port}")
        callers = [subprocess.Popen([*map(str, command), *(f"{base_url}/items/{caller}-{n}" for n in range(each))],
                                    stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
                   for caller in range(PROCESSES)]
        finish(callers, 3 * each * PROCESSES / PER_SECOND)
        log = [line.split() for line in (folder / "log").read_text().splitlines()]
    passed = sum(status == "200" for _, status, _ in log)
    refusals = Counter(path for _, status, path in log if status != "200")
    lost = sum(count > RETRIES for count in refusals.values())
    start, seconds = float(log[0][0]), float(log[-1][0]) - float(log[0][0])
    return {"429s provoked": len(log) - passed, "requests lost": lost,
            "requests unfinished": each * PROCESSES - passed - lost, "seconds": seconds,
            "% of the permitted throughput": 100 * case.shortest_seconds(passed, start) / seconds}


def measure_together(bench: Bench, contenders: list[str]) -> dict[tuple[str, str], dict[str, float]]:
    """Every run has an API of its own and is mostly asleep, so they overlap. Only starting takes a processor."""
    runs = {}
    with ThreadPoolExecutor(len(CASES) * len(contenders)) as pool:
        for contender in contenders:
            for case in CASES:
                runs[case.name, contender] = pool.submit(measure, bench, case, contender)
                time.sleep(STAGGER_S)
    return {key: running.result() for key, running in runs.items()}


def run(bench: Bench) -> list[Row]:
    contenders = ["weir"] if bench.options.only else ["weir", "weir pace", "curl --retry", "urllib3 Retry"]
    figures = measure_together(bench, contenders[::-1])  # the slowest start first
    return [Row(f"8 processes, {PER_SECOND}/s: {case.name}", name,
                {who: [figures[case.name, who][name]] for who in contenders})
            for case in CASES for name in figures[case.name, "weir"]]
