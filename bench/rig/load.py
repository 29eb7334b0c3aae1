"""Load on a server, and what it costs."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from .bench import Bench, BenchError, Server
from .gateways import contenders, start_gateway, start_origin
from .job import Job
from .table import Row


@dataclass
class Tally:
    passed: int
    seconds: float
    refused: int = 0
    failed: int = 0
    closed: int = 0  # connections that the server ended unasked
    p50_us: int = 0
    p99_us: int = 0
    longest_us: int = 0

    @property
    def requests(self) -> int:
        return self.passed + self.refused


class Load:
    """A load generator with its connections open. Every round checks that the answers were the right ones."""

    def __init__(self, bench: Bench, name: str, server: Server, job: Job) -> None:
        self.name, self.server, self.job, self.seconds = name, server, job, bench.options.seconds
        request = bench.folder() / "request"
        request.write_bytes(job.request.encode())
        self._process = bench.spawn([bench.tool("load"), server.port, request, job.connections, job.keys],
                                    bench.load_cpus)
        self._round(0, 0)

    def flat_out(self) -> Tally:
        return self._round(self.seconds, 0)

    def latency(self) -> dict[str, float]:
        tally = self._round(self.seconds, self.job.rate)
        return {f"p50 us at {self.job.rate:,}/s": tally.p50_us, f"p99 us at {self.job.rate:,}/s": tally.p99_us}

    def begin(self, seconds: float, rate: int) -> None:
        """Starts a round, which `end` waits for and does not judge."""
        print(round(seconds * 1000), rate, file=self._process.stdin, flush=True)

    def end(self) -> Tally:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise BenchError(f"the load on {self.name} ended early")
        return Tally(**json.loads(line))

    def _round(self, seconds: float, rate: int) -> Tally:
        self.begin(seconds, rate)
        tally = self.end()
        if self.job.floods:
            return tally
        if tally.failed or tally.closed or (tally.passed > self.job.keys if self.job.refuse else tally.refused):
            raise BenchError(f"{self.name} answered wrongly: {tally}")
        return tally


def measure_cost(bench: Bench, case: str, drives: Mapping[str, tuple[Server, Callable[[], Tally]]]) -> list[Row]:
    """Processor time per request and requests a second, for servers that each have a way to drive a round.

    A server is charged from the start of its turn to the start of its next, so work that it puts off counts.
    """
    clocks: dict[str, list[float]] = {name: [] for name in drives}
    tallies: dict[str, list[Tally]] = {name: [] for name in drives}
    for _ in range(bench.options.rounds + 1):
        for name, (server, drive) in drives.items():
            clocks[name].append(server.cpu_seconds())
            tallies[name].append(drive())
    cost, pace = Row(case, "CPU us/request", {}), Row(case, "requests/s", {})
    for name, (server, _drive) in drives.items():
        starts, counted = clocks[name][1:] + [server.cpu_seconds()], tallies[name][1:]
        cost.rounds[name] = [(end - start) * 1e6 / tally.requests
                             for start, end, tally in zip(starts, starts[1:], counted)]
        pace.rounds[name] = [tally.requests / tally.seconds for tally in counted]
    return [cost, pace]


def compare(bench: Bench, case: str, job: Job) -> list[Row]:
    """Starts the job's contenders before an origin each, measures them, and stops them."""
    with bench.part() as part:
        loads = [Load(part, name, start_gateway(part, name, job, start_origin(part, job.reply_bytes)), job)
                 for name in contenders(part, job)]
        rows = measure_cost(part, case, {load.name: (load.server, load.flat_out) for load in loads})
        if job.rate:
            rows += part.interleave(case, {load.name: load.latency for load in loads})
    return rows
