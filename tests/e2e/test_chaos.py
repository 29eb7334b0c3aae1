"""Three gateways keep their promises through every kind of failure at once.

CHAOS_SEED chooses the faults and the calls, and CHAOS_SECONDS how long the slow run lasts.
"""

import faulthandler
import json
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import pytest
import yaml

from chaos.callers import ROLES, Caller, Origin
from chaos.checker import GATEWAYS, SETTLING_S, violations
from chaos.faults import FAULTS, run_round
from chaos.history import Attempt, Fault, History
from harness import run_weir

SEED = int(os.environ.get("CHAOS_SEED", 1))
TOKEN = "0c5e1f7a94b3d2860c5e1f7a94b3d286"


class Fleet:
    """Each gateway has a clock and a link to the store of its own. No true month ends during a run."""

    ceilings = {"day": 60, "month": 90, "leased": 1200}
    admin_headers = {"Authorization": f"Bearer {TOKEN}"}

    def __init__(self, request, timeout_s):
        gateway, make_clock, make_redis, make_relay, tmp_path = map(
            request.getfixturevalue, ["gateway", "make_clock", "make_redis", "make_relay", "tmp_path"])
        to_mid_month = (15 - datetime.now(timezone.utc).day) * 86400
        self.timeout_s = timeout_s
        self.store_clock, *self.clocks = [make_clock(to_mid_month) for _ in range(1 + GATEWAYS)]
        self.store = make_redis(env=self.store_clock.env)
        self.relays = [make_relay(self.store) for _ in range(GATEWAYS)]
        self.gateways = [gateway(self.config(index), env=self.clocks[index].env) for index in range(GATEWAYS)]
        self.command_config = tmp_path / "weir.yaml"
        self.command_config.write_text(yaml.safe_dump(self.config(0) | {"upstream": "http://127.0.0.1:1"}))

    def config(self, index, extra_rate="3M/day"):
        return {
            "store": {"url": self.relays[index].url, "timeout": f"{round(1000 * self.timeout_s)}ms"},
            "auth": "required", "failed_auth": "off", "admin_token": TOKEN, "default_tier": "roomy",
            "tiers": {"roomy": {"second": {"token_bucket": "5000/s"}, "extra": {"fixed_window": extra_rate}},
                      "day": {"day": {"sliding_window": "60/day"}}, "month": {"month": {"fixed_window": "90/month"}},
                      "leased": {"day": {"sliding_window": "1200/day"}}},
            "routes": [{"match": "/open", "auth": "optional"},
                       {"match": "POST /", "cost": 3, "cost_header": "X-Cost"},
                       {"match": "POST /open", "cost": 3, "cost_header": "X-Cost"},
                       {"match": "/slots", "limits": {"slots": {"concurrent": 500, "per": "global"}}}],
        }

    def statements(self):
        for gateway in self.gateways:
            gateway.stop()
        lines = run_weir("usage", "export", "-c", self.command_config, "--from", "2000-01-01", "--to", "2100-01-01",
                         "--by", "key", "--json").stdout
        return {line["key"]: (line["requests"], line["units"]) for line in json.loads(lines)}


def run(request, upstream, seconds, timeout_s, pace_s):
    fleet, history, origin = Fleet(request, timeout_s), History(), Origin(upstream)
    rng, ended, deadline = random.Random(SEED), threading.Event(), time.monotonic() + seconds
    time.sleep(1)  # for the gateways to hear of each other
    with ThreadPoolExecutor(len(ROLES) + len(FAULTS)) as pool:
        callers = [pool.submit(Caller(fleet, origin, history, random.Random(rng.random()), ended).repeat, role)
                   for role in ROLES]
        try:
            time.sleep(2)
            while True:
                run_round(fleet, history, rng, pool, rng.choice(pace_s))
                time.sleep(SETTLING_S + 2)
                if time.monotonic() > deadline or any(caller.done() for caller in callers):
                    break
        finally:
            ended.set()
        for caller in callers:
            caller.result()
    history.statements = fleet.statements()
    return history


def judge(history):
    answers = Counter((attempt.role, attempt.status) for attempt in history.attempts)
    print(f"{len(history.faults)} faults, {len(history.revoked)} revocations, {len(history.ceilings)} ceilings, "
          f"{len({attempt.order for attempt in history.attempts}) - 1} orders; answers: {sorted(answers.items())}")
    found = violations(history)
    assert not found, "\n".join(map(str, [f"{len(found)} violations", *found[:20], *history.faults[-100:]]))
    assert all(answers[kind] for kind in [("payer", 200), ("modest", 200), ("spender", 429), ("revoked", 401)])


def test_a_fleet_keeps_its_promises_through_one_round_of_faults(request, upstream):
    """The timeout is longer than the default, so that a busy machine does not add outages of its own."""
    judge(run(request, upstream, 0, timeout_s=1, pace_s=[1]))


@pytest.mark.slow
def test_a_fleet_keeps_its_promises_through_many(request, upstream):
    faulthandler.cancel_dump_traceback_later()  # it is long by design
    judge(run(request, upstream, int(os.environ.get("CHAOS_SECONDS", 120)), timeout_s=0.25, pace_s=[0.3, 1, 3]))


def attempts(count, role="spender", gateway=0, status=200, sent=100, order=""):
    runs = int(status == 200)
    return [Attempt(role, "k", gateway, order, sent, sent, status, runs=runs, units=5 * runs) for _ in range(count)]


CUT = [Fault("partition", (0,), 0, 200)]
SEEN_SPENT = [attempts(1, gateway=gateway, status=429, sent=101)[0] for gateway in range(GATEWAYS)]


@pytest.mark.parametrize("history, complaint", [
    (History(attempts(2, "payer", order="o")), "ran twice"),
    (History(attempts(1, "revoked"), revoked={"k": 90}), "passed"),
    (History(attempts(1, "revoked"), CUT, revoked={"k": 90}), None),
    (History(attempts(1, "revoked", status=401, sent=95) + attempts(1, "revoked"), CUT, {"k": 90}), "came back"),
    (History(attempts(1, "modest", status=429), CUT), "was refused"),
    (History(attempts(61), ceilings={"k": 60}), "61 of k passed"),
    (History(attempts(80), CUT, ceilings={"k": 60}), None),
    (History(attempts(81), CUT, ceilings={"k": 60}), "81 of k passed"),
    (History(attempts(60) + SEEN_SPENT + attempts(1, sent=150), [Fault("kill", (0,), 140)], ceilings={"k": 60}), "61"),
    (History(attempts(59) + SEEN_SPENT, ceilings={"k": 60}), "after 59"),
    (History(attempts(2), statements={"k": (3, 10)}), "billed for 3 requests"),
    (History(attempts(2), statements={"k": (2, 9)}), "billed for 9 units"),
    (History(attempts(2), [Fault("kill", (0,), 100.5)], statements={"k": (1, 5)}), None),
    (History(attempts(2), [Fault("kill", (0,), 101.5)], statements={"k": (1, 10)}), "billed for 1"),
])
def test_the_checker_finds_each_broken_promise(history, complaint):
    assert [complaint in violation for violation in violations(history)] == ([True] if complaint else [])
