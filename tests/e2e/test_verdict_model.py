"""Random limits, routes, costs and bans: the verdict must foretell the next real request."""

import random
import time
from collections import Counter
from urllib.parse import quote

import pytest

from harness import wait_until
from harness.described import described, issue, wait_until_counted

pytestmark = pytest.mark.both_stores(always=True)

PATHS = ["/plain", "/a", "/b", "/c"]
ADDRESSES = ["127.0.0.2", "127.0.0.3"]
PERS = ["key", "key", "ip", "account", "global", ["key", "param:x"], ["key", "ip"], "param:x", ["account", "ip"]]


def random_limit(rng):
    """None refills while the test runs."""
    size = rng.randint(5, 40)
    limit = rng.choice([{"sliding_window": f"{size}/{rng.choice(['h', '2h', 'day'])}"},
                        {"token_bucket": f"{rng.randint(1, 5)}/day", "burst": size},
                        {"fixed_window": f"{size}/120month"}])
    limit["per"] = rng.choice(PERS)
    if rng.random() < 0.2:
        limit["counts"] = "requests"
    if rng.random() < 0.3:
        limit["ban"] = {"after": rng.randint(2, 5), "within": "1h", "for": rng.choice(["20min", "3day"])}
    return limit


def random_config(rng):
    def limits(prefix, least, most):
        return {f"{prefix}{number}": random_limit(rng) for number in range(rng.randint(least, most))}
    routes = [{"match": path, "cost": rng.randint(1, 5), "limits": limits(path[1:], 1, 2)} for path in PATHS[1:]]
    return {"tiers": {"only": limits("tier", 1, 2)}, "limits": limits("top", 0, 1), "routes": routes}


class Model:
    def __init__(self, gw, rng):
        self.gw, self.rng = gw, rng
        self.keys = [issue(gw, account="acme"), issue(gw, account="acme"), issue(gw)]
        self.sent, self.refusals = Counter(), {key: Counter() for key in self.keys}
        self.latest = {}

    def send(self, key, request):
        target, source = request
        response = self.gw.get(target, key=key, source=source)
        self.sent[key] += 1
        self.latest[key] = request
        if response.status == 429:
            self.refusals[key].update(response.json()["violated-policies"])
        return response

    def verdict(self, key):
        def counted():
            standing = described(self.gw.admin, f"/v1/keys/{key.id}/usage")
            totals = standing["usage"]["totals"]
            return totals["admitted"] + totals["refused"] == self.sent[key] and standing["verdict"]
        return wait_until(counted, "the requests to be counted")

    def disturb(self, key):
        if self.rng.random() < 0.5:
            described(self.gw.admin, f"/v1/keys/{key.id}/reset", "POST")
            return
        for ban in self.gw.admin.get("/v1/bans").json()["bans"][:1]:
            # Through the gateway: a command's change takes up to 200 ms to reach it in a fleet.
            described(self.gw.admin, f"/v1/bans/{quote(ban['subject'], safe='')}", "DELETE")
            wait_until(lambda: ban["subject"] not in self.gw.admin.get("/v1/bans").text, "the ban to be lifted")

    def bans(self):
        return self.gw.admin.get("/v1/bans").json()["total"]


@pytest.mark.parametrize("seed", [1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 21))])
def test_the_verdict_foretells_a_repeat_of_the_latest_request(gateway, seed):
    rng = random.Random(seed)
    config = random_config(rng)
    model = Model(gateway(config), rng)
    seen = Counter()
    for _ in range(40):
        key = rng.choice(model.keys)
        request = (f"{rng.choice(PATHS)}?x={rng.randint(1, 2)}", rng.choice(ADDRESSES))
        for _ in range(rng.randint(1, 3)):
            model.send(key, request)
        if rng.random() < 0.15:
            model.disturb(key)
            model.send(key, request)

        bans, began = model.bans(), time.monotonic()
        verdict = model.verdict(key)
        counts = [(count["count"], count["limit"]) for count in verdict["refusals"]]
        assert sorted(counts) == sorted((count, name) for name, count in model.refusals[key].items())
        assert [count for count, _ in counts] == sorted((count for count, _ in counts), reverse=True)

        response = model.send(key, request)
        elapsed = time.monotonic() - began
        seen[response.status] += 1
        if response.status == 429:
            assert verdict["state"] in ("refused", "banned")
            if model.bans() == bans:  # or this very request earned a longer wait
                assert verdict["limits"][0]["name"] in response.json()["violated-policies"]
                assert -1 <= verdict["retry_after"] - int(response.headers["Retry-After"]) <= elapsed + 1
        else:
            assert not refuses(config, verdict, request)
    assert seen[429] > 0


def refuses(config, verdict, request):
    """Whether the verdict says that this request gets 429. Of a value, it does not tell which is meant."""
    target, source = request
    route = next((route for route in config["routes"] if target.startswith(route["match"])), {"cost": 1, "limits": {}})
    return [gauge for gauge in verdict["limits"]
            if gauge["retry_after"] and (not gauge["on_routes"] or gauge["name"] in route["limits"])
            and (gauge["banned"] or gauge["cost"] <= route["cost"]) and gauge["address"] in (None, source)
            and "param" not in gauge["per"]]


@pytest.mark.parametrize("seed", [1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 11))])
def test_the_verdict_foretells_when_a_queue_is_full(gateway, connect, seed):
    """Apart from the other kinds, since a request that is let in gets no answer until its turn."""
    rng = random.Random(seed)
    cost = rng.randint(1, 3)
    limit = {"leaky_bucket": f"{rng.randint(1, 5)}/h", "queue": rng.randint(3, 9), "per": rng.choice(PERS)}
    gw = gateway({"routes": [{"match": "/a", "cost": cost, "limits": {"queue": limit}}]})
    key = issue(gw, account="acme")

    def standing():
        verdict = described(gw.admin, f"/v1/keys/{key.id}/usage")["verdict"]
        return verdict, [gauge["remaining"] for gauge in verdict["limits"] if gauge["name"] == "queue"]

    assert gw.get("/a?x=1", key=key).status == 200
    wait_until_counted(gw, 1)
    while (before := standing())[0]["retry_after"] == 0:
        connect(gw).send(gw.encode(target="/a?x=1", key=key))
        wait_until(lambda: standing()[1] < before[1], "the request to join the queue")

    began = time.monotonic()
    verdict, response = standing()[0], gw.get("/a?x=1", key=key)
    assert (verdict["state"], verdict["limits"][0]["name"], response.status) == ("refused", "queue", 429)
    assert -1 <= verdict["retry_after"] - int(response.headers["Retry-After"]) <= time.monotonic() - began + 1
