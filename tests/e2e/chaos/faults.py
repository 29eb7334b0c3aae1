"""What goes wrong. Each fault is a generator, which yields once while it is in force."""

import threading
import time
from collections import defaultdict
from contextlib import suppress

from harness import wait_until
from harness.clock import DAY, HOUR
from harness.redis import RedisError

from .history import Fault

STEPS = [90, 25 * HOUR, 40 * DAY, -90, -25 * HOUR, -40 * DAY]


def reload(fleet, index, rng):
    fleet.gateways[index].reload(fleet.config(index, extra_rate=rng.choice(["3M/day", "3M/month", "2M/h"])))
    yield


def kill_gateway(fleet, index, _rng):
    fleet.gateways[index].kill()
    yield
    fleet.gateways[index].start()


def stop_gateway(fleet, index, rng):
    fleet.relays[index].cut = rng.random() < 0.5
    assert fleet.gateways[index].stop() == 0
    yield
    fleet.gateways[index].start()
    fleet.relays[index].cut = False


def partition(fleet, index, _rng):
    fleet.relays[index].cut = True
    yield
    fleet.relays[index].cut = False


def step_gateway_clock(fleet, index, rng):
    yield from _step(fleet.clocks[index], rng)


def step_store_clock(fleet, _index, rng):
    yield from _step(fleet.store_clock, rng)


def _step(clock, rng):
    right = clock.offset
    clock.set(right + rng.choice(STEPS))
    yield
    clock.set(right)


def slow_store(fleet, _index, rng):
    for relay in fleet.relays:
        relay.delay_s = fleet.timeout_s * rng.choice([0.16, 0.4, 0.56, 0.9, 1.2])
    yield
    for relay in fleet.relays:
        relay.delay_s = 0


def freeze_store(fleet, _index, _rng):
    fleet.store.pause()
    yield
    fleet.store.resume()


def restart_store(fleet, _index, _rng):
    fleet.store.kill()
    yield
    fleet.store.start()
    wait_until(lambda: _has_loaded(fleet.store), "the store to load its file", timeout=300)


def _has_loaded(store):
    """It listens for many seconds before that, late in a long run."""
    with suppress(RedisError):
        return store.call("PING")


def kill_gateway_in_an_outage(fleet, index, _rng):
    fleet.relays[index].cut = True
    fleet.gateways[index].kill()
    fleet.gateways[index].start()
    yield
    fleet.relays[index].cut = False


# Each fault, the parts that it needs to itself, and whom it cuts off: nobody, its "own" gateway, or "all".
FAULTS = [
    (reload, ["gateway {}"], None),
    (kill_gateway, ["gateway {}"], "own"),
    (stop_gateway, ["gateway {}", "link {}"], "own"),
    (partition, ["link {}"], "own"),
    (kill_gateway_in_an_outage, ["gateway {}", "link {}"], "own"),
    (step_gateway_clock, ["clock {}"], None),
    (step_store_clock, ["store's clock"], None),
    (slow_store, ["links"], "all"),
    (freeze_store, ["store"], "all"),
    (restart_store, ["store"], "all"),
]


def run_round(fleet, history, rng, pool, pace_s):
    """Every fault once, in a random order. One starts about every `pace_s`, and many overlap."""
    locks = defaultdict(threading.Lock)

    def run(steps, fault, parts, lasts_s):
        for part in parts:
            part.acquire()
        try:
            fault.began = time.monotonic()
            history.faults.append(fault)
            for _ in steps:
                time.sleep(lasts_s)
            fault.ended = time.monotonic()
        finally:
            for part in parts:
                part.release()

    running, everyone = [], tuple(range(len(fleet.gateways)))
    for action, parts, reach in rng.sample(FAULTS, len(FAULTS)):
        index = rng.choice(everyone)
        fault = Fault(f"{action.__name__} {index}", {None: (), "own": (index,), "all": everyone}[reach])
        steps = action(fleet, index, type(rng)(rng.random()))
        running.append(pool.submit(run, steps, fault, [locks[part.format(index)] for part in parts],
                                   rng.uniform(0.3, 3)))
        time.sleep(rng.uniform(0, 2 * pace_s))
    for future in running:
        future.result()
