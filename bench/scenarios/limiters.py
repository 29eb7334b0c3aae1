"""A minute's job with weir fetch against other people's limiters, in Node, Python, nginx and HAProxy.

Each route gets a process with more URLs than its limit allows, which is stopped after sixty times --seconds. The
server's log is the judge, and a case shows its worst route. All of them run at once, since they mostly wait.
"""

import math
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from rig.bench import HERE, Bench, Command, free_port
from rig.logged_nginx import nginx_command
from rig.table import Row

STAGGER_S = 0.5

HAPROXY = """
frontend api
    mode http
    bind 127.0.0.1:%(port)d
    timeout client 1m
    log stdout format raw local0
    log-format "%%Ts.%%ms %%ST %%HP"
    stick-table type ip size 1k expire 1m store http_req_rate(%(seconds)ds)
    http-request track-sc0 src
    http-request deny deny_status 429 if { sc_http_req_rate(0) gt %(count)d }
    http-request return status 200
"""


@dataclass
class Case:
    name: str
    server: str
    routes: dict[str, tuple[int, int]]  # so many requests in so many seconds
    burst: int = 0
    parallel: int = 8


CASES = [
    Case("express-rate-limit, 10/s", "express", {"items": (10, 1)}),
    Case("express-rate-limit, 20 in 3 s", "express", {"items": (20, 3)}),
    Case("express-rate-limit, three routes", "express", {"slow": (2, 5), "fast": (40, 2), "twin": (40, 2)}),
    Case("express-rate-limit, draft 6", "draft-6", {"items": (10, 1)}),
    Case("express-rate-limit, draft 7", "draft-7", {"items": (20, 3)}),
    Case("express-rate-limit, draft 8, three routes", "draft-8", {"slow": (2, 5), "fast": (40, 2), "twin": (40, 2)}),
    Case("@fastify/rate-limit, 20 in 2 s", "fastify", {"items": (20, 2)}),
    Case("Flask-Limiter, 10/s", "flask", {"items": (10, 1)}),
    Case("Flask-Limiter, 20 in 3 s", "flask", {"items": (20, 3)}),
    Case("Django REST framework, 10/s", "django", {"items": (10, 1)}),
    Case("Django REST framework, 20/s, one at a time", "django", {"items": (20, 1)}, parallel=1),
    Case("nginx, 20/s, burst 10", "nginx", {"items": (20, 1)}, burst=10),
    Case("nginx, 10/s, no burst", "nginx", {"items": (10, 1)}),
    Case("nginx, 20/s, burst 5, one at a time", "nginx", {"items": (20, 1)}, burst=5, parallel=1),
    Case("HAProxy, 20/s", "haproxy", {"items": (20, 1)}),
    Case("HAProxy, 100 in 10 s", "haproxy", {"items": (100, 10)}),
]


def server_command(case: Case, folder: Path, port: int) -> Command:
    count, seconds = next(iter(case.routes.values()))
    if case.server == "nginx":
        burst = f"burst={case.burst} nodelay" if case.burst else ""
        return nginx_command(folder, port, count, f"limit_req zone=all {burst}; empty_gif;")
    if case.server == "haproxy":
        (folder / "haproxy.cfg").write_text(HAPROXY % {"port": port, "count": count, "seconds": seconds})
        return ["sh", "-c", 'exec haproxy -db -f "$0/haproxy.cfg" >"$0/log"', folder]
    program: Command = ["node", HERE / "peers/node_limiters.mjs"]
    if case.server in ("flask", "django"):
        program = [sys.executable, "-B", HERE / "peers/python_limiters.py"]
    return [*program, case.server, port, folder / "log",
            *(f"{route}={count}/{seconds}" for route, (count, seconds) in case.routes.items())]


def run_job(bench: Bench, case: Case, folder: Path, port: int, duration: float) -> None:
    callers, state = [], bench.folder()
    for route, (count, seconds) in case.routes.items():
        urls = (f"http://127.0.0.1:{port}/{route}/{n}\n" for n in range(count * math.ceil(2 * duration / seconds + 2)))
        (folder / route).write_text("".join(urls))
        command = ["env", f"WEIR_STATE_DIR={state}", bench.weir, "fetch", "-s", "--parallel", case.parallel,
                   "--input", folder / route]
        callers.append(subprocess.Popen([*map(str, command)], stdout=subprocess.DEVNULL))
    time.sleep(duration + 1)
    for caller in callers:
        caller.kill()
        caller.wait()


def measure(bench: Bench, case: Case) -> dict[str, float]:
    duration = 60 * bench.options.seconds
    with bench.part() as part:
        folder, port = part.folder(), free_port()
        part.start(server_command(case, folder, port), port, part.cpus)
        run_job(part, case, folder, port, duration)
        lines = [line.split() for line in (folder / "log").read_text().splitlines()]
    shares, answers, refused = [], 0, 0
    for route, (count, seconds) in case.routes.items():
        log = [(float(at), status) for at, status, path in lines if path.startswith(f"/{route}/")]
        statuses = [status for at, status in log if at < log[0][0] + duration]
        shares.append(statuses.count("200") / (count * math.ceil(duration / seconds) + case.burst))
        answers += len(statuses)
        refused += len(statuses) - statuses.count("200")
    return {"% of the budget": 100 * min(shares), "refused": refused, "% refused": 100 * refused / answers}


def run(bench: Bench) -> list[Row]:
    runs = []
    with ThreadPoolExecutor(len(CASES)) as pool:
        for case in CASES:
            runs.append(pool.submit(measure, bench, case))
            time.sleep(STAGGER_S)
    return [Row(case.name, name, {"weir": [figure]})
            for case, running in zip(CASES, runs) for name, figure in running.result().items()]
