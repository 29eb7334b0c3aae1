"""A polite key beside one with 14 loops, at a leaky bucket that they share."""

from dataclasses import replace

from rig.bench import Bench
from rig.gateways import start_gateway, start_origin
from rig.job import KEY_NUMBER, KEY_PREFIX, Job, key, request
from rig.load import Load
from rig.table import Row

HOG = Job(keys=1, connections=14, floods=True)
POLITE = replace(HOG, connections=1, request=request().replace(KEY_PREFIX + KEY_NUMBER, key(1)))
POLITE_RATE = 20


def run(bench: Bench) -> list[Row]:
    job = Job(keys=2, settings="limits: {pace: {leaky_bucket: 100/s, queue: 10, per: global}}")
    server = start_gateway(bench, "weir", job, start_origin(bench))
    hog, polite = (Load(bench, "weir", server, caller) for caller in (HOG, POLITE))

    def measure() -> dict[str, float]:
        hog.begin(bench.options.seconds, 0)
        polite.begin(bench.options.seconds, POLITE_RATE)
        own, other = polite.end(), hog.end()
        return {"% of the polite key's served": 100 * own.passed / own.requests, "its p99 ms": own.p99_us / 1000,
                "served/s in all, of 100": own.passed / own.seconds + other.passed / other.seconds}

    return bench.interleave("14 loops at a shared queue", {"weir": measure})
