"""A request is charged by the status that its client was sent, and usage shows what it was charged."""

import json

import pytest

from harness import Reply, wait_until

MONTH = {"fixed_window": "50/month"}
MINUTE = {"sliding_window": "50/min"}
REFUND = {"refund": ["4xx", "5xx"]}



def logged(gw, count):
    log = gw.folder / "access.log"
    wait_until(lambda: log.exists() and log.read_text().count("\n") >= count, "the access log")
    return [(line["status"], line["cost"]) for line in map(json.loads, log.read_text().splitlines())]


@pytest.mark.parametrize("limits, cost", [
    ({"month": MONTH | REFUND}, 0),
    ({"month": MONTH | REFUND, "minute": MINUTE, "slots": {"concurrent": 5}}, 0),
    ({"month": MONTH, "minute": MINUTE | REFUND}, 3),
])
def test_usage_shows_what_the_longest_limit_kept(gateway, upstream, limits, cost):
    gw = gateway({"tiers": {"t": limits}, "cost_header": "X-Cost", "access_log": "access.log"})
    upstream.answer(Reply(500, headers={"X-Cost": 3}), Reply(200))
    assert gw.statuses(2) == [500, 200]
    assert sorted(logged(gw, 2)) == [(200, 1), (500, cost)]
    wait_until(lambda: gw.admin.get("/v1/usage").json()["totals"]["admitted"] == 2, "usage")
    assert gw.admin.get("/v1/usage").json()["totals"]["units"] == cost + 1
    assert f"weir_cost_spent_total {cost + 1}\n".encode() in gw.admin.get("/metrics").body
